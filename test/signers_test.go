package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trustctl/trustctl/test/rig"
)

// foundOffline starts a fleet whose root key is on none of its machines.
func foundOffline(t *testing.T, f *rig.Fleet) (rootKey string) {
	t.Helper()
	rootKey = rig.Dir(t) + "/root.key"
	f.Nodes[0].Init("--root-key-out", rootKey)
	f.Nodes[0].Start()
	for _, n := range f.Nodes[1:] {
		f.Admit(n, "--label", "role=web")
	}
	f.Converge()
	for _, n := range f.Nodes {
		for _, peer := range f.Nodes {
			n.WaitToList(peer.Addr.String(), peer.HostKeys()...)
		}
	}
	return rootKey
}

// thisMoment returns a time that is later than all that has happened, even
// counted in whole milliseconds.
func thisMoment() string {
	moment := time.Now().Add(time.Millisecond)
	time.Sleep(2 * time.Millisecond)
	return moment.Format(time.RFC3339Nano)
}

func waitForSigners(n *rig.Node, signers ...*rig.Node) {
	n.Agent.Await(func() error {
		var listed []struct{ Name string }
		n.JSON(&listed, "signer", "list")
		if !slices.EqualFunc(listed, signers, func(got struct{ Name string }, want *rig.Node) bool { return got.Name == want.Name }) {
			return fmt.Errorf("%s has the signers %v", n.Name, listed)
		}
		return nil
	})
}

func waitForRole(n, peer *rig.Node, role string) {
	n.Agent.Await(func() error {
		if got := n.Members()[peer.Name].Labels["role"]; got != role {
			return fmt.Errorf("%s gives %s the role %q, want %q", n.Name, peer.Name, got, role)
		}
		return nil
	})
}

func mustSay(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("want %q in:\n%s", pattern, text)
		}
	}
}

func TestRemovingAStolenSignerVoidsWhatItForged(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	stolen, spare, relabelled, down := f.Node("admin-1"), f.Node("admin-2"), f.Node("web-1"), f.Node("web-2")
	for _, n := range f.Nodes {
		n.Set("bundles.etcd.path", n.Path("ca.pem"))
	}
	rootKey := foundOffline(t, f)
	honestCA, forgedCA := rig.NewCA(t, "honest"), rig.NewCA(t, "forged")
	stolen.Run("ca", "add", "etcd", honestCA.CertPath).OK()
	waitForBundle(t, spare, honestCA)
	down.StartSSHD()
	down.Stop()

	theft := thisMoment()
	impostor, late := f.Node("vault"), f.Node("web-3")
	f.Admit(impostor)
	f.Admit(late, "--label", "role=web")
	waitForRole(spare, late, "web")
	stolen.Run("node", "set", relabelled.Name, "--label", "role=forged").OK()
	stolen.Run("node", "set", late.Name, "--label", "role=forged").OK()
	stolen.Run("node", "remove", down.Name).OK()
	stolen.Run("ca", "add", "etcd", forgedCA.CertPath).OK()
	for _, n := range []*rig.Node{spare, relabelled} {
		n.WaitToTrust(impostor, late)
		n.WaitToList(down.Name)
		waitForRole(n, relabelled, "forged")
		waitForRole(n, late, "forged")
		waitForBundle(t, n, honestCA, forgedCA)
	}
	relabelled.SSH(down.Name, down).HostKeyRefused()

	remove := []string{"signer", "remove", stolen.Name, "--root-key", rootKey, "--since", theft, "--keep", late.Name}
	spare.Run(remove...).Fails(1, "is the last signer", "signer add")
	spare.Run("signer", "add", spare.Name, "--root-key", rootKey).OK()
	preview := spare.Run(append(remove, "--dry-run")...).OK()
	mustSay(t, preview, `void: vault.* leaves the fleet`, `void: web-1.* role=forged`, `back: web-1.* role=web`,
		`back: web-2.* is a member again`, `kept: web-3.* role=web`, `void: the CA .*forged`)
	waitForSigners(spare, stolen, spare)
	spare.Run(remove...).OK()

	down.Start()
	honest := []*rig.Node{spare, relabelled, down, late}
	for _, n := range honest {
		waitForSigners(n, spare)
		n.WaitToList(impostor.Name)
		n.WaitToTrust(honest...)
		n.WaitToList(down.Addr.String(), down.HostKeys()...)
		waitForRole(n, relabelled, "web")
		waitForRole(n, late, "web")
	}
	for _, n := range honest[:3] {
		waitForBundle(t, n, honestCA)
	}
	relabelled.SSH(down.Name, down).OK()
	down.ReplaceHostKey()
	relabelled.WaitToTrust(down)

	waitForSigners(stolen, spare)
	stolen.Run("token", "create", "--name", "x.fleet.test").Fails(1, "not a signer")
	spare.Run("signer", "add", stolen.Name, "--root-key", rootKey).Fails(1, "can never be one again")
	fresh := f.Node("web-4")
	fresh.Join(spare.Token(fresh.Name)).OK()
	fresh.Start()
	fresh.WaitToTrust(honest...)
	fresh.WaitToList(impostor.Name)
}

func TestANodeThatTheThiefReplacedCanRemoveTheSigner(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	stolen, victim, other := f.Node("admin-1"), f.Node("web-1"), f.Node("web-2")
	rootKey := foundOffline(t, f)
	var status struct{ Key string }
	victim.JSON(&status, "status")

	theft := thisMoment()
	impostor := f.Node("web-1")
	f.Admit(impostor, "--replace")
	other.WaitToTrust(impostor)
	stolen.Kill()
	impostor.Kill()

	other.Run("signer", "add", victim.Name, "--root-key", rootKey).Fails(1, "2 nodes have been", status.Key)
	// Peers refuse to sync with the victim, and still take a root's word from it.
	victim.Run("signer", "add", other.Name, "--root-key", rootKey).OK()
	victim.Run("signer", "remove", stolen.Name, "--root-key", rootKey, "--since", theft).OK()
	waitForSigners(other, other)
	victim.ReplaceHostKey()
	other.WaitToTrust(victim)
}

func TestRebuildsAndRevocationsAfterATheft(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	stolen, spare, old, broken := f.Node("admin-1"), f.Node("admin-2"), f.Node("web-1"), f.Node("web-2")
	rootKey := foundOffline(t, f)
	stolen.Run("signer", "add", spare.Name, "--root-key", rootKey).OK()
	old.Stop()
	broken.Stop()

	theft := thisMoment()
	rebuilt := f.Node("web-1")
	f.Admit(rebuilt, "--replace")
	stolen.Run("node", "revoke", broken.Name).OK()
	spare.WaitToTrust(rebuilt)
	spare.WaitToList(broken.Name)

	remove := []string{"signer", "remove", stolen.Name, "--root-key", rootKey, "--since", theft}
	result := spare.Run(remove...)
	mustSay(t, result.OK(), `void: web-1.* leaves`, `back: web-1.* member again`, `back: web-2`, `void: the revocation of the SSH key SHA256:`)
	mustSay(t, result.Stderr, `give --keep for a rebuilt one`)
	spare.WaitToTrust(old, broken)

	// The same root can correct itself.
	spare.Run(append(remove, "--keep", rebuilt.Name)...).OK()
	spare.WaitToTrust(rebuilt)
	if faults := spare.Run("nodes").Stderr; faults != "" {
		t.Errorf("the node that was replaced is still there: %s", faults)
	}
}

func TestRetiringASignerKeepsItsWork(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	first, second, retired := f.Node("admin-1"), f.Node("admin-2"), f.Node("web-1")
	before := thisMoment()
	f.Start()
	first.Run("ca", "init", "etcd").OK()
	first.Run("ca", "init", "etcd-events").OK()
	var issued []string
	for _, stem := range []string{"earlier", "latest"} {
		path := first.Path(stem)
		rig.Run(t, rig.Command(t, "openssl", "req", "-new", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", path+".key", "-subj", "/CN=any", "-out", path)).OK()
		rig.WriteFile(t, path, first.Run("ca", "issue", "etcd", "--csr", path, "--cn", "prometheus").OK())
		issued = append(issued, path)
	}
	first.Run("node", "remove", retired.Name).OK()

	second.Run("signer", "add", second.Name).Fails(1, "there is no root key", "--root-key")
	second.Run("signer", "add", second.Name, "--root-key", second.DataDir+"/private/node.key").Fails(1, "is not a root key of fleet")
	first.Run("signer", "add", "nobody").Fails(1, "no node is named")
	first.Run("signer", "remove", second.Name).Fails(1, "no signer is named")
	first.Run("signer", "add", second.Name).OK()
	mustSay(t, first.Run("signer", "add", second.Name).OK(), "already a signer")
	for since, cause := range map[string]string{before: "first sync", "31d": "30 days", "2999-01-01": "in the future"} {
		first.Run("signer", "remove", first.Name, "--since", since).Fails(1, cause)
	}
	first.Run("signer", "remove", first.Name, "--since", "yesterday").Fails(2, "write a time")
	first.Run("signer", "remove", first.Name, "--keep", second.Name).Fails(2, "needs --since")

	result := first.Run("signer", "remove", first.Name)
	mustSay(t, result.OK(), "no node, CA or revocation changes")
	mustSay(t, result.Stderr, `issues for bundle etcd.*move its private/issuer-etcd-\*\.json.*but not issuer-etcd-events-.*issuer-outside.*ca init etcd`)
	waitForSigners(second, second)
	second.WaitToList(retired.Name)
	second.WaitToTrust(first, second)
	first.Run("signer", "remove", second.Name).Fails(1, "is the last signer")

	// What the warning says to do works.
	second.Agent.Await(func() error { return second.Run("render", "ca-bundle", "etcd").Err() })
	second.Run("ca", "init", "etcd").Fails(1, "cannot read its CA", "move that file here from "+first.Name)
	mustSay(t, examine(t, second).doctor().Stdout, `issuer-gone: `)
	mustSay(t, second.Run("ca", "list", "etcd").OK(), "nobody issues from it")
	mustSay(t, examine(t, first).doctor().Stdout, `ca-key-left .advice.`, `issuer-etcd-`)
	rig.Run(t, rig.Command(t, "sh", "-c", `mv "$0"/private/issuer-etcd-*.json "$0"/private/issuer-outside.*.json "$1"/private/`, first.DataDir, second.DataDir)).OK()
	second.Stop()
	second.Start()
	for _, bundle := range []string{"etcd", "etcd-events"} {
		rig.Eventually(t, func() error { return second.Run("ca", "init", bundle).Err() })
	}
	mustSay(t, second.Run("key", "revoke", "--client", issued[1], "--dry-run").OK(), "1 further certificate")
	mustSay(t, second.Run("signer", "list").OK(), `admin-2.* etcd,.?etcd-events\n`)
	for _, n := range []*rig.Node{first, second} {
		if said := examine(t, n).doctor().Stdout; strings.Contains(said, "ca-key-left") || n == second && strings.Contains(said, "issuer-gone") {
			t.Errorf("after the move, doctor on %s says:\n%s", n.Name, said)
		}
	}
}

func TestEphemeralNodesDropOutUnlessTheSignerIsCutOff(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, fixed := f.Node("admin"), f.Node("db")
	f.Start()
	signer.Run("token", "create", "--name", "x", "--ephemeral", "5ms").Fails(2, "at least 1s")
	token := signer.Token("web-*", "--ephemeral", "2s", "--uses", "2")
	mustSay(t, signer.Run("token", "list").OK(), `ephemeral 2s`)
	web := f.Node("web-1")
	rig.WriteFile(t, web.Path("token"), token)
	web.Start("--token-file", web.Path("token"))
	f.Converge()
	mustSay(t, fixed.Run("nodes", "--json").OK(), `"ephemeral_seconds": 2\b`)

	fixed.Stop()
	web.Kill()
	signer.WaitForProblem("ephemeral nodes", "no more than half")
	signer.WaitToTrust(web)

	fixed.Start()
	fixed.WaitToList(web.Name)
	signer.WaitForNoProblem("ephemeral nodes")
	fixed.WaitToTrust(signer, fixed)
}
