//go:build interop

package test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trustctl/trustctl/test/rig"
)

// Memberlist gossips to a dead member for 30 s, and forgets it when its round
// of probes, one member a second, next ends.
const memberlistMemory = 35 * time.Second

// waitForStates waits until each observer sees each peer, other than itself, in a state.
func waitForStates(observers, peers []*rig.Node, state string) {
	for _, observer := range observers {
		for _, peer := range peers {
			if peer != observer {
				observer.WaitForState(peer, state)
			}
		}
	}
}

func waitForGrants(f *rig.Fleet) {
	for _, n := range f.Running() {
		for _, peer := range f.Running() {
			n.WaitToList(peer.Addr.String(), peer.HostKeys()...)
		}
	}
}

// A splitFleet has two sides, each led by a signer, and for each side a stopped
// node that it will remove.
type splitFleet struct {
	*rig.Fleet
	sides   [2][]*rig.Node
	retired [2]*rig.Node
}

func startSplitFleet(t *testing.T, perSide int) *splitFleet {
	f, lan := &splitFleet{Fleet: rig.NewFleet(t)}, rig.NewLAN(t)
	for i, side := range []string{"east", "west"} {
		for j := range perSide {
			f.sides[i] = append(f.sides[i], lan.Node(f.Fleet, fmt.Sprint(side, "-", j)))
		}
		f.retired[i] = lan.Node(f.Fleet, side+"-retired")
	}
	f.Start()
	waitForGrants(f.Fleet)
	f.sides[0][0].Run("signer", "add", f.sides[1][0].Name).OK()
	for _, n := range f.Nodes {
		waitForSigners(n, f.sides[0][0], f.sides[1][0])
	}
	for _, n := range f.retired {
		n.Stop()
	}
	return f
}

// partition cuts the sides apart, and has each replace its keys and remove a node.
func (f *splitFleet) partition() {
	lastKeys := map[*rig.Node][]rig.Key{}
	for _, n := range f.Nodes {
		lastKeys[n] = n.HostKeys()
	}
	for i, side := range f.sides {
		for _, n := range side {
			n.Host.Drop(rig.From(f.sides[1-i]...))
		}
	}
	for i, side := range f.sides {
		for _, n := range side {
			n.ReplaceHostKey()
		}
		side[0].Run("node", "remove", f.retired[i].Name).OK()
	}
	for i, side := range f.sides {
		for _, n := range side {
			n.WaitToTrust(side...)
			n.WaitToList(f.retired[i].Name)
		}
	}
	for i, side := range f.sides {
		waitForStates(side, f.sides[1-i], "unreachable")
		// Nothing has crossed, and nobody has lost a line by being cut off.
		for _, n := range side {
			for _, far := range append(slices.Clone(f.sides[1-i]), f.retired[1-i]) {
				n.WaitToList(far.Name, lastKeys[far]...)
			}
		}
	}
}

func (f *splitFleet) waitForMerge() {
	f.Converge()
	for _, n := range f.Running() {
		for _, retired := range f.retired {
			n.WaitToList(retired.Name)
			n.WaitToList(retired.Addr.String())
		}
	}
}

func TestLANHasNoWayOut(t *testing.T) {
	t.Parallel()
	host := rig.NewLAN(t).Host()
	host.Drop(rig.AllUDP)
	if routes := host.Run("ip", "route").OK(); strings.Count(routes, "\n") != 1 || !strings.HasPrefix(routes, "192.0.2.0/24 dev eth0") {
		t.Errorf("the host has the routes\n%s", routes)
	}
	for _, namespace := range []string{"/proc/self/ns/net", "/proc/self/ns/mnt"} {
		if strings.TrimSpace(host.Run("readlink", namespace).OK()) == sure(os.Readlink(namespace)) {
			t.Errorf("the host shares %s with the test", namespace)
		}
	}
}

func TestFaultPartition(t *testing.T) {
	t.Parallel()
	perSide, apart := 2, memberlistMemory
	if rig.Soak() {
		perSide, apart = 4, 2*time.Minute
	}
	f := startSplitFleet(t, perSide)
	f.partition()
	time.Sleep(apart) // The time is the fault.
	timeMerge(t, "merging files and members", func() {
		for _, n := range f.Running() {
			n.Host.Drop()
		}
		f.waitForMerge()
		waitForStates(f.Running(), f.Running(), "alive")
	})
	checkPromises(t, f.Fleet, f.retired[:]...)
}

func TestFaultPacketLoss(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 30))
	mergeDespite(t, random, func() rig.Drop { return rig.Loss(random, 30) })
}

func TestFaultUDPBlocked(t *testing.T) {
	t.Parallel()
	mergeDespite(t, rand.New(rand.NewPCG(1, 17)), func() rig.Drop { return rig.AllUDP })
}

// mergeDespite ends a partition with a network that is still bad, over which the
// sides must merge and further changes spread.
func mergeDespite(t *testing.T, random *rand.Rand, fault func() rig.Drop) {
	perSide, changes := 2, 1
	if rig.Soak() {
		perSide, changes = 4, 20
	}
	f := startSplitFleet(t, perSide)
	f.partition()
	if rig.Soak() {
		time.Sleep(memberlistMemory)
	}
	nodes := f.Running()
	timeMerge(t, "merging files", func() {
		for _, n := range nodes {
			n.Host.Drop(fault())
		}
		f.waitForMerge()
	})
	for range changes {
		nodes[random.IntN(len(nodes))].ReplaceHostKey()
		timeMerge(t, "a further change", f.Converge)
	}
	for _, n := range nodes {
		n.Agent.Await(func() error {
			if n.Host.Dropped() == 0 {
				return fmt.Errorf("%s has lost no packet", n.Name)
			}
			return nil
		})
		n.Host.Drop()
	}
	checkPromises(t, f.Fleet, f.retired[:]...)
}

func TestFaultNewAddress(t *testing.T) {
	t.Parallel()
	f, lan := rig.NewFleet(t), rig.NewLAN(t)
	signer, web, db := lan.Node(f, "signer"), lan.Node(f, "web"), lan.Node(f, "db")
	f.Start()
	waitForGrants(f)

	move := func(n *rig.Node, restart bool) {
		old := n.Addr
		if restart {
			n.Kill()
		}
		lan.Move(n)
		if restart {
			n.Start()
		}
		timeMerge(t, fmt.Sprintf("following %s (restarted: %t)", n.Name, restart), func() { waitForMove(f, n, old) })
	}
	move(web, false)
	move(db, true)
	if rig.Soak() {
		// The signer is the one address that the others were given.
		move(signer, false)
		move(signer, true)
		random := rand.New(rand.NewPCG(1, 2))
		for range 10 {
			move(f.Nodes[random.IntN(len(f.Nodes))], random.IntN(2) == 0)
		}
	}
	checkPromises(t, f)
}

// waitForMove waits until the grant has moved and changes flow both ways. The
// LAN's DNS knows no names, so only a grant puts an address on a line.
func waitForMove(f *rig.Fleet, moved *rig.Node, old netip.Addr) {
	for _, n := range f.Nodes {
		n.WaitToList(moved.Addr.String(), moved.HostKeys()...)
		n.WaitToList(old.String())
	}
	waitForStates(f.Nodes, f.Nodes, "alive")
	for _, n := range f.Nodes {
		n.ReplaceHostKey()
	}
	f.Converge()
}
