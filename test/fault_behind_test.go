//go:build linux

package test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

const behind = "older than the files"

func TestTheOperatorCanAcceptARollback(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer := f.Node("signer")
	f.Start()
	restore := imageOf(t, signer)
	lost := f.Node("lost")
	lost.Join(signer.Token(lost.Name)).OK()
	signer.WaitToTrust(lost)
	signer.Stop()
	restore(signer)
	signer.Start()
	awaitProblem(signer, "trustctl accept-rollback", true)
	// An edit takes the level off the file, and must not end the wait.
	rig.WriteFile(t, signer.Path("edited"), signer.KnownHosts())
	must(t, os.Rename(signer.Path("edited"), signer.KnownHostsPath))
	signer.Stop()
	signer.Start()
	awaitProblem(signer, "trustctl accept-rollback", true)
	must(t, signer.Lists(lost.Name, lost.HostKeys()...))

	signer.Run("accept-rollback", "--yes").OK()
	signer.WaitToList(lost.Name)
	signer.Stop()
	signer.Start()
	signer.WaitToList(signer.Name, signer.ReplaceHostKey())
	if said := signer.Run("accept-rollback", "--yes").OK(); !strings.Contains(said, "not behind") {
		t.Errorf("with nothing to accept: %s", said)
	}
}

// Peers tell a revoked node nothing, so it syncs like any member that has missed the news.
func TestTheRevokedNodeCannotEndARollback(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, stolen := f.Node("signer"), f.Node("stolen")
	f.Start()
	restore := imageOf(t, signer)
	stolen.Stop()
	signer.Run("node", "revoke", stolen.Name).OK()
	rig.Eventually(t, func() error { return hasRevoked(signer.KnownHosts(), stolen.HostKeys()...) })
	signer.Stop()
	restore(signer)
	signer.Start()
	stolen.Start()
	rig.Eventually(t, func() error {
		if strings.Contains(signer.Logs(), "has caught up") {
			t.Fatalf("the revocation is given up:\n%s", signer.KnownHosts())
		}
		if !strings.Contains(signer.Logs(), "no member has") {
			return errors.New("the signer has not heard from every member")
		}
		return nil
	})
	awaitProblem(signer, behind, true)
	must(t, hasRevoked(signer.KnownHosts(), stolen.HostKeys()...))
	signer.Run("node", "set", signer.Name, "--label", "rack=7").Fails(1, "store has lost changes", "accept-rollback")

	// To repeat the revocation is a way out.
	signer.Run("node", "revoke", stolen.Name).OK()
	awaitProblem(signer, behind, false)
	must(t, hasRevoked(signer.KnownHosts(), stolen.HostKeys()...))
}

// A bundle that the older store lacks is not written again, so nothing replaces its level.
func TestAnAcceptedRollbackStaysAccepted(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, ca := f.Node("signer"), rig.NewCA(t, "lost")
	signer.Set("bundles.etcd.path", signer.Path("ca.pem"))
	f.Start()
	restore := imageOf(t, signer)
	signer.Run("ca", "add", "etcd", ca.CertPath).OK()
	rig.WaitForText(t, signer.Path("ca.pem"), ca.PEM())
	signer.Stop()
	restore(signer)
	signer.Start()
	awaitProblem(signer, behind, true)
	signer.Run("accept-rollback", "--yes").OK()
	signer.WaitToList(signer.Name, signer.ReplaceHostKey())
	signer.Stop()
	signer.Start()
	signer.Run("render").OK()
	signer.WaitToList(signer.Name, signer.ReplaceHostKey())
}

func TestRenderUndoesNoRevocationWhileTheAgentIsStopped(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, stolen := f.Node("signer"), f.Node("web"), f.Node("stolen")
	f.Start()
	restore := imageOf(t, web)
	stolen.Stop()
	signer.Run("node", "revoke", stolen.Name).OK()
	rig.Eventually(t, func() error { return hasRevoked(web.KnownHosts(), stolen.HostKeys()...) })
	web.Stop()
	signer.Stop()

	// A write from a sound store leaves the file's level on it.
	before := web.KnownHosts()
	web.Run("render", "--hash", "--output", web.KnownHostsPath).OK()
	if web.KnownHosts() == before {
		t.Fatal("the file was not written")
	}
	restore(web)
	for _, command := range [][]string{{"render"}, {"render", "krl", "--output", web.Path("krl")}, {"render", "--output", web.KnownHostsPath}} {
		web.Run(command...).Fails(1, behind)
	}
	web.Start()
	awaitProblem(web, behind, true)
	web.Stop()

	// The output counts even if the settings no longer keep it.
	restore(web)
	kept := web.KnownHostsPath
	web.Set("known_hosts.enabled", false)
	web.Run("render").OK()
	web.Run("render", "--output", kept).Fails(1, behind)
	must(t, hasRevoked(rig.ReadFile(t, kept), stolen.HostKeys()...))
}
