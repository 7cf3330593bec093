package rig

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
)

// Every node has an address of its own, so all use the same ports. They lie
// below the ephemeral range, and differ from those of a real agent or sshd.
const (
	SSHPort    = 17922
	GossipPort = 17980
	APIPort    = 17981

	EtcdClientPort = 17979
	EtcdPeerPort   = 17978

	claimPort = 17900
	dnsPort   = 17953
	cfsslPort = 17988
)

// Address returns a loopback address that no other test, in this process or
// another, gets until this one ends. A listener on it is the lock.
func Address(t testing.TB) netip.Addr {
	t.Helper()
	var err error
	for range 100 {
		// Outside 127.0.0.0/12, where the machine's own services live.
		addr := netip.AddrFrom4([4]byte{127, 16 + rand.N[byte](239), rand.N[byte](255), 2 + rand.N[byte](253)})
		var claim net.Listener
		if claim, err = net.Listen("tcp", hostPort(addr, claimPort)); err == nil {
			t.Cleanup(func() { claim.Close() })
			return addr
		}
	}
	t.Fatalf("no free address in 127.0.0.0/8: %v", err)
	return netip.Addr{}
}

func hostPort(addr netip.Addr, port uint16) string {
	return netip.AddrPortFrom(addr, port).String()
}
