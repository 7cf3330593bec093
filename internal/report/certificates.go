package report

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/trustctl/trustctl/internal/control/nodeview"
	"github.com/trustctl/trustctl/internal/doctor"
	"github.com/trustctl/trustctl/internal/phrase"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/trust"
)

// The warnings. A certificate is due when doctor finds that it should have been replaced.
const (
	expired = "expired"
	due     = "due"
)

// A certificate is listed once, however many nodes have a copy.
type certificate struct {
	Kind, Subject, Issuer, Fingerprint string
	// End is zero for never.
	End     time.Time
	Warning string
	// KeyRevoked is known for SSH alone: a node does not publish the key of an X.509 certificate.
	KeyRevoked bool
	Places     []place
	// roles is set for a CA that the fleet distributes, and says what it is there for.
	roles []string
}

// A place is a path on some nodes or, with no path, a bundle or a machine that is no member.
type place struct {
	Path    string
	Holders []string
}

func (c *certificate) addPlace(path, holder string) {
	i := slices.IndexFunc(c.Places, func(p place) bool { return p.Path == path })
	if i < 0 {
		i, c.Places = len(c.Places), append(c.Places, place{Path: path})
	}
	c.Places[i].Holders = append(c.Places[i].Holders, holder)
}

// certificates returns the fleet's CAs and all that "certs" lists, soonest expiry first.
func (f *Facts) certificates() (all []*certificate) {
	// A node could give another's fingerprint, so a copy is one that agrees in everything.
	type identity struct {
		kind, subject, issuer, fingerprint string
		end                                int64
	}
	known := map[identity]*certificate{}
	list := func(c certificate) *certificate {
		id := identity{c.Kind, c.Subject, c.Issuer, c.Fingerprint, c.End.Unix()}
		if known[id] == nil {
			c.Warning = f.warning(c)
			known[id], all = &c, append(all, &c)
		}
		return known[id]
	}
	for _, bundle := range slices.Sorted(maps.Keys(f.Fleet.Bundles)) {
		for _, ca := range f.Fleet.Bundles[bundle] {
			c := list(certificate{Kind: kindOf(pki.TypeX509), Subject: ca.Subject.String(), Issuer: ca.Issuer.String(), Fingerprint: pki.Fingerprint(ca.Raw), End: ca.NotAfter})
			role := "in bundle " + string(bundle)
			c.addPlace("", role)
			if issuer := f.Fleet.Issuers[bundle]; issuer != nil && issuer.CA().Equal(ca) {
				role += f.issuedBy(issuer.Signer)
			}
			c.roles = append(c.roles, role)
		}
	}
	sshCAs := map[string]string{}
	for _, ca := range f.Fleet.SSHAuthorities() {
		sshCAs[ca.Key.Fingerprint()] = f.sshCAName(ca)
		c := list(certificate{Kind: kindOf(pki.TypeSSH), Subject: f.sshCAName(ca), Fingerprint: ca.Key.Fingerprint()})
		role := "for " + strings.Join(ca.Hosts, ", ")
		c.addPlace("", "in known_hosts, "+role)
		if ca.Key == f.Fleet.IssuingSSHAuthority().Key {
			role += f.issuedBy(f.Fleet.SSHCA.Signer)
		}
		c.roles = append(c.roles, role)
	}
	revoked := map[string]bool{}
	for _, key := range f.Fleet.RevokedKeys() {
		revoked[key.Fingerprint()] = true
	}
	for _, found := range nodeview.Certificates(f.Fleet.View) {
		if name, ok := sshCAs[found.Issuer]; ok {
			found.Issuer = "the " + name
		}
		c := list(certificate{Kind: kindOf(found.Type), Subject: found.Subject, Issuer: found.Issuer, Fingerprint: found.Fingerprint, End: found.NotAfter})
		c.KeyRevoked = revoked[c.Fingerprint]
		if found.Outside != nil {
			c.addPlace("", "a machine that is no member")
		} else {
			c.addPlace(found.Path, string(found.Node))
		}
	}
	for _, c := range all {
		for i := range c.Places {
			const mostHolders = 6
			c.Places[i].Holders = phrase.Few(c.Places[i].Holders, mostHolders)
		}
	}
	slices.SortStableFunc(all, func(a, b *certificate) int { return nodeview.CompareExpiry(a.End, b.End) })
	return all
}

func (f *Facts) sshCAName(ca trust.SSHAuthority) string {
	const name = "SSH host CA of this fleet"
	switch terms := f.Fleet.SSHCA; {
	case !terms.IsRotating() || !terms.From().Exists() || terms.From().Key == terms.To().Key:
		return name
	case ca.Key == terms.From().Key:
		return "old " + name
	}
	return "new " + name
}

func kindOf(summaryType string) string {
	switch summaryType {
	case pki.TypeX509:
		return "X.509"
	case pki.TypeSSH:
		return "SSH"
	}
	return summaryType
}

func (f *Facts) doctorFound(c certificate) bool {
	return slices.Contains(f.Doctor.Endings, doctor.Ending{Fingerprint: c.Fingerprint, NotAfter: c.End.Unix()})
}

func (f *Facts) warning(c certificate) string {
	switch {
	case c.End.IsZero():
	case c.End.Before(f.Made):
		return expired
	case f.doctorFound(c):
		return due
	}
	return ""
}

func (f *Facts) issuedBy(signer trust.Key) string {
	if !slices.Contains(f.Fleet.Signers, signer) {
		return "; nobody issues from it, since " + f.Fleet.NameOf(signer) + " is no longer a signer"
	}
	return "; " + f.Fleet.NameOf(signer) + " issues from it"
}
