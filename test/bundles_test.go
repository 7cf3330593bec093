package test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

// waitForBundle waits until the node's ca.pem holds these CAs and nothing else.
func waitForBundle(t *testing.T, n *rig.Node, cas ...rig.Certificate) {
	t.Helper()
	n.Agent.Await(func() error {
		data, err := os.ReadFile(n.Path("ca.pem"))
		if err != nil {
			return err
		}
		rest := withoutComments(string(data))
		for _, ca := range cas {
			before, after, found := strings.Cut(rest, ca.PEM())
			if !found {
				return fmt.Errorf("the bundle on %s lacks %s:\n%s", n.Name, ca.CertPath, data)
			}
			rest = before + after
		}
		if strings.TrimSpace(rest) != "" {
			return fmt.Errorf("the bundle on %s also holds\n%s", n.Name, rest)
		}
		return nil
	})
}

func TestEtcdServesWithAGossipedBundle(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, server, client := f.Node("signer"), f.Node("etcd-1"), f.Node("client")
	for _, n := range f.Nodes {
		n.Set("bundles.etcd.path", n.Path("ca.pem"))
	}
	f.Start()

	// Two CAs, so that each end needs a different part of the bundle.
	serverCA, clientCA := rig.NewCA(t, "servers"), rig.NewCA(t, "clients")
	signer.Run("ca", "add", "etcd", serverCA.CertPath).OK()
	signer.Run("ca", "add", "etcd", clientCA.CertPath).OK()
	waitForBundle(t, server, serverCA, clientCA)
	waitForBundle(t, client, serverCA, clientCA)

	etcd := server.StartEtcd(serverCA.Issue(server.Name, server.Addr), server.Path("ca.pem"))
	cert, bundle := clientCA.Issue(client.Name, client.Addr), client.Path("ca.pem")
	etcd.Await(func() error { return etcd.Ctl(cert, bundle, "put", "greeting", "hello").Err() })
	if got := etcd.Ctl(cert, bundle, "get", "greeting", "--print-value-only", "--command-timeout", "60s").OK(); got != "hello\n" {
		t.Errorf("etcd returned %q, want hello", got)
	}

	// etcdctl only times out, so etcd's log has to give the reason.
	stranger := rig.NewCA(t, "strangers").Issue(client.Name, client.Addr)
	etcd.Await(func() error {
		if etcd.Ctl(stranger, bundle, "get", "greeting", "--command-timeout", "1s").Status == 0 {
			t.Fatal("etcd served a client of a CA outside the bundle")
		}
		if !strings.Contains(etcd.Log(), "unknown authority") {
			return fmt.Errorf("etcd has not refused %s", stranger.CertPath)
		}
		return nil
	})
}

func TestBundleFollowsAddAndRemove(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	owner, uid, gid := rig.Unprivileged(t)
	calls := web.Path("calls")
	signer.Set("bundles.etcd.path", signer.Path("ca.pem"))
	web.Set("bundles.etcd", map[string]any{
		"path": web.Path("ca.pem"), "owner": owner, "group": strconv.Itoa(int(gid)), "mode": "0640",
		"on_change": []string{"sh", "-c", `grep -c BEGIN "$0" >>"$1"`, web.Path("ca.pem"), calls},
	})
	f.Start()
	if _, err := os.Stat(web.Path("ca.pem")); err == nil {
		t.Fatal("a bundle with no CA was written")
	}
	first, second := rig.NewCA(t, "first"), rig.NewCA(t, "second")

	signer.Run("ca", "add", "etcd", first.CertPath).OK()
	rig.WaitForText(t, calls, "1\n")
	info, err := os.Stat(web.Path("ca.pem"))
	must(t, err)
	if stat := info.Sys().(*syscall.Stat_t); stat.Uid != uid || stat.Gid != gid || info.Mode() != 0o640 {
		t.Errorf("the bundle is %d:%d %v, want %d:%d 0640", stat.Uid, stat.Gid, info.Mode(), uid, gid)
	}

	// Neither a restart nor a repeated CA is a change.
	web.Stop()
	web.Start()
	rig.WriteFile(t, signer.Path("both.pem"), second.PEM()+first.PEM()+second.PEM())
	signer.Run("ca", "add", "etcd", signer.Path("both.pem")).OK()
	rig.WaitForText(t, calls, "2\n")
	waitForBundle(t, web, first, second)
	waitForBundle(t, signer, first, second)
	want := rig.ReadFile(t, signer.Path("ca.pem"))
	if file, rendered := rig.ReadFile(t, web.Path("ca.pem")), web.Run("render", "ca-bundle", "etcd").OK(); file != want || rendered != want {
		t.Errorf("the signer has\n%s\nbut %s has\n%s\nand renders\n%s", want, web.Name, file, rendered)
	}

	signer.Run("ca", "remove", "etcd", first.Fingerprint()).OK()
	rig.WaitForText(t, calls, "2\n1\n")
	signer.Run("ca", "remove", "etcd", second.Fingerprint()).Fails(1, "empty")
	signer.ReplaceHostKey()
	f.Converge()
	waitForBundle(t, web, second)
	if got := rig.ReadFile(t, calls); got != "1\n2\n1\n" {
		t.Errorf("on_change saw bundles of %q CAs, want 1, 2 and 1", got)
	}
	if list := web.Run("ca", "list", "--json").OK(); !strings.Contains(list, second.Fingerprint()) || strings.Contains(list, first.Fingerprint()) {
		t.Errorf("ca list should show only %s:\n%s", second.Fingerprint(), list)
	}
}

func TestCertificateFingerprintsArePublished(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	ca := rig.NewCA(t, "ca")
	leaf := ca.Issue(web.Name, web.Addr)
	rig.WriteFile(t, web.Path("tls/web.pem"), leaf.PEM())
	rig.WriteFile(t, web.Path("tls/broken.pem"), "not a certificate\n")
	rig.NewKey(t, "ed25519", web.Path("ssh_ca"))
	sshCert := web.HostKeyPath("ed25519") + "-cert.pub"
	rig.Run(t, rig.Command(t, "ssh-keygen", "-s", web.Path("ssh_ca"), "-h", "-I", "web", "-n", web.Name, "-V", "+4w", web.HostKeyPath("ed25519")+".pub")).OK()
	web.Set("certificates", []string{web.Path("tls/*.pem"), sshCert})
	f.Start()

	waitForCerts := func(want ...string) (list string) {
		t.Helper()
		signer.Agent.Await(func() error {
			list = signer.Run("certs", "--json").OK()
			for _, text := range want {
				if !strings.Contains(list, text) {
					return fmt.Errorf("certs lacks %s:\n%s", text, list)
				}
			}
			return nil
		})
		return list
	}
	waitForCerts(web.Name, leaf.Fingerprint(), rig.Fingerprint(t, sshCert))

	renewed := ca.Issue(web.Name, web.Addr)
	must(t, os.Rename(renewed.CertPath, web.Path("tls/web.pem")))
	renewed.CertPath = web.Path("tls/web.pem")
	if list := waitForCerts(renewed.Fingerprint()); strings.Contains(list, leaf.Fingerprint()) {
		t.Errorf("certs still has the replaced certificate:\n%s", list)
	}
}
