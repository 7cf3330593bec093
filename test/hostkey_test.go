package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/internal/install"
	"github.com/trustctl/trustctl/internal/rotation"
	"github.com/trustctl/trustctl/test/rig"
)

// With -r, any sshd reads its keys only at a start or a reload, as those since
// OpenSSH 9.8 always do.
const keysReadOnce = "-r"

// logInThroughout runs "hostkey rotate" on server while client logs in again and
// again, and returns what the command printed. Only a reload excuses a failure,
// and only one that found the port closed.
func logInThroughout(t *testing.T, client, server *rig.Node, flags []string, options ...[]string) string {
	t.Helper()
	command := rig.Start(t, "hostkey rotate", server.Command(append([]string{"hostkey", "rotate"}, flags...)...))
	logins, closed := 0, 0
	for last := false; !last; logins++ {
		last = !command.Running()
		for _, option := range append(options, nil) {
			result := client.SSH(server.Name, server, option...)
			portClosed := strings.Contains(result.Stderr, "connection refused") || strings.Contains(result.Stderr, "kex_exchange_identification")
			if portClosed && reloads(server) > 0 {
				closed++
			} else if result.OK(); strings.Contains(result.Stderr, "WARNING") {
				t.Fatal(result)
			}
		}
	}
	t.Logf("%d rounds of logins, %d reloads, %d logins met a closed port", logins, reloads(server), closed)
	return command.Log()
}

func reloads(server *rig.Node) int { return strings.Count(server.SSHD().Log(), "Received SIGHUP") }

func hostKeyRotation(n *rig.Node) (report rotation.Report) {
	n.JSON(&report, "hostkey", "rotate", "--status")
	return report
}

func awaitHostKeyRotation(n *rig.Node, text string) {
	n.Agent.Await(func() error {
		if report := fmt.Sprintf("%+v", hostKeyRotation(n)); !strings.Contains(report, text) {
			return fmt.Errorf("want %q in %s", text, report)
		}
		return nil
	})
}

// requireHostKeys checks that n has all of the old keys or none, and no leftovers.
func requireHostKeys(t *testing.T, n *rig.Node, old []rig.Key, kept bool) {
	t.Helper()
	now := n.HostKeys()
	if len(now) != len(old) || slices.ContainsFunc(now, func(key rig.Key) bool { return slices.Contains(old, key) != kept }) {
		t.Fatalf("the keys were %q and are %q; want them kept: %v", old, now, kept)
	}
	if left, _ := filepath.Glob(n.Path("ssh/.*")); len(left) > 0 {
		t.Fatalf("left behind: %q", left)
	}
}

func TestHostKeyRotationFailsNoLogin(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	rig.Run(t, rig.Command(t, "ssh-keygen", "-q", "-N", "", "-t", "ecdsa", "-b", "384", "-f", web.HostKeyPath("ecdsa"))).OK()
	rig.Run(t, rig.Command(t, "ssh-keygen", "-q", "-N", "", "-t", "rsa", "-b", "2048", "-f", web.HostKeyPath("rsa"))).OK()
	if err := os.Chmod(web.HostKeyPath("rsa"), 0o400); err != nil {
		t.Fatal(err)
	}
	web.StartSSHD()
	web.Set("ssh.reload", web.SSHDReload())
	f.Start()
	describe := func() (all []string) {
		for _, keyType := range []string{"ecdsa", "ed25519", "rsa"} {
			path := web.HostKeyPath(keyType)
			size := strings.Fields(rig.Run(t, rig.Command(t, "ssh-keygen", "-l", "-f", path)).OK())[0]
			all = append(all, size, install.DescribeAccess(path), install.DescribeAccess(path+".pub"))
		}
		return all
	}
	old, before := web.HostKeys(), describe()
	var own, revoked []string
	for _, key := range old {
		own = append(own, fmt.Sprintf("[%s]:%d %s\n", web.Name, rig.SSHPort, key))
		revoked = append(revoked, "@revoked   * "+string(key))
	}
	rig.WriteFile(t, signer.Path("own"), strings.Join(own, ""))
	rig.WriteFile(t, signer.Path("updated"), strings.Join(own, ""))

	printed := logInThroughout(t, signer, web, []string{"--revoke-old"},
		[]string{"UserKnownHostsFile=" + signer.Path("own"), "HostKeyAlgorithms=rsa-sha2-512"},
		[]string{"UserKnownHostsFile=" + signer.Path("updated"), "UpdateHostKeys=yes"})
	if !strings.Contains(printed, "the old ones are revoked") || !strings.Contains(printed, "SSHFP") {
		t.Fatal(printed)
	}
	requireHostKeys(t, web, old, false)
	if after := describe(); !slices.Equal(before, after) {
		t.Errorf("sizes, owners and modes were %q, and are %q", before, after)
	}
	if version := rig.Run(t, rig.Command(t, "ssh", "-V")).Stderr; strings.Contains(version, "OpenSSH_9.2") && reloads(web) > 0 {
		t.Errorf("reloaded an sshd that needs no reload")
	}
	f.Converge()
	for _, line := range revoked {
		rig.WaitForText(t, signer.KnownHostsPath, line)
	}
	signer.SSH(web.Name, web, "UserKnownHostsFile="+signer.Path("own")).OK()
}

func TestHostKeyRotationReloadsOrTurnsBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		reload func(*rig.Node) []string
		want   string
	}{
		"works":        {(*rig.Node).SSHDReload, "the rotation is done"},
		"fails":        {func(*rig.Node) []string { return []string{"sh", "-c", "echo no such unit; exit 1"} }, "no such unit"},
		"does nothing": {func(*rig.Node) []string { return []string{"true"} }, "after a reload, sshd does not serve"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := rig.NewFleet(t)
			signer, web := f.Node("signer"), f.Node("web-1")
			web.StartSSHD(keysReadOnce)
			web.Set("ssh.reload", c.reload(web))
			f.Start()
			old := web.HostKeys()
			if name != "works" {
				web.Run("hostkey", "rotate", "--revoke-old").Fails(1, "were not rotated", c.want, "ssh.reload")
			} else if printed := logInThroughout(t, signer, web, nil); !strings.Contains(printed, c.want) || reloads(web) != 1 {
				t.Fatalf("after %d reloads: %s", reloads(web), printed)
			}
			requireHostKeys(t, web, old, name != "works")
			f.Converge()
			signer.SSH(web.Name, web).OK()
		})
	}
}

func TestHostKeyRotationWaitsAbortsAndResumes(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, db := f.Node("signer"), f.Node("web-1"), f.Node("db-1")
	web.StartSSHD(keysReadOnce)
	web.Set("ssh.reload", web.SSHDReload())
	f.Start()
	old := web.HostKeys()
	// This node is alive, and cannot install anything.
	db.Stop()
	db.Set("known_hosts.path", filepath.Join(db.ConfigPath, "known_hosts"))
	db.Start()
	web.WaitForState(db, "alive")
	start := func(flags ...string) *rig.Process {
		return rig.Start(t, "hostkey rotate", web.Command(append([]string{"hostkey", "rotate"}, flags...)...))
	}
	crashAt := func(text string) {
		awaitHostKeyRotation(web, text)
		web.Kill()
		signer.SSH(web.Name, web).OK()
		web.Start()
	}

	command := start()
	command.WaitForLog(signer.Name + ": done")
	command.Stop()
	crashAt(db.Name + " State:waiting")
	awaitHostKeyRotation(web, db.Name+" State:waiting Detail:}")
	web.Run("hostkey", "rotate").Fails(1, "already running")
	web.Run("hostkey", "rotate", "--skip", "nobody.fleet.test").Fails(1, `no node is named "nobody.fleet.test"`)
	web.Run("hostkey", "rotate", "--abort").OK()
	requireHostKeys(t, web, old, true)

	start("--skip", db.Name)
	awaitHostKeyRotation(web, "connections in flight")
	web.Run("hostkey", "rotate", "--abort").OK()
	requireHostKeys(t, web, old, true)
	signer.WaitToTrust(web)
	signer.SSH(web.Name, web).OK()

	start("--skip", db.Name, "--revoke-old")
	awaitHostKeyRotation(web, "connections in flight")
	signer.Stop()
	crashAt("connections in flight")
	crashAt("this signer has not answered")
	web.Run("hostkey", "rotate", "--abort").Fails(1, "too late")
	signer.Start()
	awaitHostKeyRotation(web, "the old ones are revoked")
	requireHostKeys(t, web, old, false)
	signer.WaitToTrust(web)
	signer.SSH(web.Name, web).OK()
}

func TestHostKeyRotationLeavesASharedKeyUnrevoked(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	rig.Run(t, rig.Command(t, "cp", "-p", signer.HostKeyPath("ed25519"), signer.HostKeyPath("ed25519")+".pub", web.Path("ssh"))).OK()
	web.StartSSHD()
	web.Set("ssh.reload", web.SSHDReload())
	f.Start()
	old := web.HostKeys()
	web.Run("hostkey", "rotate", "--revoke-old").Fails(1, "is served by "+signer.Name+" too", "--allow-shared")
	requireHostKeys(t, web, old, true)
	if out := web.Run("hostkey", "rotate", "--revoke-old", "--allow-shared").OK(); !strings.Contains(out, signer.Name+" has it too") {
		t.Fatal(out)
	}
	f.Converge()
	if strings.Contains(signer.KnownHosts(), "@revoked") {
		t.Fatal(signer.KnownHosts())
	}
}

func TestHostKeyRotationRefusesWhatWouldEndBadly(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	f.Start()
	old, path := web.HostKeys(), web.HostKeyPath("ed25519")
	web.Run("hostkey", "rotate", "--abort").Fails(1, "no host key rotation is running")
	web.Run("hostkey", "rotate").Fails(1, "cannot find sshd")

	rig.NewKey(t, "ed25519", web.Path("ca"))
	rig.Run(t, rig.Command(t, "ssh-keygen", "-s", web.Path("ca"), "-h", "-I", "web", path+".pub")).OK()
	web.Run("hostkey", "rotate").Fails(1, "host certificate "+path+"-cert.pub")
	rig.Run(t, rig.Command(t, "mv", path+"-cert.pub", web.Path("elsewhere.pub"))).OK()
	web.StartSSHD("-c", web.Path("elsewhere.pub"))
	web.Run("hostkey", "rotate").Fails(1, "host certificate that sshd serves")

	rig.Run(t, rig.Command(t, "ssh-keygen", "-p", "-P", "", "-N", "locked away", "-f", path)).OK()
	web.Run("hostkey", "rotate").Fails(1, "cannot read the private key")

	web.Stop()
	signer.Stop()
	web.Start()
	web.Run("hostkey", "rotate").Fails(1, "cut off")
	requireHostKeys(t, web, old, true)
}
