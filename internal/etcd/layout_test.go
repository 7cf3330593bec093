package etcd

import (
	"strings"
	"testing"
)

func TestLayouts(t *testing.T) {
	for _, c := range []struct {
		layout          Layout
		role            Role
		dir, root, want string
	}{
		{Kubespray, NoRole, "", "", ""},
		{Kubespray, Member, "", "/etc/ssl/etcd/ssl/", "ca.pem member-h.pem member-h-key.pem admin-h.pem admin-h-key.pem"},
		{Kubespray, Client, "/d", "/d/", "ca.pem node-h.pem node-h-key.pem"},
		{Kubeadm, Member, "", "/etc/kubernetes/pki/", "etcd/ca.crt etcd/server.crt etcd/server.key etcd/peer.crt etcd/peer.key " +
			"etcd/healthcheck-client.crt etcd/healthcheck-client.key apiserver-etcd-client.crt apiserver-etcd-client.key"},
		{Kubeadm, Client, "/d", "/d/", "etcd/ca.crt apiserver-etcd-client.crt apiserver-etcd-client.key"},
		{CoreOS, Member, "", "/", "etc/ssl/certs/ca.pem var/lib/etcd/ssl/server.pem var/lib/etcd/ssl/server.key etc/ssl/client/client.pem etc/ssl/client/client.key"},
		{CoreOS, Client, "/d", "/d/", "ca.pem client.pem client.key"},
	} {
		var want []string
		for name := range strings.FieldsSeq(c.want) {
			want = append(want, c.root+name)
		}
		if got := c.layout.Files(c.role, c.dir, "h").Paths(); strings.Join(got, " ") != strings.Join(want, " ") {
			t.Errorf("%s %s: got %v, want %v", c.layout, c.role, got, want)
		}
	}
}
