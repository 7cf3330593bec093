package gossip

import (
	"net"
	"net/netip"
)

// Ping reports whether a holder of the gossip key answers one UDP packet sent to
// address. It waits half a second at most, and is false unless the node runs.
func (n *Node) Ping(address netip.AddrPort) bool {
	if !n.listening.Load() || !dialable(address) || n.ctx.Err() != nil {
		return false
	}
	// With no name in the ping, a peer that memberlist has never met answers too.
	_, err := n.list.Ping("", net.UDPAddrFromAddrPort(address))
	return err == nil
}
