package pki

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/trustctl/trustctl/internal/slice"
)

// Permitted returns the names and addresses that the name constraints of ca, which may
// be nil, let it vouch for. One forbidden SAN spoils a whole certificate.
func Permitted(ca *x509.Certificate, names []string, addresses []netip.Addr) ([]string, []netip.Addr) {
	if ca == nil {
		return names, addresses
	}
	return within(names, ca.PermittedDNSDomains, ca.ExcludedDNSDomains, inDomain),
		within(addresses, ca.PermittedIPRanges, ca.ExcludedIPRanges, func(a netip.Addr, network *net.IPNet) bool { return network.Contains(a.AsSlice()) })
}

func within[SAN, Limit any](sans []SAN, permitted, excluded []Limit, matches func(SAN, Limit) bool) []SAN {
	return slices.DeleteFunc(slices.Clone(sans), func(san SAN) bool {
		covers := func(limit Limit) bool { return matches(san, limit) }
		return slices.ContainsFunc(excluded, covers) || len(permitted) > 0 && !slices.ContainsFunc(permitted, covers)
	})
}

// inDomain takes a leading dot to mean only the names below the domain.
func inDomain(name, domain string) bool {
	name, domain = strings.ToLower(name), strings.ToLower(domain)
	return domain == "" || name == domain || strings.HasSuffix(name, "."+strings.TrimPrefix(domain, "."))
}

// CheckPermitted returns an error that lists what Permitted would leave out.
func CheckPermitted(ca *x509.Certificate, names []string, addresses []netip.Addr) error {
	keptNames, keptAddresses := Permitted(ca, names, addresses)
	forbidden := slice.Without(names, keptNames)
	for _, address := range slice.Without(addresses, keptAddresses) {
		forbidden = append(forbidden, address.String())
	}
	if len(forbidden) == 0 {
		return nil
	}
	return fmt.Errorf("the name constraints of the CA %.200q forbid %.500s", ca.Subject, strings.Join(forbidden, ", "))
}
