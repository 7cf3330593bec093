package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestEtcdFilesAreRenderedForARole(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	member, client := f.Node("etcd-1"), f.Node("app-1")
	f.Start()
	member.Run("render", "etcd-dropin").Fails(2, "no etcd section")
	member.Run("render", "openssl-conf").Fails(1, "has no members")
	const hostile = `it's "a" \ $HOME $(false) ` + "`false` %n;"
	dir := member.Path(hostile)
	member.Set("etcd.dir", dir)
	client.Set("etcd.dir", dir)
	client.Run("render", "etcdctl-env").Fails(1, "neither the label")
	member.Run("node", "set", member.Name, "--label", "etcd=member").OK()
	member.Run("node", "set", client.Name, "--label", "etcd=client").OK()
	client.Agent.Await(func() error { return client.Run("render", "etcdctl-env").Err() })
	client.Run("render", "etcd-dropin").Fails(1, "only a member")

	exports := func(n *rig.Node, kind string, want ...string) {
		t.Helper()
		script := n.Run(strings.Fields("render " + kind)...).OK()
		got := strings.Split(rig.Run(t, rig.Command(t, "sh", "-ec", script+"env")).OK(), "\n")
		for _, line := range want {
			if !slices.Contains(got, line) {
				t.Errorf("%s: sh lacks %s after\n%s", kind, line, script)
			}
		}
	}
	admin, node, endpoint := dir+"/admin-"+member.Name, dir+"/node-"+client.Name, "https://"+member.HostPort(2379)
	exports(member, "etcdctl-env", "ETCDCTL_ENDPOINTS=https://127.0.0.1:2379",
		"ETCDCTL_CACERT="+dir+"/ca.pem", "ETCDCTL_CERT="+admin+".pem", "ETCDCTL_KEY="+admin+"-key.pem")
	exports(client, "etcdctl-env --v2", "ETCDCTL_API=2", "ETCDCTL_ENDPOINTS="+endpoint,
		"ETCDCTL_CA_FILE="+dir+"/ca.pem", "ETCDCTL_CERT_FILE="+node+".pem", "ETCDCTL_KEY_FILE="+node+"-key.pem")
	for _, program := range []string{"LOCKSMITHD", "LOCKSMITHCTL"} {
		exports(client, "locksmith-env", program+"_ENDPOINT="+endpoint, program+"_ETCD_CAFILE="+dir+"/ca.pem",
			program+"_ETCD_CERTFILE="+node+".pem", program+"_ETCD_KEYFILE="+node+"-key.pem")
	}

	caLine := `Environment="ETCD_PEER_TRUSTED_CA_FILE=` + member.Path(`it's \"a\" \\ $HOME $(false) `+"`false` %%n;") + `/ca.pem"`
	whole, tlsOnly := member.Run("render", "etcd-dropin").OK(), member.Run("render", "etcd-dropin", "--tls-only").OK()
	if !strings.Contains(whole, caLine) || !strings.Contains(whole, member.Name+"=https://"+member.HostPort(2380)) {
		t.Errorf("the drop-in lacks its CA or its cluster:\n%s", whole)
	}
	if !strings.Contains(tlsOnly, caLine) || strings.Contains(tlsOnly, "https:") {
		t.Errorf("--tls-only gave\n%s", tlsOnly)
	}

	conf := rig.Dir(t)
	client.Run("render", "openssl-conf", "-o", conf+"/conf").OK()
	checkOpenSSLSections(t, conf, slices.Sorted(slices.Values([]string{
		"DNS:localhost", "DNS:" + member.Name, "IP:127.0.0.1", "IP:::1", "IP:" + member.Addr.String(),
	})))
}

func TestCertsListsWhatExpires(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Node("a-node-with-a-rather-long-name-1")
	leaf := rig.NewCA(t, strings.Repeat("issuer", 10)).Issue("leaf", n.Addr) // lasts 30 days
	rig.NewKey(t, "ed25519", n.Path("ssh_ca"))
	sign := func(keyType, validity string) string {
		key := n.Path(keyType)
		rig.NewKey(t, keyType, key)
		rig.Run(t, rig.Command(t, "ssh-keygen", "-s", n.Path("ssh_ca"), "-h", "-I", "id", "-V", validity, key+".pub")).OK()
		return key + "-cert.pub"
	}
	paths := []string{sign("ecdsa", "-2d:-1d"), leaf.CertPath, sign("ed25519", "always:forever")}
	n.Set("certificates", []string{paths[2], paths[1], paths[0]})
	f.Start()
	n.Agent.Await(func() error {
		var list []struct{ Path string }
		if n.JSON(&list, "certs"); fmt.Sprint(list) != "[{"+strings.Join(paths, "} {")+"}]" {
			return fmt.Errorf("certs has %v, want %v", list, paths)
		}
		return nil
	})
	for line := range strings.SplitSeq(n.Run("certs").OK(), "\n") {
		if len([]rune(line)) > 100 {
			t.Errorf("wider than 100 columns: %s", line)
		}
	}
	for within, rows := range map[string]int{"0": 1, "29d": 1, "31d": 2} {
		result := n.Run("certs", "--expiring", within)
		if result.Fails(1); strings.Count(result.Stdout, "\n") != 1+rows {
			t.Errorf("want %d rows: %v", rows, result)
		}
	}
	n.Set("certificates", paths[1:])
	n.Reload()
	n.Agent.Await(func() error { return n.Run("certs", "--expiring", "29d").Err() })
	if out := n.Run("certs", "--expiring", "29d").OK(); out != "" {
		t.Errorf("with nothing expiring, got %q", out)
	}
}
