package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/trustctl/trustctl/internal/slice"
)

// A Profile is all that a leaf certificate says about its holder.
type Profile struct {
	CommonName string
	// OtherCommonName, if set, is one that a holder accepts in place of CommonName,
	// since the issuer may know more than it does. It is never issued.
	OtherCommonName string
	DNSNames        []string
	Addresses       []netip.Addr
	// Server adds serverAuth to clientAuth, and NoClient leaves a server with serverAuth alone.
	Server, NoClient bool
	// NamesNobody says that the SANs are no host's.
	NamesNobody bool
}

var usageNames = map[x509.ExtKeyUsage]string{
	x509.ExtKeyUsageClientAuth: "clientAuth",
	x509.ExtKeyUsageServerAuth: "serverAuth",
}

// Mismatch returns nil if cert has exactly p's common name, DNS names and
// addresses, and at least its usages. Otherwise it says what differs.
func (p Profile) Mismatch(cert *x509.Certificate) error {
	var faults []string
	if !p.allows(cert.Subject.CommonName) {
		faults = append(faults, fmt.Sprintf("has the common name %.80q instead of %q", cert.Subject.CommonName, p.CommonName))
	}
	has, wants := sans(cert.DNSNames, cert.IPAddresses), p.sans()
	if missing := slice.Without(wants, has); len(missing) > 0 {
		faults = append(faults, "lacks the SANs "+quoteFew(missing))
	}
	if extra := slice.Without(has, wants); len(extra) > 0 {
		faults = append(faults, "has the extra SANs "+quoteFew(extra))
	}
	for _, usage := range slice.Without(p.usages(), cert.ExtKeyUsage) {
		faults = append(faults, "lacks the usage "+usageNames[usage])
	}
	if p.NoClient && slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		faults = append(faults, "has the usage clientAuth")
	}
	if len(faults) == 0 {
		return nil
	}
	return errors.New("the certificate " + strings.Join(faults, ", and "))
}

func (p Profile) allows(commonName string) bool {
	return commonName == p.CommonName || commonName != "" && commonName == p.OtherCommonName
}

func (p Profile) usages() []x509.ExtKeyUsage {
	if p.NoClient {
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	if p.Server {
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	return []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
}

func (p Profile) ips() []net.IP {
	var ips []net.IP
	for _, address := range p.Addresses {
		ips = append(ips, address.AsSlice())
	}
	return ips
}

func (p Profile) sans() []string { return sans(p.DNSNames, p.ips()) }

// sans keeps the kind with each entry, so a DNS name cannot pass for an address.
func sans(names []string, ips []net.IP) []string {
	var all []string
	for _, name := range names {
		all = append(all, "DNS:"+strings.ToLower(name))
	}
	for _, ip := range ips {
		all = append(all, "IP:"+ip.String())
	}
	return all
}

func quoteFew(items []string) string {
	const most = 8
	text := fmt.Sprintf("%.260q", items[:min(len(items), most)])
	if len(items) > most {
		text += fmt.Sprintf(" and %d more", len(items)-most)
	}
	return text
}
