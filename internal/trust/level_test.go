package trust_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/trust"
	tt "github.com/trustctl/trustctl/internal/trust/trusttest"
)

func setOf(statements ...*trust.Statement) *trust.Set {
	set := trust.NewSet(tt.Fleet)
	set.Merge(statements, nil)
	return set
}

func TestASetReachesAllItsEarlierLevels(t *testing.T) {
	self := tt.Actor("self").Key()
	tt.Check(t, 100, func(t *rapid.T) {
		set := setOf()
		var earlier []trust.Level
		var shelf []*trust.Statement
		for _, batch := range tt.Batches(t, tt.World(t)) {
			shelf = append(shelf, set.Merge(batch, func() []*trust.Statement { return shelf }).Shelved...)
			if earlier = append(earlier, set.Level(self)); !set.Reaches(self, earlier...) {
				t.Fatalf("%v is below one of %v", set.Level(self), earlier)
			}
		}
	})
}

func TestASetThatLostSomethingIsBelowItsLevel(t *testing.T) {
	const self, signer, a, b tt.Actor = "self", "s1", "a", "b"
	old := []*trust.Statement{
		tt.Root.Appoints(signer), signer.Admits(self, 1, "self"), signer.Admits(a, 1, "a"), signer.Admits(b, 1, "b"), a.Publishes(1, 22),
	}
	for name, c := range map[string]struct{ lost, gained *trust.Statement }{
		"a record, for one of its own": {a.Publishes(2, 23), self.Publishes(100, 22)},
		"a record, for another node's": {a.Publishes(2, 23), b.Publishes(100, 22)},
		"a record, for a removal":      {a.Publishes(2, 23), signer.Removes(b)},
		"a name, for another node's":   {signer.Admits(a, 2, "other"), signer.Admits(b, 100, "further")},
		"a name, for a record":         {signer.Admits(a, 2, "other"), a.Publishes(100, 22)},
		"a removal, for another":       {signer.Removes(a), signer.Removes(b)},
		"a dismissal, for a removal":   {tt.Root.Dismisses("s2", 1), signer.Removes(b)},
	} {
		level := setOf(append(slices.Clone(old), c.lost)...).Level(self.Key())
		set := setOf(append(slices.Clone(old), c.gained)...)
		if set.Reaches(self.Key(), level) {
			t.Errorf("%s: the loss goes unnoticed", name)
		}
		if set.Merge([]*trust.Statement{c.lost}, nil); !set.Reaches(self.Key(), level) {
			t.Errorf("%s: the set is behind with all that it had", name)
		}
	}
}

// Agents take these steps by themselves, cut off or not, so a rollback can take the only copies.
func TestALostStepOfAgentsHoldsNothingBack(t *testing.T) {
	const self, signer, a tt.Actor = "self", "s1", "a"
	old := []*trust.Statement{tt.Root.Appoints(signer), signer.Admits(a, 1, "a"), a.Publishes(1, 22)}
	for _, lost := range []*trust.Statement{
		signer.Says(tt.Nobody, 2, &trust.GossipKey{New: trust.GossipKeyID{Number: 2}, Step: trust.GossipAccept}).Statement(),
		a.Says(a, 2, &trust.Progress{}).Statement(),
	} {
		had := setOf(append(slices.Clone(old), lost)...)
		if had.Get(lost.Slot()) == nil {
			t.Fatalf("the set did not take the %s", lost.Slot().Kind)
		}
		if !setOf(old...).Reaches(self.Key(), had.Level(self.Key())) {
			t.Errorf("files wait for a %s, from which none is made", lost.Slot().Kind)
		}
	}
}

func TestAnotherSignerMayRepeatALostEdit(t *testing.T) {
	const self, s1, s2, a tt.Actor = "self", "s1", "s2", "a"
	old := []*trust.Statement{tt.Root.Appoints(s1), tt.Root.Appoints(s2), s1.Admits(a, 1, "a")}
	level := setOf(append(slices.Clone(old), s1.Admits(a, 2, "other"))...).Level(self.Key())
	if !setOf(append(old, s2.Admits(a, 3, "other"))...).Reaches(self.Key(), level) {
		t.Error("the set is still behind")
	}
}

func TestARemovedNodeThatIsAppointedHoldsNothingBack(t *testing.T) {
	const self, signer, a tt.Actor = "self", "s1", "a"
	level := setOf(tt.Root.Appoints(signer), signer.Admits(a, 1, "a")).Level(self.Key())
	if !setOf(tt.Root.Appoints(signer), signer.Removes(a), tt.Root.Appoints(a)).Reaches(self.Key(), level) {
		t.Error("the set waits for an admission that the removal dropped")
	}
}

func TestALevelOfALargeSetIsSmallAndNamesTheLatest(t *testing.T) {
	const self, signer, a, b tt.Actor = "self", "s1", "a", "b"
	const now, roomInDataDir = 1 << 50, 1022
	old := []*trust.Statement{tt.Root.Appoints(signer), signer.Admits(a, 1, "a"), signer.Admits(b, 1, "b"), a.Publishes(1, 22)}
	for i := range uint64(100) {
		node := tt.Actor(fmt.Sprint("node-", i))
		old = append(old, signer.Admits(node, now+i, hostname.Name(node)), signer.Removes("gone-"+node))
	}
	level := setOf(append(slices.Clone(old), a.Publishes(now+100, 23))...).Level(self.Key())
	if setOf(append(old, b.Publishes(now+200, 22))...).Reaches(self.Key(), level) {
		t.Error("the loss goes unnoticed")
	}
	if sealed := tt.Must(tt.Fleet.SealLevel(self.Private(), level)); len(sealed) > roomInDataDir {
		t.Errorf("the level takes %d bytes", len(sealed))
	}
}

func TestFrozenLevel(t *testing.T) {
	const self, signer tt.Actor = "self", "s1"
	for name, level := range map[string]trust.Level{
		"level.v1":        {Dismissals: [2]uint64{0, 1}, Exclusions: 2, Newest: []uint64{3, 4}, Signed: [2]uint64{5, 6}, Published: [2]uint64{7, 8}},
		"level-latest.v1": setOf(tt.Root.Appoints(signer), signer.Admits(self, 2, "self"), signer.Publishes(3, 22)).Level(self.Key()),
	} {
		sealed := tt.Must(tt.Fleet.SealLevel(self.Private(), level))
		tt.Frozen(t, name, sealed)
		if got, ok := tt.Fleet.OpenLevel(self.Key(), sealed); !ok || !reflect.DeepEqual(got, level) {
			t.Errorf("%s opened as %v", name, got)
		}
		if _, ok := tt.Fleet.OpenLevel(tt.Actor("other").Key(), sealed); ok {
			t.Error("another node's level was taken")
		}
	}
}
