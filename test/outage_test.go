package test

import (
	"os"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestKeySpreadsWithTheSignerDead(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, db := f.Node("signer"), f.Node("web-1"), f.Node("db-1")
	signer.StartSSHD()
	web.StartSSHD()
	f.Start()

	signer.Kill()
	web.ReplaceHostKey()
	f.Converge()
	db.SSH(web.Name, web).OK()

	// A file rendered after the death is noticed still has the signer.
	db.WaitForState(signer, "unreachable")
	web.ReplaceHostKey()
	f.Converge()
	for _, n := range f.Running() {
		n.SSH(signer.Name, signer).OK()
	}
	// The signer's own file is stale, which shows that ssh can tell.
	signer.SSH(web.Name, web).HostKeyRefused()
}

func TestNodeCatchesUpFromAnyPeer(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, db, sleeper := f.Node("signer"), f.Node("web-1"), f.Node("db-1"), f.Node("sleeper")
	f.Start()
	sleeper.WaitForState(db, "alive")

	sleeper.Kill()
	web.ReplaceHostKey()
	late := f.Node("late")
	f.Admit(late)
	f.Converge()

	// The one peer left wrote none of the news.
	signer.Kill()
	web.Kill()
	late.Kill()
	sleeper.ReplaceHostKey()
	sleeper.Start()
	sleeper.WaitToTrust(f.Nodes...)
	db.WaitToTrust(sleeper)
}

func TestRestartFromDiskAlone(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	f.Start()
	for _, n := range f.Nodes {
		web.WaitToList(n.Addr.String(), n.HostKeys()...)
	}
	before := web.KnownHosts()

	signer.Kill()
	web.Stop()
	f.DNS.Stop()
	must(t, os.Remove(web.KnownHostsPath))
	web.Start()
	web.WaitToTrust(signer)
	if after := web.KnownHosts(); after != before {
		t.Errorf("with no peer and no DNS the file is\n%s\nwant\n%s", after, before)
	}

	// The two find each other again, and a key change does not wait for DNS.
	web.ReplaceHostKey()
	signer.Start()
	f.Converge()
}

func TestNothingIsWrittenBeforeTheFleetIsKnown(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, db := f.Node("signer"), f.Node("db-1")
	f.Start()
	web := f.Node("web-1")
	web.Join(signer.Token(web.Name)).OK()
	signer.Stop()
	db.Stop()

	// Whether or not joining brought the fleet's state, a partial file is wrong.
	web.Start()
	web.Stop()
	if _, err := os.Stat(web.KnownHostsPath); err == nil {
		must(t, web.Lists(db.Name, db.HostKeys()...))
	}

	web.Start()
	signer.Start()
	web.WaitToTrust(f.Nodes...)
	if status := web.Status(); !status.Synced {
		t.Errorf("status = %+v, want it synced", status)
	}
}
