package trust

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"

	"github.com/trustctl/trustctl/internal/codec"
)

const (
	levelPurpose = "trustctl level v1"
	// The newest removals and revocations that a level names. It counts the rest.
	namedInLevel = 32
	// The other statements that a level names. It sums the rest.
	latestInLevel = 24
)

// A Level says in a few hundred bytes how far a set has come. Nothing that a set takes
// in lowers its level, so a set that is below one of its own earlier levels has lost
// something.
type Level struct {
	Dismissals sequenceSum `cbor:"1,keyasint"`
	// Exclusions counts the removed nodes and the revocations.
	Exclusions int      `cbor:"2,keyasint"`
	Newest     []uint64 `cbor:"3,keyasint,omitempty"`
	// Signed sums what roots and signers said, and Published the records of other nodes.
	Signed    sequenceSum `cbor:"4,keyasint"`
	Published sequenceSum `cbor:"5,keyasint"`
	// Latest are named, since a sum lets a gain hide a loss, and they are what a peer may lack.
	Latest []Milestone `cbor:"6,keyasint,omitempty"`
}

// A Milestone says how far the statements on one subject have come.
type Milestone struct {
	_           struct{} `cbor:",toarray"`
	Node, Topic uint32
	Sequence    uint64
}

func nodeTag(node Key) uint32 { return binary.BigEndian.Uint32(node[:]) }

// milestoneOf is the same for rival signers, so that either may repeat what is lost.
func milestoneOf(s *Statement) Milestone {
	slot := contestOf(s.slot)
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %x %s", slot.Kind, slot.Author[:], slot.Subject.Topic))
	return Milestone{Node: nodeTag(slot.Subject.Node), Topic: binary.BigEndian.Uint32(sum[:]), Sequence: s.sequence}
}

// hasPassed holds for a node that was once removed too, whose statements may be gone.
func (s *Set) hasPassed(want Milestone) bool {
	for node, statements := range s.about {
		if nodeTag(node) == want.Node && (s.has(node, KindRemoval) || slices.ContainsFunc(statements, func(held *Statement) bool {
			return held.sequence >= want.Sequence && milestoneOf(held).Topic == want.Topic
		})) {
			return true
		}
	}
	return false
}

func newestFirst(a, b *Statement) int {
	if a.sequence != b.sequence {
		return cmp.Compare(b.sequence, a.sequence)
	}
	return a.hash.Compare(b.hash)
}

// amongLatest adds s to latest, which stays sorted and short.
func amongLatest(latest []*Statement, s *Statement) []*Statement {
	if len(latest) == latestInLevel && newestFirst(s, latest[latestInLevel-1]) > 0 {
		return latest
	}
	at, _ := slices.BinarySearchFunc(latest, s, newestFirst)
	return slices.Insert(latest[:min(len(latest), latestInLevel-1)], at, s)
}

// IsBelow orders two levels of one node's set.
func (l Level) IsBelow(other Level) bool {
	return cmp.Or(l.Dismissals.compare(other.Dismissals), cmp.Compare(l.Exclusions, other.Exclusions),
		l.Signed.compare(other.Signed), l.Published.compare(other.Published)) < 0
}

// TakenAway returns the part of a level that dismissals, removals and revocations make.
func (l Level) TakenAway() Level {
	return Level{Dismissals: l.Dismissals, Exclusions: l.Exclusions, Newest: l.Newest}
}

// A sequenceSum has 128 bits, the high half first.
type sequenceSum [2]uint64

func (s *sequenceSum) add(n uint64) {
	var carry uint64
	s[1], carry = bits.Add64(s[1], n, 0)
	s[0] += carry
}

// addRank also counts the hash, which settles a tie between sequences.
func (s *sequenceSum) addRank(statement *Statement) {
	s[0] += statement.sequence >> 32
	s.add(statement.sequence<<32 | ^statement.tag()>>32)
}

func (s sequenceSum) compare(other sequenceSum) int { return slices.Compare(s[:], other[:]) }

// Level returns the set's level, as node self holds it.
func (s *Set) Level(self Key) Level {
	level := s.fullLevel(self)
	level.Newest = level.Newest[:min(len(level.Newest), namedInLevel)]
	return level
}

func (s *Set) fullLevel(self Key) (level Level) {
	var exclusions, latest []*Statement
	for statement := range s.All() {
		switch slot := statement.slot; {
		case slot.Kind == KindDismissal:
			level.Dismissals.addRank(statement)
		case slot.Kind == KindRemoval, slot.Kind == KindRevocation:
			exclusions = append(exclusions, statement)
		case slot.Kind == KindGossipKey, slot.Kind.ByNode() && slot.Kind != KindRecord:
			// They change nobody's trust, and agents take a lost step again.
		case !slot.Kind.ByNode():
			level.Signed.add(statement.sequence)
			latest = amongLatest(latest, statement)
		case slot.Author != self: // A fresh record of its own must not hide a loss.
			level.Published.add(statement.sequence)
			latest = amongLatest(latest, statement)
		}
	}
	for _, statement := range latest {
		level.Latest = append(level.Latest, milestoneOf(statement))
	}
	slices.SortFunc(exclusions, newestFirst)
	seen := map[Subject]bool{}
	for _, statement := range exclusions {
		// By subject, so that any signer may repeat one that is lost.
		if subject := statement.slot.Subject; !seen[subject] {
			seen[subject] = true
			sum := sha256.Sum256(append(subject.Node[:], subject.Topic...))
			level.Newest = append(level.Newest, binary.BigEndian.Uint64(sum[:]))
		}
	}
	level.Exclusions = len(level.Newest)
	return level
}

// Reaches reports whether the set is at least at each of levels.
func (s *Set) Reaches(self Key, levels ...Level) bool {
	have := s.fullLevel(self)
	return !slices.ContainsFunc(levels, func(want Level) bool {
		// A dismissal may void anything, and a removal drops its node's statements.
		if order := have.Dismissals.compare(want.Dismissals); order != 0 {
			return order < 0
		}
		if slices.ContainsFunc(want.Newest, func(id uint64) bool { return !slices.Contains(have.Newest, id) }) ||
			slices.ContainsFunc(want.Latest, func(m Milestone) bool { return !s.hasPassed(m) }) {
			return true
		}
		if have.Exclusions != want.Exclusions {
			return have.Exclusions < want.Exclusions
		}
		return have.Signed.compare(want.Signed) < 0 || have.Published.compare(want.Published) < 0
	})
}

// SealLevel signs a level, so that it can be kept where other users may write.
func (f Fleet) SealLevel(node ed25519.PrivateKey, level Level) ([]byte, error) {
	signed, err := codec.Marshal(level)
	return append(signed, ed25519.Sign(node, f.id.message(levelPurpose, signed))...), err
}

// OpenLevel reverses SealLevel. It reports false for anything that node did not seal.
func (f Fleet) OpenLevel(node Key, sealed []byte) (level Level, ok bool) {
	end := len(sealed) - ed25519.SignatureSize
	ok = end > 0 && ed25519.Verify(node[:], f.id.message(levelPurpose, sealed[:end]), sealed[end:]) &&
		codec.Unmarshal(sealed[:end], &level) == nil
	return level, ok
}
