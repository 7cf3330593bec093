package gossip

import (
	"context"
	"errors"
	"net"
)

// Node replicates one set.
type Node struct{}

// New binds the gossip port.
func New(Config) (*Node, error) { return nil, errors.ErrUnsupported }

// Run replicates until ctx ends.
func (n *Node) Run(ctx context.Context) error { return errors.ErrUnsupported }

// Update changes the set.
func (n *Node) Update(added [][]byte, removed []ID) {}

// SetPeers replaces the remembered peers.
func (n *Node) SetPeers([]Peer) {}

// Serve answers one stream and closes it.
func (n *Node) Serve(conn net.Conn, from PeerID) { _ = conn.Close() }

// Status reports how replication is going.
func (n *Node) Status() Status { return Status{} }
