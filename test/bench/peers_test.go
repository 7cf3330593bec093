package bench

import (
	"bufio"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/trustctl/trustctl/test/rig"
)

// peerFleet is a baseline fleet of test/tools/peer processes.
type peerFleet struct {
	inputs   []io.Writer
	received *os.File // shared by all, which each write a line for each event
	lines    *bufio.Reader
}

func startPeers(b *testing.B, size int, flags ...string) *peerFleet {
	received, report, err := os.Pipe()
	noError(b, err)
	defer report.Close()
	b.Cleanup(func() { received.Close() })
	fleet := &peerFleet{received: received, lines: bufio.NewReader(received)}

	key := make([]byte, 32)
	rand.Read(key)
	var seed string
	var processes []*rig.Process
	for i := range size {
		name, bind := fmt.Sprintf("node-%d", i), netip.AddrPortFrom(rig.Address(b), rig.GossipPort).String()
		if i == 0 {
			seed = bind
		}
		cmd := rig.Command(b, "gossip-peer", "-name", name, "-bind", bind, "-seed", seed, "-size", strconv.Itoa(size))
		cmd.Args = append(cmd.Args, flags...)
		cmd.Env = append(cmd.Env, "PEER_KEY="+hex.EncodeToString(key))
		cmd.ExtraFiles = []*os.File{report}
		input, err := cmd.StdinPipe()
		noError(b, err)
		fleet.inputs = append(fleet.inputs, input)
		processes = append(processes, rig.Start(b, "the peer "+name, cmd))
		// Joins all at once can swamp a small machine into suspecting everyone.
		processes[i].WaitForLog("joined\n")
	}
	for _, p := range processes {
		p.WaitForLog("ready\n")
	}
	return fleet
}

// sendEvent times a Serf user event, as long as an Ed25519 key's line, from one
// member to all.
func (f *peerFleet) sendEvent(b *testing.B, trial int) (took time.Duration, missed int) {
	event := fmt.Sprintf("%-80s\n", rand.Text())
	start := time.Now()
	noError(b, f.received.SetReadDeadline(start.Add(missAfter)))
	_, err := io.WriteString(f.inputs[(trial+1)%len(f.inputs)], event)
	noError(b, err)
	for awaited := len(f.inputs); awaited > 0; {
		line, err := f.lines.ReadString('\n')
		if os.IsTimeout(err) {
			return missAfter, awaited
		}
		noError(b, err)
		if line == event {
			awaited--
		}
	}
	return time.Since(start), 0
}
