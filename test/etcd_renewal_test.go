package test

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

// waitForSANs waits until a member's certificate lists just loopback, its own
// name and address, and more.
func waitForSANs(n *rig.Node, more ...string) (leaf *x509.Certificate) {
	want := append([]string{"localhost", "127.0.0.1", "::1", n.Name, n.Addr.String()}, more...)
	slices.Sort(want)
	n.Agent.Await(func() error {
		leaf = waitForLeaf(n, memberPair)
		got := slices.Clone(leaf.DNSNames)
		for _, address := range leaf.IPAddresses {
			got = append(got, address.String())
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("%s has the SANs %q, want %q", n.Name, got, want)
		}
		return nil
	})
	return leaf
}

func TestEtcdCertificateFollowsNames(t *testing.T) {
	t.Parallel()
	f := etcdFleet(t, "kubespray", "etcd-1", "etcd-2")
	signer, member := f.Nodes[0], f.Nodes[1]
	// Every certificate that is ever installed is noted, by its checksum.
	member.Set("etcd.on_change", []string{"sh", "-c", `cksum <"$0" >>"$1"`, member.EtcdPath(memberPair + ".pem"), member.Path("seen")})
	noted := func() {
		t.Helper()
		sum := rig.Run(t, rig.Command(t, "sh", "-c", `cksum <"$0"`, member.EtcdPath(memberPair+".pem"))).OK()
		rig.WaitForText(t, member.Path("seen"), sum)
	}
	f.Start()
	initCA(f, "--alt-name", "etcd.fleet.test", "--alt-name", "192.0.2.10").OK()
	f.LabelEtcd("member", f.Nodes...)
	shared := []string{"etcd.fleet.test", "192.0.2.10"}
	bystander, first, admin := waitForSANs(signer, shared...), waitForSANs(member, shared...), waitForLeaf(member, adminPair)
	noted()

	signer.Run("node", "set", member.Name, "--add-name", "db.fleet.test").OK()
	second := waitForSANs(member, append(shared, "db.fleet.test")...)
	noted()
	if !bytes.Equal(first.RawSubjectPublicKeyInfo, second.RawSubjectPublicKeyInfo) {
		t.Error("the renewal changed the key")
	}
	if !waitForLeaf(signer, memberPair).Equal(bystander) {
		t.Error("another member's name caused a renewal")
	}

	// Neither a restart nor anything else renews it again before the terms change.
	member.Stop()
	member.Start()
	initCA(f, "--all-member-sans").OK()
	waitForSANs(signer, append(shared, member.Name, member.Addr.String(), "db.fleet.test")...)
	waitForSANs(member, append(shared, signer.Name, signer.Addr.String(), "db.fleet.test")...)
	noted()
	if seen := slices.Compact(slices.Collect(strings.Lines(rig.ReadFile(t, member.Path("seen"))))); len(seen) != 3 {
		t.Errorf("%d certificates were installed, want the first and one for each change", len(seen))
	}
	if !waitForLeaf(member, adminPair).Equal(admin) {
		t.Error("the admin certificate, which lists no names, was renewed")
	}
}

func TestEtcdFilesOutlastTheIssuer(t *testing.T) {
	t.Parallel()
	f := etcdFleet(t, "kubespray", "signer", "etcd-1")
	signer, member := f.Nodes[0], f.Nodes[1]
	f.Start()
	initCA(f, "--lifetime", "6s").OK()
	f.LabelEtcd("member", member)
	waitForLeaf(member, memberPair)

	signer.Kill()
	member.WaitForProblem("etcd", "renew")
	old := waitForLeaf(member, memberPair)
	member.Stop()
	member.Start()
	member.WaitForProblem("etcd", "renew")
	must(t, hasEtcdFiles(member, "ca.pem", memberPair+".pem", memberPair+"-key.pem", adminPair+".pem", adminPair+"-key.pem", clientPair+".pem", clientPair+"-key.pem"))
	if !waitForLeaf(member, memberPair).Equal(old) {
		t.Error("the certificate changed with no issuer")
	}

	signer.Start()
	if renewed := waitForLeaf(member, memberPair, old); !bytes.Equal(renewed.RawSubjectPublicKeyInfo, old.RawSubjectPublicKeyInfo) {
		t.Error("the renewal changed the key")
	}
	member.WaitForNoProblem("etcd")
}

func TestNewTermsNameTheSANsThatTheyDrop(t *testing.T) {
	t.Parallel()
	f := etcdFleet(t, "kubespray", "etcd-1")
	f.Start()
	wantWarning(t, initCA(f, "--alt-name", "a.fleet.test", "--alt-name", "b.fleet.test", "--alt-name", "192.0.2.10", "--all-member-sans"), "")
	wantWarning(t, initCA(f, "--lifetime", "30d"), "")
	mustSay(t, f.Nodes[0].Run("ca", "list").OK(), "also has a.fleet.test, b.fleet.test, 192.0.2.10\n")
	wantWarning(t, initCA(f, "--alt-name", "B.fleet.test."), "drops a.fleet.test, 192.0.2.10 from members' certificates; to keep all, add --alt-name a.fleet.test --alt-name 192.0.2.10")
	wantWarning(t, initCA(f, "--alt-name", "b.fleet.test", "--alt-name", "c.fleet.test"), "")
	wantWarning(t, f.Nodes[0].Run("ca", "rotate", "etcd", "--dry-run", "--alt-name", ""), "drops b.fleet.test, c.fleet.test from")
	wantWarning(t, initCA(f, "--all-member-sans=false"), "drops the other members' names")
}
