package trust_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/trustctl/trustctl/internal/trust"
	tt "github.com/trustctl/trustctl/internal/trust/trusttest"
)

type statements = []*trust.Statement

// A node is a set and its shelf.
type node struct {
	*trust.Set
	shelf statements
}

func newNode() *node { return &node{Set: trust.NewSet(tt.Fleet)} }

func (n *node) hear(batch ...*trust.Statement) {
	change := n.Merge(batch, func() statements { return n.shelf })
	for _, s := range change.Shelved {
		if !slices.Contains(n.shelf, s) {
			n.shelf = append(n.shelf, s)
		}
	}
}

// kept states the set's rules with no notion of order.
func kept(world statements) statements {
	where := func(from statements, keep func(*trust.Statement) bool) statements {
		return slices.DeleteFunc(slices.Clone(from), func(s *trust.Statement) bool { return !keep(s) })
	}
	newest := func(from statements) (best statements) {
		for _, s := range from {
			if i := slices.IndexFunc(best, func(b *trust.Statement) bool { return b.Slot() == s.Slot() }); i < 0 {
				best = append(best, s)
			} else if s.Supersedes(best[i]) {
				best[i] = s
			}
		}
		return best
	}
	about := func(from statements, key trust.Key, kind trust.Kind) statements {
		return where(from, func(s *trust.Statement) bool { return s.Slot().Kind == kind && s.Slot().Subject.Node == key })
	}
	byRoots := newest(where(world, func(s *trust.Statement) bool { return s.Slot().Kind < 16 }))
	isSigner := func(key trust.Key) bool {
		return len(about(byRoots, key, trust.KindAppointment)) > 0 && len(about(byRoots, key, trust.KindDismissal)) == 0
	}
	bySigners := where(world, func(s *trust.Statement) bool {
		dismissals := about(byRoots, s.Slot().Author, trust.KindDismissal)
		upheld := len(dismissals) > 0
		for _, d := range dismissals {
			body, ok := d.Body().(*trust.Dismissal)
			upheld = upheld && ok && slices.Contains(body.Upheld, s.Hash())
		}
		return 16 <= s.Slot().Kind && s.Slot().Kind < 64 && (upheld || isSigner(s.Slot().Author))
	})
	byNodes := where(world, func(s *trust.Statement) bool {
		author := s.Slot().Author
		return s.Slot().Kind >= 64 && (isSigner(author) || len(about(bySigners, author, trust.KindAdmission)) > 0)
	})
	return append(byRoots, newest(where(slices.Concat(bySigners, byNodes), func(s *trust.Statement) bool {
		key := s.Slot().Subject.Node
		return s.Slot().Kind == trust.KindRemoval || isSigner(key) || len(about(bySigners, key, trust.KindRemoval)) == 0
	}))...)
}

func TestAnyOrderGivesTheSameSetAndView(t *testing.T) {
	tt.Check(t, 200, func(t *rapid.T) {
		world := tt.World(t)
		atOnce, inPieces := newNode(), newNode()
		atOnce.hear(world...)
		for _, batch := range tt.Batches(t, world) {
			inPieces.hear(batch...)
		}
		// A newcomer hears only what its peer kept.
		newcomer := newNode()
		newcomer.hear(slices.Collect(inPieces.All())...)
		wantSet, wantView := tt.Hashes(kept(world)), tt.Describe(atOnce.View())
		for _, n := range []*node{atOnce, inPieces, newcomer} {
			if got := tt.Hashes(slices.Collect(n.All())); got != wantSet {
				t.Fatalf("set:\n%swant:\n%s", got, wantSet)
			}
			if got := tt.Describe(n.View()); got != wantView {
				t.Fatalf("view:\n%swant:\n%s", got, wantView)
			}
		}
	})
}
