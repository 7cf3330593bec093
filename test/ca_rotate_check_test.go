package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestCARotateChecksEveryNodeFirst(t *testing.T) {
	t.Parallel()
	f := newCAFleet(t, rig.Etcd34, 3, 2)
	f.startEtcd()
	privateFiles := func() []string {
		paths, err := filepath.Glob(filepath.Join(f.signer.DataDir, "private/issuer-*"))
		must(t, err)
		return paths
	}
	before := privateFiles()
	var plan struct {
		Steps []string
		Nodes []struct {
			Node, State string
			Restarts    []string
		}
	}
	f.signer.JSON(&plan, "ca", "rotate", "etcd", "--dry-run")
	if len(plan.Steps) != 3 || len(plan.Nodes) != 5 || plan.Nodes[4].State != "ready" || !slices.Equal(plan.Nodes[4].Restarts, []string{"etcd"}) {
		t.Errorf("the plan is %+v", plan)
	}
	f.rotate("--dry-run", "--abort").Fails(2)

	app, away := f.clients[0], f.clients[1]
	away.Stop()
	f.members[1].Set("etcd.restart", []string{app.Path("no-such-restart")})
	f.members[1].Reload()
	app.Set("etcd.clients", []map[string]any{{"name": "calico", "restart": []string{"true"}, "ready": []string{"false"}}})
	app.Reload()
	rig.WriteFile(t, app.EtcdPath("backup-job.pem"), rig.ReadFile(t, app.EtcdPath(clientPair+".pem")))
	f.members[0].Etcdctl(rig.Etcd34, "put", "/registry/masterleases/192.0.2.9", "lease").OK()
	rig.Start(t, "API server", rig.Command(t, "sh", "-c", "sleep 300; :", "kube-apiserver", "--etcd-cafile="+f.members[2].EtcdPath("ca.pem")))
	stops := []string{"--skip " + away.Name, "no-such-restart", "calico is not ready", "backup-job.pem", "192.0.2.9", f.members[2].Name + ": an API server", "docs/kubernetes.md"}

	dry := f.rotate("--dry-run")
	for _, want := range append(stops, "ca-key.pem", "6 problems") {
		if dry.Status != 1 || !strings.Contains(strings.Join(strings.Fields(dry.Stdout), " "), want) {
			t.Errorf("the dry run lacks %q: %v", want, dry)
		}
	}
	f.rotate().Fails(1, stops...)
	if out := f.members[2].Run("doctor").Stdout; !strings.Contains(out, "etcd-left-behind: an API server") {
		t.Errorf("doctor says:\n%s", out)
	}
	if report := f.report(); report.Active || len(before) != 1 || !slices.Equal(privateFiles(), before) {
		t.Errorf("something was changed: %+v, %v", report, privateFiles())
	}
	f.wantRestarts(0, 0, 0, 0)
}

func TestCARotationHoldsForAnUnmanagedCertificate(t *testing.T) {
	t.Parallel()
	f := newCAFleet(t, rig.Etcd34, 0, 2)
	ca, app := rig.NewCA(t, "etcd-ca"), f.clients[0]
	initCA(f.Fleet, "--cert", ca.CertPath, "--key", ca.KeyPath).OK()
	waitForLeaf(app, clientPair)
	waitForLeaf(f.clients[1], clientPair)
	rig.WriteFile(t, app.EtcdPath("ca-key.pem"), rig.ReadFile(t, ca.KeyPath))
	if out := app.Run("doctor").Stdout; strings.Contains(out, "etcd-ca-key") {
		t.Errorf("doctor faults a key that fits:\n%s", out)
	}
	leaf, stray := rig.ReadFile(t, app.EtcdPath(clientPair+".pem")), app.EtcdPath("stray.pem")

	next := rig.NewCA(t, "etcd-ca")
	f.startThenBreak(f.clients[1], app, func() { rig.WriteFile(t, stray, leaf) }, "--cert", next.CertPath, "--key", next.KeyPath)
	f.rotate("--follow").Fails(1, app.Name, stray, "--allow-unmanaged")
	if report := f.report(); report.Step != 2 || !strings.Contains(report.Fault, stray) {
		t.Fatalf("the rotation is not held: %+v", report)
	}
	// A second one takes over the hold when the first has gone.
	rig.WriteFile(t, f.clients[1].EtcdPath("second.pem"), leaf)
	must(t, os.Remove(stray))
	rig.Eventually(t, func() error {
		if report := f.report(); !strings.Contains(report.Fault, "second.pem") {
			return fmt.Errorf("the hold has not moved: %+v", report)
		}
		return nil
	})
	if out := f.rotate("--allow-unmanaged").OK(); !strings.Contains(out, "the rotation is done") || !strings.Contains(out, "ca-key.pem") {
		t.Errorf("the last words are %q", out)
	}
	if out := app.Run("doctor").Stdout; !strings.Contains(out, "etcd-ca-key:") {
		t.Errorf("doctor misses the old key:\n%s", out)
	}
}

func TestCARotateNamesAnAgentThatCannotCheck(t *testing.T) {
	t.Parallel()
	f := newCAFleet(t, rig.Etcd34, 0, 1)
	old := f.clients[0]
	old.Stop()
	old.Binary = released(t)
	old.Start()
	initCA(f.Fleet).OK()
	waitForLeaf(old, clientPair)
	result := f.rotate()
	if result.OK(); !strings.Contains(result.Stderr, "not checked: "+old.Name+": its agent is too old") {
		t.Errorf("the old agent is not named: %v", result)
	}
}

func removeEtcdMember(t *testing.T, through, gone *rig.Node) {
	t.Helper()
	own := []string{"--endpoints", "https://" + through.HostPort(rig.EtcdClientPort), "--cacert", through.EtcdPath("ca.pem"),
		"--cert", through.EtcdPath(adminPair + ".pem"), "--key", through.EtcdPath(adminPair + "-key.pem"), "member"}
	member := func(args ...string) rig.Result {
		return rig.Run(t, rig.Command(t, "etcdctl", slices.Concat(own, args)...))
	}
	rig.Eventually(t, func() error {
		list := member("list")
		for line := range strings.Lines(list.Stdout) {
			if id, _, _ := strings.Cut(line, ","); strings.Contains(line, gone.Name) {
				return member("remove", id).Err()
			}
		}
		return list.Err()
	})
}

func TestCARotateWantsEtcdsMembersToBeTheLabelledOnes(t *testing.T) {
	t.Parallel()
	f := newCAFleet(t, rig.Etcd34, 3, 0)
	f.startEtcd()
	refused := func(causes ...string) {
		t.Helper()
		rig.Eventually(t, func() error {
			dry := f.rotate("--dry-run", "--allow-downtime")
			said := strings.Join(strings.Fields(dry.Stdout), " ")
			if dry.Status != 1 || slices.ContainsFunc(causes, func(cause string) bool { return !strings.Contains(said, cause) }) {
				return fmt.Errorf("want %q: %v", causes, dry)
			}
			return nil
		})
		f.rotate("--allow-downtime").Fails(1, causes...)
	}
	first, last := f.members[0], f.members[2]
	f.signer.Run("node", "set", last.Name, "--remove-label", "etcd").OK()
	refused(`etcd has the member "`+last.Name+`"`, "no node labelled etcd=member")
	f.LabelEtcd("member", last)

	first.Set("etcd.peer_url", "https://"+first.HostPort(1))
	first.Reload()
	refused(first.Name+": etcd", "nothing listens")
	first.Set("etcd.peer_url", "https://"+first.HostPort(rig.EtcdPeerPort))
	first.Reload()

	// It has left etcd and still has its label, so it stops a rotation only until it is skipped.
	f.cluster.Members[2].Stop()
	removeEtcdMember(t, first, last)
	refused(last.Name + " is labelled etcd=member, but is not a member")
	f.wantRestarts(1, 0, 0, 0)
	if out := f.rotate("--allow-downtime", "--skip", last.Name).OK(); !strings.Contains(out, "the rotation is done") {
		t.Errorf("the last words are %q", out)
	}
}

func TestCARotateWantsTheRightToTheLock(t *testing.T) {
	t.Parallel()
	f := newCAFleet(t, rig.Etcd34, 1, 0)
	f.startEtcd()
	for _, command := range []string{"user add root --no-password", "user grant-role root root", "user add etcd-admin-etcd-1 --no-password", "auth enable"} {
		f.members[0].Etcdctl(rig.Etcd34, strings.Fields(command)...).OK()
	}
	f.rotate("--allow-downtime").Fails(1, "cannot take the lock", "let the user etcd-admin-etcd-1 read and write")
	f.wantRestarts(0, 0)
}
