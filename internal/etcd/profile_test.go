package etcd

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/trust"
	tt "github.com/trustctl/trustctl/internal/trust/trusttest"
)

func TestProfiles(t *testing.T) {
	const signer tt.Actor = "signer"
	long := tt.Actor(strings.Repeat("l", 63))
	said := []*trust.Statement{tt.Root.Appoints(signer), signer.Grants("a", 1, "192.0.2.1", trust.GrantNamed)}
	for node, role := range map[tt.Actor]string{"a": "member", "b": "member", "c": "client", long: "client", "d": "other"} {
		said = append(said, signer.Says(node, 1, &trust.Admission{Name: hostname.Name(node + ".org"), Labels: trust.Labels{Label: role}}).Statement())
	}
	view := trust.ViewOf(tt.Fleet, said)
	for _, c := range []struct {
		node tt.Actor
		use  Use
		all  bool
		want string // empty: refused
	}{
		{"a", UseMember, false, "etcd-member-a true [a.org lb localhost] [127.0.0.1 192.0.2.1 ::1]"},
		{"b", UseMember, false, "etcd-member-b true [b.org lb localhost] [127.0.0.1 ::1]"},
		{"b", UseMember, true, "etcd-member-b true [a.org b.org lb localhost] [127.0.0.1 192.0.2.1 ::1]"},
		{"a", UseAdmin, true, "etcd-admin-a false [] [0.0.0.0]"},
		{"c", UseClient, true, "etcd-node-c false [] [0.0.0.0]"},
		{long, UseClient, false, "etcd-node-" + string(long[:54]) + " false [] [0.0.0.0]"},
		{"c", UseMember, false, ""},
		{"c", UseAdmin, false, ""},
		{"d", UseClient, false, ""},
		{"d", "root", false, ""},
	} {
		issuer := &trust.Issuer{Bundle: "etcd", AltNames: []hostname.Name{"lb"}, AllMemberSANs: c.all}
		var got string
		p, err := ProfileOf(view, issuer, view.NodeByKey(c.node.Key()), c.use)
		if err == nil {
			got = fmt.Sprintf("%s %t %v %v", p.CommonName, p.Server, p.DNSNames, p.Addresses)
		}
		if got != c.want {
			t.Errorf("%s as %s: got %q, %v; want %q", c.node, c.use, got, err, c.want)
		}
	}
}
