package grant

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/trust"
	tt "github.com/trustctl/trustctl/internal/trust/trusttest"
)

const signer, db, app tt.Actor = "signer", "db", "app"

var (
	now = time.Now()
	ca  = tt.Must(pki.NewSource("etcd", now)).Certificate
)

func viewWith(more ...tt.Envelope) *trust.View {
	all := []*trust.Statement{
		tt.Root.Appoints(signer), signer.Admits(signer, 1, "signer"), signer.Admits(app, 1, "app"),
		signer.Says(db, 1, &trust.Admission{Name: "db", Labels: trust.Labels{"etcd": "member"}}).Statement(),
		signer.Grants(db, 1, "192.0.2.1", trust.GrantNamed),
	}
	for _, bundle := range []trust.BundleName{"etcd", "web"} {
		more = append(more, signer.Says(tt.Nobody, 1, &trust.Issuer{Bundle: bundle, Signer: signer.Key(), Certificate: ca, Lifetime: time.Hour, AltNames: []hostname.Name{"lb"}}))
	}
	for _, e := range more {
		all = append(all, e.Statement())
	}
	return trust.ViewOf(tt.Fleet, all)
}

func client(name trust.GrantName, cn string) *trust.CertGrant {
	return &trust.CertGrant{Name: name, Bundle: "etcd", CommonName: cn, Usage: trust.UsageClient}
}

func TestWhatASignerGrants(t *testing.T) {
	gone, spent := client("gone", "gone"), client("spent", "spent")
	gone.Withdrawn, spent.Withdrawn = true, true
	view := viewWith(signer.Says(db, 1, client("a", "taken")), signer.Says(app, 1, client("new", "mine")), signer.Says(db, 1, gone), signer.Says(db, 1, spent),
		signer.Says(db, 1, &trust.Issued{Bundle: "etcd", Leaves: []trust.Leaf{{Serial: []byte{1}, NotAfter: now.Unix() + 60, Grant: "gone"}}}))
	address := []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	for i, c := range []struct {
		change func(*Request, *trust.CertGrant)
		want   string
	}{
		{func(*Request, *trust.CertGrant) {}, ""},
		{func(_ *Request, g *trust.CertGrant) { g.CommonName = "mine" }, ""},
		{func(_ *Request, g *trust.CertGrant) { g.CommonName = "taken" }, "the grant a of db"},
		{func(_ *Request, g *trust.CertGrant) { g.CommonName, g.SharesName = "taken", true }, ""},
		{func(_ *Request, g *trust.CertGrant) { g.CommonName, g.Bundle = "taken", "web" }, ""},
		{func(_ *Request, g *trust.CertGrant) { g.CommonName = "gone" }, "still works"},
		{func(_ *Request, g *trust.CertGrant) { g.CommonName = "spent" }, ""},
		{func(_ *Request, g *trust.CertGrant) { g.CommonName = "etcd-admin-db" }, "etcd's own"},
		{func(_ *Request, g *trust.CertGrant) { g.CommonName, g.SharesName = "root", true }, "CN=root"},
		{func(r *Request, g *trust.CertGrant) { g.CommonName, r.AllowRoot = "root", true }, ""},
		{func(_ *Request, g *trust.CertGrant) { g.CommonName = "a\nb" }, "not a CN"},
		{func(_ *Request, g *trust.CertGrant) { g.Name = "../x" }, "not a grant's name"},
		{func(_ *Request, g *trust.CertGrant) { g.Bundle = "none" }, "no issuer"},
		{func(_ *Request, g *trust.CertGrant) { g.Usage = trust.UsageBoth }, "peer port"},
		{func(r *Request, g *trust.CertGrant) { g.Usage, r.AllowPeer = trust.UsageBoth, true }, ""},
		{func(_ *Request, g *trust.CertGrant) { g.Usage, g.Bundle = trust.UsageBoth, "web" }, ""},
		{func(_ *Request, g *trust.CertGrant) { g.Addresses = address }, "names no host"},
		{func(_ *Request, g *trust.CertGrant) { g.Usage, g.Addresses = trust.UsageServer, address }, "belongs to db"},
		{func(_ *Request, g *trust.CertGrant) { g.Usage, g.Names = trust.UsageServer, []hostname.Name{"db"} }, "belongs to db"},
		{func(_ *Request, g *trust.CertGrant) { g.Usage, g.Names = trust.UsageServer, []hostname.Name{"lb"} }, "etcd members"},
	} {
		r := Request{Grant: *client("new", "")}
		c.change(&r, &r.Grant)
		if _, _, err := r.Decide(view, view.NodeByKey(app.Key()), now); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d: got %v, want %q", i, err, c.want)
		}
	}
}

func TestAnOutsideCertificateHoldsItsCN(t *testing.T) {
	list := signer.Says(tt.Nobody, 1, &trust.OutsideList{Signer: signer.Key(), Certificates: []trust.OutsideCertificate{{
		Bundle: "etcd", Subject: "CN=backup,O=ops", Hash: make([]byte, 32), Key: make([]byte, 32), Serial: []byte{1}, NotAfter: now.Unix() + 60,
	}}})
	list.Kind, list.Topic = trust.KindOutside, fmt.Sprintf("%x/0", new(signer.Key())[:])
	view := viewWith(list)
	for cn, taken := range map[string]bool{"backup": true, "back": false} {
		if _, _, err := (Request{Grant: *client("a", cn)}).Decide(view, view.NodeByKey(app.Key()), now); (err != nil) != taken {
			t.Errorf("%s: %v", cn, err)
		}
	}
}

func TestOlderAgentsAreNamed(t *testing.T) {
	decide := func(old, about tt.Actor) (string, error) {
		view := viewWith(old.Says(old, 1, &trust.Record{API: netip.MustParseAddrPort("192.0.2.9:1")}))
		_, warnings, err := Request{Grant: *client("a", "")}.Decide(view, view.NodeByKey(about.Key()), now)
		return strings.Join(warnings, "\n"), err
	}
	if warning, err := decide(app, app); err != nil || !strings.Contains(warning, "app is too old") {
		t.Errorf("an old node: %q, %v", warning, err)
	}
	if _, err := decide(signer, app); err == nil || !strings.Contains(err.Error(), "which issues") {
		t.Errorf("an old issuer: %v", err)
	}
	if _, err := decide(db, db); err == nil || !strings.Contains(err.Error(), "has moved") {
		t.Errorf("an old member: %v", err)
	}
}

func TestASANThatWentToAnotherNodeIsLeftOut(t *testing.T) {
	view := viewWith()
	g := &trust.CertGrant{Name: "a", Bundle: "web", CommonName: "a", Usage: trust.UsageServer, Names: []hostname.Name{"db", "www"}}
	if p := tt.Must(ProfileOf(view, view.Issuers["web"], view.NodeByKey(app.Key()), g)); !slices.Equal(p.DNSNames, []string{"app", "www"}) || !p.NoClient {
		t.Errorf("got %+v", p)
	}
}

func TestOnlyOneOfTwoGrantsOfACNIsIssued(t *testing.T) {
	g := client("a", "same")
	view := viewWith(signer.Says(db, 1, g), signer.Says(app, 1, g))
	_, first := ProfileOf(view, view.Issuers["etcd"], view.NodeByKey(db.Key()), g)
	if _, second := ProfileOf(view, view.Issuers["etcd"], view.NodeByKey(app.Key()), g); (first == nil) == (second == nil) {
		t.Errorf("got %v and %v", first, second)
	}
}

func TestAGrantMovesNoNodeToAnotherCluster(t *testing.T) {
	present := signer.Says(db, 5, &trust.Issued{Bundle: "etcd"})
	former := signer.Says(db, 2, &trust.Issued{Bundle: "web", FullNames: map[string]bool{"member": true}})
	for _, held := range []*trust.Statement{nil, former.Statement()} {
		list := trust.IssuedForGrant(held, "web", nil)
		view := viewWith(present, signer.Says(db, 9, list))
		if got := etcd.BundleOf(view, view.NodeByKey(db.Key())); got != "etcd" || list.FullNames["member"] != (held != nil) {
			t.Errorf("the node is in %q, and the list is %+v", got, list)
		}
	}
}

func TestASharedNameAsASAN(t *testing.T) {
	shared := &trust.SharedNames{Names: tt.HostPorts("pool", "192.0.2.1")}
	view := viewWith(signer.Says(db, 1, shared), signer.Says(app, 1, shared))
	server := trust.CertGrant{Name: "site", Bundle: "web", Usage: trust.UsageServer, Names: []hostname.Name{"pool"}}
	if _, warnings, err := (Request{Grant: server}).Decide(view, view.NodeByKey(signer.Key()), now); err != nil || !strings.Contains(strings.Join(warnings, ""), "shared name of app, db") {
		t.Errorf("for a node that is no holder: %v, %v", warnings, err)
	}
	// The floating address is granted to db.
	server.Addresses = []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	node := view.NodeByKey(app.Key())
	g, _, err := Request{Grant: server}.Decide(view, node, now)
	if err != nil {
		t.Fatal(err)
	}
	if profile := tt.Must(ProfileOf(view, view.Issuers["web"], node, g)); fmt.Sprint(profile.DNSNames, profile.Addresses) != "[app pool] [192.0.2.1]" {
		t.Error(profile)
	}
}

func TestASecondGrantNamesTheSANsThatItDrops(t *testing.T) {
	server := func(names ...hostname.Name) *trust.CertGrant {
		return &trust.CertGrant{Name: "a", Bundle: "web", CommonName: "a", Usage: trust.UsageServer, Names: names}
	}
	view := viewWith(signer.Says(app, 1, server("www", "shop")))
	_, warnings, err := Request{Grant: *server("www", "mail")}.Decide(view, view.NodeByKey(app.Key()), now)
	if err != nil || !slices.Contains(warnings, "this replaces the earlier grant, which drops the SANs shop") {
		t.Errorf("got %q, %v", warnings, err)
	}
}
