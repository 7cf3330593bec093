package trust

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/slice"
	"github.com/trustctl/trustctl/internal/ssh/sshkey"
)

// MaxCertifiedSets bounds how often a node's keys or names change within a certificate's lifetime.
const MaxCertifiedSets = 64

// Certified lists the unexpired SSH host certificates that a signer gave a node. It is
// about the whole fleet, so that it outlives the node's removal as they do.
type Certified struct {
	Node Key            `cbor:"1,keyasint"`
	Sets []CertifiedSet `cbor:"2,keyasint,omitempty"`
}

// A CertifiedSet is keys that were certified together.
type CertifiedSet struct {
	// Keys are in wire format.
	Keys       [][]byte        `cbor:"1,keyasint"`
	Principals []hostname.Name `cbor:"2,keyasint"`
	// NotAfter is in Unix seconds.
	NotAfter int64 `cbor:"3,keyasint"`
	// CA is a fingerprint.
	CA string `cbor:"4,keyasint,omitempty"`

	keys []sshkey.Key
}

func (*Certified) kind() Kind      { return KindCertified }
func (c *Certified) topic() string { return fmt.Sprintf("%x", c.Node[:]) }

func (c *Certified) check() error {
	if len(c.Sets) > MaxCertifiedSets {
		return fmt.Errorf("a node has at most %d sets of unexpired SSH certificates", MaxCertifiedSets)
	}
	for i := range c.Sets {
		set := &c.Sets[i]
		if len(set.Principals) == 0 || len(set.Principals) > maxPrincipals {
			return fmt.Errorf("an SSH certificate has 1 to %d principals", maxPrincipals)
		}
		for _, name := range set.Principals {
			if !name.Valid() && !name.IsAddress() {
				return fmt.Errorf("%.80q is %w", name, hostname.ErrInvalid)
			}
		}
		set.keys = nil
		for _, wire := range set.Keys {
			key, err := sshkey.FromWire(wire)
			if err != nil {
				return err
			}
			set.keys = append(set.keys, key)
		}
	}
	return nil
}

// CertifiedSlot returns where a signer lists what it certified for a node.
func CertifiedSlot(signer, node Key) Slot {
	return Slot{KindCertified, Subject{Topic: (&Certified{Node: node}).topic()}, signer}
}

// AcceptedUntil returns when even a late clock refuses the certificates.
func (s CertifiedSet) AcceptedUntil() time.Time { return time.Unix(s.NotAfter, 0).Add(clockMargin) }

// Unexpired returns the sets that a client may still accept.
func (c *Certified) Unexpired(now time.Time) []CertifiedSet {
	return slices.DeleteFunc(slices.Clone(c.Sets), func(set CertifiedSet) bool { return now.After(set.AcceptedUntil()) })
}

// Covers reports whether listing s makes it needless to list other.
func (s CertifiedSet) Covers(other CertifiedSet) bool {
	lacksKey := func(key []byte) bool {
		return !slices.ContainsFunc(s.Keys, func(own []byte) bool { return bytes.Equal(own, key) })
	}
	lacksName := func(name hostname.Name) bool { return !slices.Contains(s.Principals, name) }
	return s.NotAfter >= other.NotAfter && !slices.ContainsFunc(other.Keys, lacksKey) && !slices.ContainsFunc(other.Principals, lacksName)
}

// CertifiedBy returns one signer's lists.
func (v *View) CertifiedBy(signer Key) (lists []*Certified) {
	for _, s := range v.certified {
		if s.slot.Author == signer {
			lists = append(lists, s.body.(*Certified))
		}
	}
	return lists
}

// A CertifiedKey is a host key with a certificate that its issuer still lists.
type CertifiedKey struct {
	Node       Key
	Key        sshkey.Key
	Principals []hostname.Name
	NotAfter   time.Time
	CA         string
}

// CertifiedKeys returns what all signers list for members and former ones. A key comes
// once for each list of principals that it was given.
func (v *View) CertifiedKeys() (keys []CertifiedKey) {
	for _, s := range v.certified {
		keys = s.body.(*Certified).appendKeys(keys)
	}
	return keys
}

// CertifiedKeysOf is CertifiedKeys for one node.
func (v *View) CertifiedKeysOf(node Key) (keys []CertifiedKey) {
	for _, s := range v.certified {
		if list := s.body.(*Certified); list.Node == node {
			keys = list.appendKeys(keys)
		}
	}
	return keys
}

func (c *Certified) appendKeys(keys []CertifiedKey) []CertifiedKey {
	for _, set := range c.Sets {
		for _, key := range set.keys {
			keys = append(keys, CertifiedKey{c.Node, key, set.Principals, time.Unix(set.NotAfter, 0).UTC(), set.CA})
		}
	}
	return keys
}

// isInUse reports whether a certified key still has plain lines from the node that it was
// certified for. A node can be out with no removal, as when its signer's word was voided.
func (v *View) isInUse(c CertifiedKey) bool {
	node := v.NodeByKey(c.Node)
	return node != nil && !v.IsDisplaced(node) && node.Record.lists(c.Key)
}

// heirsOf returns the members that have each of these keys now, as a machine does that joins
// again. Anyone can list a key, so that takes a proof.
func (v *View) heirsOf(keys []CertifiedKey) map[sshkey.Key][]*Node {
	heirs := map[sshkey.Key][]*Node{}
	if len(keys) == 0 {
		return heirs
	}
	for _, c := range keys {
		heirs[c.Key] = nil
	}
	for _, node := range v.Nodes {
		for _, listed := range node.Record.HostKeys {
			if known, wanted := heirs[listed.Key]; wanted && v.Fleet.ID().Proved(node.Key, listed) {
				heirs[listed.Key] = append(known, node)
			}
		}
	}
	return heirs
}

// WithdrawnKeys returns the certified keys that no member has any more, as after a removal
// or a change of keys. Their plain lines are gone, and only a marker stops their certificates.
func (v *View) WithdrawnKeys() []CertifiedKey {
	keys := slices.DeleteFunc(v.CertifiedKeys(), func(c CertifiedKey) bool { return v.IsKeyRevoked(c.Key) || v.isInUse(c) })
	heirs := v.heirsOf(keys)
	return slices.DeleteFunc(keys, func(c CertifiedKey) bool { return len(heirs[c.Key]) > 0 })
}

// PassingKeys returns the certified keys whose certificates clients accept. One that has gone
// to other members comes as the first one's, with the principals that none of them has.
func (v *View) PassingKeys(now time.Time) (passing []CertifiedKey) {
	var trusted []string
	for _, ca := range v.SSHAuthorities() {
		trusted = append(trusted, ca.Key.Fingerprint())
	}
	var left []CertifiedKey
	for _, c := range v.CertifiedKeys() {
		switch {
		case !now.Before(c.NotAfter) || v.IsKeyRevoked(c.Key) || !slices.Contains(trusted, c.CA):
		case v.isInUse(c):
			passing = append(passing, c)
		default:
			left = append(left, c)
		}
	}
	heirs, names := v.heirsOf(left), map[sshkey.Key][]hostname.Name{}
	for key, nodes := range heirs {
		for _, node := range nodes {
			names[key] = append(names[key], v.SSHNames(node.Key)...)
		}
	}
	for _, c := range left {
		if nodes := heirs[c.Key]; len(nodes) > 0 {
			c.Node = nodes[0].Key
			c.Principals = slice.Without(c.Principals, names[c.Key])
			passing = append(passing, c)
		}
	}
	return passing
}

// LostPrincipals returns, by member, the names that are not its own and that it can still show
// a certificate for. known_hosts can refuse only a whole key, and the member still uses that.
func (v *View) LostPrincipals(now time.Time) map[Key][]hostname.Name {
	lost := map[Key][]hostname.Name{}
	for _, c := range v.PassingKeys(now) {
		names := v.SSHNames(c.Node)
		for _, name := range c.Principals {
			if !slices.Contains(names, name) && !slices.Contains(lost[c.Node], name) {
				lost[c.Node] = append(lost[c.Node], name)
			}
		}
	}
	return lost
}

// IsGiven reports whether any member or outside host has a name or address.
func (v *View) IsGiven(name hostname.Name) bool {
	address, _ := netip.ParseAddr(string(name)) // No node holds the zero address.
	return v.NodeByName(name) != nil || v.NodeByAddress(address) != nil || len(v.sharers[name]) > 0 || len(v.outside[name]) > 0
}

// HasProved reports whether a node's record shows that it holds the private half of key.
func (v *View) HasProved(node *Node, key sshkey.Key) bool {
	return slices.ContainsFunc(node.Record.HostKeys, func(k HostKey) bool { return k.Key == key && v.Fleet.ID().Proved(node.Key, k) })
}

func (r *Record) lists(key sshkey.Key) bool {
	return slices.ContainsFunc(r.HostKeys, func(k HostKey) bool { return k.Key == key })
}
