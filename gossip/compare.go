package gossip

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// outcome is what one exchange did, seen from the end that called.
type outcome struct {
	theirs         digest // the peer's root beforehand
	kept, declined int
	partial        bool
}

// difference is what two sets lack of each other.
type difference struct {
	wants   []prefix
	gives   [][]byte
	partial bool
}

// compare is the calling end of a two-way sync.
func (n *Node) compare(s *stream) (outcome, error) {
	b := n.newBatch(n.bulkOut)
	defer b.release()
	if !n.isComplete() {
		// First syncs take turns, so that the set is downloaded once.
		if err := b.takeSlot(s.ctx); err != nil {
			return outcome{}, err
		}
		b.room = max(b.room, firstSyncRoom)
	}
	s.begin()
	root, mine := n.snapshot(b.room)
	var theirs state
	if err := s.ask(mine, &theirs); err != nil {
		return outcome{}, err
	}
	var result outcome
	if theirs.Root != root.hash {
		d, err := findDifference(s, root)
		if err != nil {
			return outcome{}, err
		}
		if result, err = n.trade(s, d, theirs.Room, b); err != nil {
			return outcome{}, err
		}
	}
	result.theirs = theirs.Root
	if !result.partial {
		n.finished(s.peer, theirs.Complete)
	}
	return result, nil
}

// fetch asks for some items without comparing.
func (n *Node) fetch(s *stream, ids []ID) (outcome, error) {
	b := n.newBatch(n.bulkOut)
	defer b.release()
	var d difference
	for _, id := range ids {
		d.want(exactly(id))
	}
	s.begin()
	return n.trade(s, &d, 0, b)
}

// snapshot reads completeness first: a root taken earlier may not deserve it.
func (n *Node) snapshot(room int64) (*bucket, *state) {
	complete := n.isComplete()
	root := n.root.Load()
	return root, &state{Root: root.hash, Complete: complete, Room: room}
}

// findDifference descends into the buckets whose hashes differ. It descends only
// where this node has items, so a peer cannot lead it through an endless tree.
func findDifference(s *stream, root *bucket) (*difference, error) {
	d := &difference{}
	for open := []prefix{{}}; len(open) > 0; {
		rand.Shuffle(len(open), func(i, j int) { open[i], open[j] = open[j], open[i] })
		var deeper []prefix
		for prefixes := range slices.Chunk(open, maxPrefixes) {
			var reply buckets
			if err := s.ask(&query{prefixes}, &reply); err != nil {
				return nil, err
			}
			if len(reply.Buckets) != len(prefixes) {
				return nil, fmt.Errorf("%w: %d buckets for %d prefixes", errMalformed, len(reply.Buckets), len(prefixes))
			}
			for i, p := range prefixes {
				switch theirs := reply.Buckets[i]; {
				case len(theirs.Children) == 0:
					d.addLeaf(root.at(p), root, theirs.IDs)
				case p.depth == maxDepth:
					return nil, fmt.Errorf("%w: a bucket is split below a whole ID", errMalformed)
				default:
					deeper = append(deeper, d.addBranch(root.at(p), p, theirs.Children)...)
				}
			}
		}
		open = deeper
	}
	return d, nil
}

func (d *difference) want(p prefix) {
	if len(d.wants) == maxWants {
		d.partial = true
		return
	}
	d.wants = append(d.wants, p)
}

func (d *difference) addLeaf(mine, root *bucket, ids []byte) {
	var theirs []ID
	for raw := range slices.Chunk(ids, len(ID{})) {
		theirs = append(theirs, ID(raw))
		if !root.has(ID(raw)) {
			d.want(exactly(ID(raw)))
		}
	}
	for e := range mine.all() {
		if !slices.Contains(theirs, e.id) {
			d.gives = append(d.gives, e.data)
		}
	}
}

// addBranch returns the children that need a closer look.
func (d *difference) addBranch(mine *bucket, p prefix, hashes []byte) (deeper []prefix) {
	for digit := range fanout {
		switch child := mine.child(p.depth, digit); {
		case child.hash == digest(hashes[digit*len(digest{}):]):
		case child.count == 0:
			d.want(p.child(digit))
		default:
			deeper = append(deeper, p.child(digit))
		}
	}
	return deeper
}

// trade moves the difference both ways, and merges only once all of it is here.
func (n *Node) trade(s *stream, d *difference, theirRoom int64, b *batch) (outcome, error) {
	for prefixes := range slices.Chunk(d.wants, maxPrefixes) {
		s.put(kindWant, encode(&want{prefixes})[1:])
	}
	partial, err := n.sendItems(s, d.gives, theirRoom, d.partial)
	if err != nil {
		return outcome{}, err
	}
	for {
		h, err := s.next()
		if err != nil {
			return outcome{}, err
		}
		if h.kind == kindItem {
			if err := b.read(s, h); err != nil {
				return outcome{}, err
			}
			continue
		}
		var last end
		if err := s.read(h, &last); err != nil {
			return outcome{}, err
		}
		kept, declined := n.merge(s.peer, b.items)
		return outcome{kept: kept, declined: declined, partial: partial || last.Partial}, nil
	}
}
