package test

import (
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestNodeSet(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, db := f.Node("signer"), f.Node("web-1"), f.Node("db-1")
	web.StartSSHD()
	f.Start()
	const name, address = "shop.fleet.test", "192.0.2.7"

	signer.Run("node", "set", web.Name, "--label", "role=web", "--label", "rack=3", "--add-name", name, "--add-address", address).OK()
	for _, granted := range []string{name, address} {
		db.WaitToList(granted, web.HostKeys()...)
		db.SSH(granted, web).OK()
	}

	signer.Run("node", "set", db.Name, "--add-name", name).Fails(1, name)
	db.Run("node", "set", db.Name, "--label", "role=admin").Fails(1, "signer")

	signer.Run("node", "set", web.Name, "--remove-label", "rack", "--remove-name", name, "--remove-address", address).OK()
	db.WaitToList(name)
	db.WaitToList(address)
	members := db.Members()
	if got := members[web.Name].Labels; len(got) != 1 || got["role"] != "web" {
		t.Errorf("%s has labels %v, want only role=web", web.Name, got)
	}
	if got := members[db.Name].Labels; len(got) != 0 {
		t.Errorf("%s gave itself labels %v", db.Name, got)
	}
}

func TestNodeRemove(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, db, stale := f.Node("signer"), f.Node("web-1"), f.Node("db-1"), f.Node("stale")
	web.StartSSHD()
	f.Start()
	stale.Stop()

	signer.Run("node", "remove", signer.Name).Fails(1, "signer")
	signer.Run("node", "remove", web.Name).OK()
	db.WaitToList(web.Name)
	db.SSH(web.Name, web).HostKeyRefused()

	// Neither the removed node, still running, nor one with old data undoes it.
	web.ReplaceHostKey()
	stale.ReplaceHostKey()
	stale.Start()
	stale.WaitToList(web.Name)
	for _, n := range []*rig.Node{signer, db, stale} {
		n.WaitToTrust(stale)
		wantMembers(t, n, signer, db, stale)
		if text := n.KnownHosts(); strings.Contains(text, web.Name) || strings.Contains(text, "["+web.Addr.String()+"]") {
			t.Errorf("%s still lists %s:\n%s", n.Name, web.Name, text)
		}
	}
}
