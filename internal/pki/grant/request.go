package grant

import (
	"cmp"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/slice"
	"github.com/trustctl/trustctl/internal/trust"
)

// MaxPerNode leaves room for other certificates in a node's record and in the issuer's list.
const MaxPerNode = 32

const shareHint = "choose another --cn, or add --share-cn if both are meant to be one user"

// A Request is an operator's, for a new grant or in place of the one of its name.
type Request struct {
	Node string
	// Grant may leave its CN empty.
	Grant                trust.CertGrant
	AllowRoot, AllowPeer bool
	NoSync               bool
}

// Decide returns the grant to sign and what to warn of, or why it is refused. recorded are
// outside certificates that the view may lack.
func (r Request) Decide(view *trust.View, node *trust.Node, now time.Time, recorded ...trust.OutsideCertificate) (*trust.CertGrant, []string, error) {
	g, old := &r.Grant, view.CertGrant(node.Key, r.Grant.Name)
	if g.CommonName == "" && g.Name.Check() == nil {
		// No grant's name and no host's has an @, so no two defaults are alike.
		if g.CommonName = fmt.Sprintf("%s@%s", g.Name, node.Name); len(g.CommonName) > trust.MaxCommonName {
			return nil, nil, hint.With(fmt.Errorf("the default CN, %s, is longer than %d bytes", g.CommonName, trust.MaxCommonName), "give one with --cn")
		}
	}
	if err := g.Check(); err != nil {
		return nil, nil, err
	}
	issuer, err := view.IssuerOf(g.Bundle)
	if err != nil {
		return nil, nil, err
	}
	others := slices.DeleteFunc(trust.InForce[*trust.CertGrant](view, node.Key), func(other *trust.CertGrant) bool { return other.Withdrawn || other == old })
	outside := trust.LatestOutside(slices.DeleteFunc(append(view.Outside(), recorded...), func(c trust.OutsideCertificate) bool {
		return c.Bundle != g.Bundle || c.IsExpired(now) || view.IsSerialRevoked(c.Serial)
	}))
	holder := cmp.Or(holderBeside(view, g.Bundle, g.CommonName, now, old), outsideHolder(outside, g))
	switch {
	case len(others) >= MaxPerNode:
		err = hint.With(fmt.Errorf("%s has %d grants already", node.Name, MaxPerNode), `free one with "trustctl cert withdraw"`)
	case g.CommonName == "root" && !r.AllowRoot:
		err = hint.With(errors.New("CN=root is the user that may do anything in etcd"), "choose another --cn, or add --allow-root")
	case holder != "" && !g.SharesName:
		err = hint.With(fmt.Errorf("in bundle %s, CN=%s belongs to %s", g.Bundle, g.CommonName, holder), shareHint)
	case g.Usage == trust.UsageBoth && !r.AllowPeer && (g.Bundle == "etcd" || len(etcd.Members(view, g.Bundle)) > 0):
		err = hint.With(fmt.Errorf("with the usage both, a certificate from bundle %s passes on etcd's peer port, where no user's permissions apply", g.Bundle),
			"make one grant for the client and one for the server, or use another bundle; or add --allow-peer")
	}
	_, forbidden := profileUnder(view, issuer.CA(), node, g)
	if err = cmp.Or(err, checkSANs(view, issuer, node, g), forbidden, checkAgents(view, issuer, node)); err != nil {
		return nil, nil, err
	}
	return g, slices.Concat(warningsOn(view, issuer, node, g, now), displaced(outside, g), sharedByOthers(view, node, g)), nil
}

// sharedByOthers only warns, since a load balancer that ends TLS needs the name of its pool.
func sharedByOthers(view *trust.View, node *trust.Node, g *trust.CertGrant) (warnings []string) {
	for _, san := range sansOf(g) {
		if sharers := view.WholeSharers(hostname.Name(san)); len(sharers) > 0 && !slices.Contains(sharers, node) {
			warnings = append(warnings, fmt.Sprintf("the SAN %s is a shared name of %s, and this certificate will pass for them", san, trust.ListNames(sharers)))
		}
	}
	return warnings
}

// outsideHolder is no part of HolderOf, since a machine that is no member renews by asking for its CN again.
func outsideHolder(outside []trust.OutsideCertificate, g *trust.CertGrant) string {
	part := "," + pkix.Name{CommonName: g.CommonName}.String() + ","
	for _, c := range outside {
		if strings.Contains(","+c.Subject+",", part) {
			return "a certificate that was issued to a machine outside the fleet"
		}
	}
	return ""
}

// displaced warns of each SAN that g takes from a machine that is no member.
func displaced(outside []trust.OutsideCertificate, g *trust.CertGrant) (warnings []string) {
	for _, san := range sansOf(g) {
		if i := slices.IndexFunc(outside, func(c trust.OutsideCertificate) bool { return strings.Contains(","+c.SANs+",", ","+san+",") }); i >= 0 {
			warnings = append(warnings, fmt.Sprintf("a machine that is no member (%.200q) has the SAN %s, and cannot renew with it while this grant has it", outside[i].Subject, san))
		}
	}
	return warnings
}

func checkSANs(view *trust.View, issuer *trust.Issuer, node *trust.Node, g *trust.CertGrant) (err error) {
	isMember := slices.Contains(etcd.Members(view, g.Bundle), node)
	check := func(san string, holder *trust.Node, isEtcds bool) {
		if holder != nil && holder != node {
			err = fmt.Errorf("the SAN %s belongs to %s", san, holder.Name)
		} else if isEtcds && !isMember {
			err = fmt.Errorf("the SAN %s belongs to the etcd members of bundle %s", san, g.Bundle)
		}
	}
	for _, name := range g.Names {
		check(string(name), view.NodeByName(name), slices.Contains(issuer.AltNames, name))
	}
	for _, address := range g.Addresses {
		check(address.String(), holderOfAddress(view, node, address), slices.Contains(issuer.AltAddresses, address))
	}
	return hint.With(err, "leave it out: the certificate could pass for that machine")
}

// checkAgents refuses a grant that older agents would not issue, or would misread.
func checkAgents(view *trust.View, issuer *trust.Issuer, node *trust.Node) error {
	if signer := view.NodeByKey(issuer.Signer); signer != nil && signer.Record.Lacks(trust.CanKeepGrants) {
		return hint.With(fmt.Errorf("the agent of %s, which issues for bundle %s, is too old for grants", signer.Name, issuer.Bundle), "upgrade trustctl there")
	}
	if etcd.RoleOf(view, node) == etcd.NoRole || node.Admission.Labels[etcd.BundleLabel] != "" || etcd.BundleOf(view, node) == issuer.Bundle {
		return nil
	}
	for _, other := range view.Nodes {
		if other.Record.Lacks(trust.CanKeepGrants) && (other.Signer || etcd.RoleOf(view, other) != etcd.NoRole) {
			return hint.With(fmt.Errorf("the agent of %s is too old for grants, and would take this one to mean that %s has moved to the etcd cluster of bundle %s", other.Name, node.Name, issuer.Bundle),
				`upgrade it, or first run "trustctl node set %s --label %s=%s"`, node.Name, etcd.BundleLabel, cmp.Or(etcd.BundleOf(view, node), "BUNDLE"))
		}
	}
	return nil
}

func warningsOn(view *trust.View, issuer *trust.Issuer, node *trust.Node, g *trust.CertGrant, now time.Time) (warnings []string) {
	if node.Record.Lacks(trust.CanKeepGrants) {
		warnings = append(warnings, fmt.Sprintf("the agent of %s is too old for grants, and gets no certificate until it is upgraded", node.Name))
	} else if !node.Record.Keeps(g.Name) {
		warnings = append(warnings, fmt.Sprintf("%s gets the certificate once its settings have tls.%s", node.Name, g.Name))
	}
	if client := etcd.ClientProfile(view, issuer.CA()); g.Usage == trust.UsageClient && len(client.Addresses)+len(client.DNSNames) == 0 {
		warnings = append(warnings, "the CA permits no SAN that is nobody's, so etcd's peer port cannot refuse this certificate")
	}
	if old := view.CertGrant(node.Key, g.Name); old != nil && !old.Withdrawn {
		if dropped := slice.Without(sansOf(old), sansOf(g)); len(dropped) > 0 {
			warnings = append(warnings, "this replaces the earlier grant, which drops the SANs "+strings.Join(dropped, ", "))
		}
	}
	if end := WorksUntil(view, node.Key, g.Name, now); !end.IsZero() && !reflect.DeepEqual(g, view.CertGrant(node.Key, g.Name)) {
		warnings = append(warnings, fmt.Sprintf("the certificate of the earlier grant works until %s, unless it is revoked", end.Format(time.RFC3339)))
	}
	return warnings
}
