//go:build interop && linux

package test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/test/rig"
)

// inOwnMounts reports whether the test has a mount namespace to itself. If not,
// it has run the test again in one, and the caller should return.
func inOwnMounts(t *testing.T) bool {
	const marker = "TRUSTCTL_TEST_OWN_MOUNTS"
	if os.Getenv(marker) != "" {
		return true
	}
	cmd := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--mount", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name())) {
		t.Fatalf("in a mount namespace: %v\n%s", err, out)
	}
	return false
}

func smallDisk(t *testing.T) string {
	dir := rig.Dir(t)
	must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=2m,mode=0755"))
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

func fillDisk(t *testing.T, dir string) (free func()) {
	filler := filepath.Join(dir, "filler")
	if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling %s: %v", dir, err)
	}
	return func() { must(t, os.Remove(filler)) }
}

const full = "no space left on device"

// onSmallDisk moves the data_dir of a node that has yet to join.
func onSmallDisk(t *testing.T, n *rig.Node) {
	n.DataDir = smallDisk(t)
	n.Set("data_dir", n.DataDir)
}

// fillStore fills a node's disk, and then the free pages that its store would reuse.
func fillStore(t *testing.T, n, signer *rig.Node) (free func()) {
	free = fillDisk(t, n.DataDir)
	rig.Eventually(t, func() error {
		signer.Run("ca", "add", "etcd", rig.NewCA(t, "ballast").CertPath)
		if status := n.Run("status", "--json"); !bytes.Contains([]byte(status.Stdout), []byte(full)) {
			return fmt.Errorf("the store still has room: %v", status)
		}
		return nil
	})
	return free
}

func TestFaultFullAndReadOnlyDisks(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web")
	onSmallDisk(t, web)
	target := smallDisk(t)
	web.KnownHostsPath = filepath.Join(target, "known_hosts")
	web.Set("known_hosts.path", web.KnownHostsPath)
	f.Start()
	awaitSameFiles(t, f.Nodes)
	stopWatching := watchFiles(t, f.Nodes...)

	targetFails := func(cause string, mend func()) {
		before := web.KnownHosts()
		signer.ReplaceHostKey()
		awaitProblem(web, cause, true)
		if after := web.KnownHosts(); after != before {
			t.Fatalf("with %s the file became\n%s", cause, after)
		}
		mend()
		f.Converge()
		awaitProblem(web, cause, false)
	}
	targetFails(full, fillDisk(t, target))
	remount := func(flags uintptr) {
		rig.Eventually(t, func() error { return syscall.Mount("", target, "", syscall.MS_REMOUNT|syscall.MS_BIND|flags, "") })
	}
	remount(syscall.MS_RDONLY)
	targetFails("read-only file system", func() { remount(0) })

	free := fillStore(t, web, signer)
	signer.ReplaceHostKey()
	web.ReplaceHostKey()
	f.Converge()
	free()
	awaitProblem(web, full, false)
	web.Kill()
	if got, want := web.Run("render", "ca-bundle", "etcd").OK(), signer.Run("render", "ca-bundle", "etcd").OK(); got != want {
		t.Errorf("the store did not catch up: it gives\n%s\nwant\n%s", got, want)
	}
	web.Start()
	stopWatching()
	checkPromises(t, f)
}

func TestAChangeThatIsNotSavedKeepsItsWarnings(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web")
	onSmallDisk(t, signer)
	f.Start()
	defer fillStore(t, signer, signer)()
	set := signer.Run("node", "set", web.Name, "--label", "role=web", "--remove-label", "absent")
	revoke := signer.Run("node", "revoke", web.Name, "--yes")
	for want, got := range map[string]rig.Result{`had no label "absent"`: set, "revoked node " + web.Name: revoke, "Revocation cannot reach": revoke, "SSHFP": revoke} {
		if got.Status == 0 || !strings.Contains(got.Stderr, "the change is made") || !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("want the failure and %q, got %v", want, got)
		}
	}
}

// flipNewestMeta spoils the meta page of a store's last transaction.
func flipNewestMeta(t *testing.T, n *rig.Node) {
	const transaction, checksum = 64, 72
	path := datadir.Dir(n.DataDir).Store()
	file, page := sure(os.ReadFile(path)), 0
	if second := os.Getpagesize(); binary.NativeEndian.Uint64(file[second+transaction:]) > binary.NativeEndian.Uint64(file[transaction:]) {
		page = second
	}
	file[page+checksum] ^= 1
	must(t, os.WriteFile(path, file, 0o600))
}

func TestFaultFileAheadOfItsStore(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := rig.NewFleet(t)
	signer, web, stale := f.Node("signer"), f.Node("web"), f.Node("stale")
	onSmallDisk(t, web)
	web.Set("krl.path", web.Path("krl"))
	f.Start()

	// lose runs with both stopped, and leaves web's store without the revocation.
	restartsAlone := func(name, problem string, lose func()) {
		t.Log(name)
		gone := name + "." + rig.Domain
		joined, key := joinBeside(t, web, gone, signer.Token(gone))
		joined.OK()
		web.WaitToList(gone, key)
		stale.WaitToList(gone, key)
		stale.Stop()
		restore, free := imageOf(t, web), func() {}
		if name == "full" {
			free = fillStore(t, web, signer)
		}
		signer.Run("node", "revoke", gone).OK()
		rig.Eventually(t, func() error { return hasRevoked(web.KnownHosts(), key) })
		rig.Eventually(t, func() error { return signer.Run("render", "krl", "--check", "--output", web.Path("krl")).Err() })
		signer.Stop()
		web.Kill()
		if free(); lose == nil {
			restore(web)
		} else {
			lose()
		}
		web.Run("render").Fails(1)
		stopWatching, krl := watchFiles(t, web), rig.ReadFile(t, web.Path("krl"))
		web.Start()
		awaitProblem(web, problem, true)
		web.Run("render").Fails(1)

		// A peer that missed the revocation is no reason to write either.
		stale.ReplaceHostKey()
		stale.Start()
		awaitProblem(web, "first sync", false)
		web.WaitForState(stale, "alive")
		awaitProblem(web, behind, true)
		if rig.ReadFile(t, web.Path("krl")) != krl {
			t.Error("the KRL went back")
		}
		signer.Start()
		f.Converge()
		awaitProblem(web, behind, false)
		stopWatching()
	}
	restartsAlone("rolled-back", behind, nil)
	restartsAlone("flipped", "first sync", func() { flipNewestMeta(t, web) })
	// An editor has replaced the file, and so the level that it carried is gone.
	restartsAlone("full", behind, func() {
		for _, path := range []string{web.KnownHostsPath, web.Path("krl")} {
			rig.WriteFile(t, path+".new", rig.ReadFile(t, path))
			must(t, os.Rename(path+".new", path))
		}
	})
	checkPromises(t, f)
}

func TestAWaitingAgentOutlastsItsSignersFullDisk(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	f := rig.NewFleet(t)
	signer := f.Node("signer")
	onSmallDisk(t, signer)
	f.Start()
	web := f.Node("web")
	rig.WriteFile(t, web.Path("token"), signer.Token(web.Name))
	free := fillDisk(t, signer.DataDir)
	rig.Eventually(t, func() error {
		if result := signer.Run("token", "create", "--name", "ballast"); result.Status == 0 {
			return errors.New("the store still has room")
		}
		return nil
	})
	web.Launch("--wait", "--token-file", web.Path("token"))
	web.Agent.WaitForLog(full)
	free()
	f.Converge()
}
