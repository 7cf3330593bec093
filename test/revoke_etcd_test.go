package test

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

// waitForCRL returns what openssl makes of a node's CRL once it lists a certificate,
// with the CA's signature or as a stand-in.
func waitForCRL(t *testing.T, n *rig.Node, leaf *x509.Certificate, standIn bool) {
	t.Helper()
	args := []string{"crl", "-inform", "DER", "-in", n.EtcdPath("crl.der"), "-noout", "-text"}
	want := "trustctl stand-in"
	if !standIn {
		args, want = append(args, "-CAfile", n.EtcdPath("ca.pem")), "verify OK"
	}
	n.Agent.Await(func() error {
		got := rig.Run(t, rig.Command(t, "openssl", args...))
		if !strings.Contains(got.Stdout, fmt.Sprintf("%X", leaf.SerialNumber.Bytes())) || !strings.Contains(got.Stdout+got.Stderr, want) {
			return fmt.Errorf("want serial %X and %q: %v", leaf.SerialNumber, want, got)
		}
		return nil
	})
}

func TestEtcdRefusesARevokedCertificate(t *testing.T) {
	t.Parallel()
	for _, version := range []rig.EtcdVersion{rig.Etcd34, rig.Etcd37} {
		// With cfssl the CRL is a stand-in, which shows that etcd checks no signature.
		for _, source := range []string{"kubespray", "cfssl"} {
			t.Run(string(version)+" "+source, func(t *testing.T) {
				t.Parallel()
				testEtcdRevocation(t, version, source == "cfssl")
			})
		}
	}
}

func testEtcdRevocation(t *testing.T, version rig.EtcdVersion, cfssl bool) {
	f := etcdFleet(t, "kubespray", "signer", "etcd-1", "app")
	signer, member, app := f.Nodes[0], f.Nodes[1], f.Nodes[2]
	member.Set("etcd.crl", member.EtcdPath("crl.der"))
	f.Start()
	if cfssl {
		initCA(f, rig.StartCFSSL(t).InitFlags()...).OK()
	} else {
		ca := rig.NewKubesprayCA(t)
		initCA(f, "--cert", ca.CertPath, "--key", ca.KeyPath).OK()
	}
	f.LabelEtcd("member", member)
	f.LabelEtcd("client", signer, app)
	cluster := rig.NewEtcdCluster(t, version, member)
	cluster.Start()
	if !slices.Contains(cluster.Members[0].Variables, "ETCD_PEER_CRL_FILE="+member.EtcdPath("crl.der")) {
		t.Errorf("the drop-in lacks the peers' CRL: %q", cluster.Members[0].Variables)
	}
	port := member.HostPort(rig.EtcdClientPort)
	accepted := func(n *rig.Node, pair string) error {
		_, err := callEtcd(n, pair, port)
		return err
	}
	appLeaf, signerLeaf := waitForLeaf(app, clientPair), waitForLeaf(signer, clientPair)
	writeAndRead(t, version, app, signer)

	signer.Run("node", "revoke", app.Name).OK()
	waitForCRL(t, member, appLeaf, cfssl)
	if accepted(app, clientPair) == nil {
		t.Error("etcd accepts the revoked node")
	}
	rig.Eventually(t, func() error { return accepted(signer, clientPair) })

	for _, suffix := range []string{".pem", "-key.pem"} {
		rig.WriteFile(t, signer.EtcdPath("leaked"+suffix), rig.ReadFile(t, signer.EtcdPath(clientPair+suffix)))
	}
	rig.Eventually(t, func() error { return accepted(signer, "leaked") })
	signer.Run("key", "revoke", signer.EtcdPath("leaked.pem")).OK()
	waitForCRL(t, member, signerLeaf, cfssl)
	if accepted(signer, "leaked") == nil {
		t.Error("etcd accepts the revoked key")
	}
	if fresh := waitForLeaf(signer, clientPair, signerLeaf); slices.Equal(fresh.RawSubjectPublicKeyInfo, signerLeaf.RawSubjectPublicKeyInfo) {
		t.Error("the new certificate has the revoked key")
	}
	writeAndRead(t, version, signer, member)
	rig.Eventually(t, func() error {
		return signer.Run("render", "crl", "etcd", "--check", "--output", member.EtcdPath("crl.der")).Err()
	})
	signer.Run("render", "crl", "other").Fails(1, "other")
}
