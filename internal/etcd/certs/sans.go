package certs

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/etcd/etcdnode"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/machine"
	"github.com/trustctl/trustctl/internal/phrase"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/trust"
)

// checkOldSANs keeps a member from losing a name or an address at which it may be called.
// It looks at all of the member's pairs, so that one set of commands serves.
func checkOldSANs(s etcdnode.Config, pairs []etcd.Pair) error {
	var old, paths []string
	for _, pair := range pairs {
		if chain, err := pki.ReadCertificates(pair.Cert); err == nil && pair.Use == etcd.UseMember {
			old, paths = append(old, sansOf(chain[0])...), append(paths, pair.Cert)
		}
	}
	if len(old) == 0 {
		return nil
	}
	issuer, err := s.View.IssuerOf(s.BundleName())
	if err != nil {
		return err
	}
	profile, err := etcd.ProfileOf(s.View, issuer, s.Node, etcd.UseMember)
	if err != nil {
		return err
	}
	settled := slices.Concat(profile.DNSNames, phrase.Each(profile.Addresses))
	for _, san := range s.DropSANs {
		settled = append(settled, spell(san))
	}
	var lost []string
	for _, san := range old {
		if !slices.Contains(settled, san) {
			lost, settled = append(lost, san), append(settled, san)
		}
	}
	if len(lost) == 0 {
		return nil
	}
	// kubespray gives all members the same SANs, so none of them is known to be this node's.
	shared := etcd.Layout(s.Layout) == etcd.Kubespray || slices.ContainsFunc(old, func(san string) bool {
		holder := holderOf(s.View, san)
		return holder != nil && holder != s.Node
	})
	return hint.With(fmt.Errorf("nothing is installed, because %s would lose the SANs %s", strings.Join(paths, " and "), quoted(lost)),
		"%s", howToKeep(s, issuer, lost, shared))
}

// howToKeep gives a SAN to this node alone where it is plainly this node's, and otherwise to every member.
func howToKeep(s etcdnode.Config, issuer *trust.Issuer, lost []string, shared bool) string {
	var forNode, forBundle string
	var altNames, impossible []string
	own := append(machine.Addresses(config.Network{}), s.Node.Record.API.Addr())
	for _, san := range lost {
		address, notAddress := netip.ParseAddr(san)
		name, holder := hostname.Name(san), holderOf(s.View, san)
		switch {
		case !name.Valid() && (notAddress != nil || !hostname.IdentifiesHost(address)):
			impossible = append(impossible, san)
		case slices.Contains(etcd.Members(s.View, s.BundleName()), holder):
			forBundle = " --all-member-sans"
		case holder == nil && notAddress == nil && (!shared || slices.Contains(own, address)):
			forNode += " --add-address " + san
		case holder == nil && !shared && (san == s.Host || name.Short() == s.Node.Name.Short()):
			forNode += " --add-name " + san
		default:
			altNames = append(altNames, san)
		}
	}
	if len(altNames) > 0 {
		// The flag replaces the bundle's list, so the command repeats it.
		forBundle = " --alt-name " + strings.Join(append(issuer.AltSANs(), altNames...), " --alt-name ") + forBundle
	}
	var commands, steps []string
	if forNode != "" {
		commands = append(commands, fmt.Sprintf(`"trustctl node set %s%s"`, s.Node.Name, forNode))
	}
	if forBundle != "" {
		commands = append(commands, fmt.Sprintf(`"trustctl ca init %s%s"`, s.Bundle, forBundle))
	}
	if len(commands) > 0 {
		steps = append(steps, fmt.Sprintf("to keep them, run %s on %s; list any that nobody calls in etcd.drop_sans instead",
			strings.Join(commands, " and "), s.View.NameOf(issuer.Signer)))
	}
	if len(impossible) > 0 {
		steps = append(steps, fmt.Sprintf("trustctl issues none of [%s]: once no client needs them, list them in etcd.drop_sans", quoted(impossible)))
	}
	return strings.Join(steps, "; ")
}

func holderOf(view *trust.View, san string) *trust.Node {
	if address, err := netip.ParseAddr(san); err == nil {
		return view.NodeByAddress(address)
	}
	return view.NodeByName(hostname.Name(san))
}

func sansOf(certificate *x509.Certificate) []string {
	sans := slices.Concat(certificate.DNSNames, phrase.Each(certificate.IPAddresses), phrase.Each(certificate.URIs), certificate.EmailAddresses)
	for i, san := range sans {
		sans[i] = spell(san)
	}
	return sans
}

// spell returns the one way to write a SAN.
func spell(san string) string {
	if address, err := netip.ParseAddr(san); err == nil {
		return address.Unmap().String()
	}
	return strings.ToLower(strings.TrimSuffix(san, "."))
}

func quoted(sans []string) string {
	var all []string
	for _, san := range sans {
		all = append(all, strconv.Quote(san))
	}
	return strings.Join(all, ", ")
}
