package test

import (
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/trustctl/trustctl/test/rig"
)

func TestStatusAndSIGTERM(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	f.Start()
	fleet := signer.Status().Fleet
	for _, n := range f.Nodes {
		want := rig.Status{Node: n.Name, Fleet: fleet, Signer: n == signer, Synced: true}
		if got := n.Status(); got != want || fleet == "" {
			t.Errorf("status = %+v, want %+v with a fleet ID", got, want)
		}
	}

	signer.WaitForState(web, "alive")
	web.Stop()
	web.Run("status").Fails(1, "not running")
	must(t, web.Lists(signer.Name, signer.HostKeys()...))

	// Leaving is not retiring.
	signer.WaitForState(web, "unreachable")
	signer.ReplaceHostKey()
	f.Converge()
	must(t, signer.Lists(web.Name, web.HostKeys()...))
}

func TestSecondAgentOnOneDataDirIsRefused(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer := f.Node("signer")
	f.Start()

	// On another address, so that it is not a busy port that stops it.
	twin := f.Node("signer")
	twin.Set("data_dir", signer.DataDir)
	twin.Run("agent").Fails(1, signer.DataDir)

	signer.Run("status").OK()
	signer.ReplaceHostKey()
	f.Converge()
}

func TestSIGHUPReloads(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Node("signer")
	f.Start()

	n.Set("known_hosts.hostnames", true)
	n.Reload()
	n.WaitToList("signer", n.HostKeys()...)

	// A bad config is reported, and the last good one stays in force.
	rig.WriteFile(t, n.ConfigPath, rig.ReadFile(t, n.ConfigPath)+"knwon_hosts: {}\n")
	n.Reload()
	n.Agent.WaitForLog("knwon_hosts")
	n.WaitToList("signer", n.ReplaceHostKey())

	n.Set("known_hosts.hostnames", false)
	n.Reload()
	n.WaitToList("signer")
}

func TestUnreadableHostKeyKeepsTheLastRecord(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	f.Start()
	keys, path := web.HostKeys(), web.HostKeyPath("ed25519")

	must(t, os.Remove(path+".pub"))
	rig.WriteFile(t, path, "not a key\n")
	web.Agent.WaitForLog(path)
	signer.ReplaceHostKey()
	for _, n := range f.Nodes {
		n.WaitToTrust(signer)
		must(t, n.Lists(web.Name, keys...))
	}

	web.ReplaceHostKey()
	f.Converge()
}

func TestJunkOnBothPortsIsSurvived(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	f.Start()

	junk := [][]byte{{}, []byte("GET / HTTP/1.1\r\n\r\n"), []byte("\x16\x03\x01\xff\xff"), []byte(strings.Repeat("\xff", 9000))}
	random := rand.NewChaCha8([32]byte{})
	// The first byte selects the kind of message in memberlist and in TLS.
	for first := range 256 {
		packet := make([]byte, 1+5*first)
		_, _ = random.Read(packet)
		packet[0] = byte(first)
		junk = append(junk, packet)
	}
	for _, port := range []struct{ network, addr string }{
		{"udp", signer.HostPort(rig.GossipPort)},
		{"tcp", signer.HostPort(rig.GossipPort)},
		{"tcp", signer.HostPort(rig.APIPort)},
	} {
		for _, packet := range junk {
			conn, err := net.DialTimeout(port.network, port.addr, rig.Patience)
			must(t, err)
			must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
			_, _ = conn.Write(packet) // the agent may hang up first
			conn.Close()
		}
		// A caller that says nothing must not hold up the others.
		silent, err := net.Dial(port.network, port.addr)
		must(t, err)
		defer silent.Close()
	}

	web.ReplaceHostKey()
	f.Admit(f.Node("db-1"))
	f.Converge()
	signer.Stop()
}
