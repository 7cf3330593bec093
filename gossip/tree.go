package gossip

import (
	"bytes"
	"crypto/sha256"
	"iter"
	"slices"
	"sort"
)

// digest is the hash of a bucket; an empty bucket's is all zeros.
type digest [sha256.Size]byte

type entry struct {
	id   ID
	data []byte
}

// A bucket holds the items whose IDs share a prefix. Its shape and hash depend
// only on those IDs. It never changes once built, so a root is a free snapshot:
// an exchange cannot miss both an item and the one that replaces it.
type bucket struct {
	hash     digest
	count    int
	size     int64
	entries  []entry // in order, if there are at most leafSize
	children *[fanout]*bucket
}

var emptyBucket = &bucket{}

func compareIDs(a, b ID) int { return bytes.Compare(a[:], b[:]) }

func (id ID) digit(depth int) int { return int(id[depth/2]>>(4-depth%2*4)) & 0xf }

// withDigit returns the run of sorted entries that have this digit at depth.
func withDigit(entries []entry, depth, digit int) []entry {
	from := sort.Search(len(entries), func(i int) bool { return entries[i].id.digit(depth) >= digit })
	to := sort.Search(len(entries), func(i int) bool { return entries[i].id.digit(depth) > digit })
	return entries[from:to]
}

func sortEntries(entries []entry) []entry {
	slices.SortFunc(entries, func(a, b entry) int { return compareIDs(a.id, b.id) })
	return slices.CompactFunc(entries, func(a, b entry) bool { return a.id == b.id })
}

func holds(sorted []entry, id ID) (int, bool) {
	return slices.BinarySearchFunc(sorted, id, func(e entry, id ID) int { return compareIDs(e.id, id) })
}

func newLeaf(entries []entry) *bucket {
	if len(entries) == 0 {
		return emptyBucket
	}
	b := &bucket{count: len(entries), entries: slices.Clone(entries)}
	text := make([]byte, 1, 1+leafSize*sha256.Size)
	for _, e := range entries {
		text = append(text, e.id[:]...)
		b.size += int64(len(e.data))
	}
	b.hash = sha256.Sum256(text)
	return b
}

func newBranch(children *[fanout]*bucket) *bucket {
	b := &bucket{children: children}
	text := append(make([]byte, 0, 1+fanout*sha256.Size), 1)
	for _, child := range children {
		text = append(text, child.hash[:]...)
		b.count += child.count
		b.size += child.size
	}
	if b.count <= leafSize {
		return newLeaf(slices.Collect(b.all()))
	}
	b.hash = sha256.Sum256(text)
	return b
}

// with returns the bucket after a change. Both lists are sorted; removal wins.
func (b *bucket) with(depth int, added, removed []entry) *bucket {
	if len(added) == 0 && len(removed) == 0 {
		return b
	}
	if b.children == nil && (b.count+len(added) <= leafSize || depth == maxDepth) {
		return newLeaf(slices.DeleteFunc(sortEntries(slices.Concat(b.entries, added)), func(e entry) bool {
			_, gone := holds(removed, e.id)
			return gone
		}))
	}
	children := new([fanout]*bucket)
	for digit := range children {
		children[digit] = b.child(depth, digit).
			with(depth+1, withDigit(added, depth, digit), withDigit(removed, depth, digit))
	}
	return newBranch(children)
}

// child also works on a leaf, since a peer may have split what this node has not.
func (b *bucket) child(depth, digit int) *bucket {
	if b.children != nil {
		return b.children[digit]
	}
	return newLeaf(withDigit(b.entries, depth, digit))
}

// at returns the part of a root that is under p.
func (b *bucket) at(p prefix) *bucket {
	depth := 0
	for ; depth < p.depth && b.children != nil; depth++ {
		b = b.children[p.id.digit(depth)]
	}
	if depth == p.depth {
		return b
	}
	entries := b.entries
	for ; depth < p.depth; depth++ {
		entries = withDigit(entries, depth, p.id.digit(depth))
	}
	return newLeaf(entries)
}

// has reports whether a root holds the item.
func (b *bucket) has(id ID) bool {
	for depth := 0; b.children != nil; depth++ {
		b = b.children[id.digit(depth)]
	}
	_, found := holds(b.entries, id)
	return found
}

func (b *bucket) all() iter.Seq[entry] {
	return func(yield func(entry) bool) { b.walk(yield) }
}

func (b *bucket) walk(yield func(entry) bool) bool {
	for _, e := range b.entries {
		if !yield(e) {
			return false
		}
	}
	if b.children != nil {
		for _, child := range b.children {
			if !child.walk(yield) {
				return false
			}
		}
	}
	return true
}

// shortRoot is enough of a root's hash to notice a difference.
type shortRoot [shortRootSize]byte

func (d digest) short() shortRoot { return shortRoot(d[:shortRootSize]) }
