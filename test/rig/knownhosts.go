package rig

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// KnownHosts returns the text of the node's file, which must exist.
func (n *Node) KnownHosts() string {
	n.t.Helper()
	return ReadFile(n.t, n.KnownHostsPath)
}

// Lists returns nil if the node's file has exactly these keys, in any order,
// for a name or address on [SSHPort]. With no keys, the name must be absent.
func (n *Node) Lists(name string, want ...Key) error {
	data, err := os.ReadFile(n.KnownHostsPath)
	if err != nil {
		return err
	}
	pattern := fmt.Sprintf("[%s]:%d", name, SSHPort)
	var got []Key
	for line := range strings.Lines(string(data)) {
		names, key, _ := strings.Cut(strings.TrimSpace(line), " ")
		if slices.Contains(strings.Split(names, ","), pattern) {
			got = append(got, Key(key))
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("%s has %q for %s, want %q, in:\n%s", n.Name, got, pattern, want, data)
	}
	return nil
}

// WaitToList waits until [Node.Lists] holds.
func (n *Node) WaitToList(name string, keys ...Key) {
	n.t.Helper()
	n.Agent.Await(func() error { return n.Lists(name, keys...) })
}

// WaitToTrust waits until the node's file has each peer's present keys, and no
// others, under that peer's name.
func (n *Node) WaitToTrust(peers ...*Node) {
	n.t.Helper()
	for _, peer := range peers {
		n.WaitToList(peer.Name, peer.HostKeys()...)
	}
}
