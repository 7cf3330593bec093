package gossip

import (
	"crypto/sha256"
	"encoding/hex"
	"flag"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func idOf(item []byte) ID { return sha256.Sum256(item) }

func entriesOf(items [][]byte) (entries []entry) {
	for _, item := range items {
		entries = append(entries, entry{idOf(item), item})
	}
	return sortEntries(entries)
}

// definedHash is the hash as docs/gossip.md defines it.
func definedHash(entries []entry, depth int) digest {
	if len(entries) == 0 {
		return digest{}
	}
	if len(entries) <= 16 {
		text := []byte{0}
		for _, e := range entries {
			text = append(text, e.id[:]...)
		}
		return sha256.Sum256(text)
	}
	text := []byte{1}
	for _, digit := range []byte("0123456789abcdef") {
		child := definedHash(slices.DeleteFunc(slices.Clone(entries), func(e entry) bool {
			return hex.EncodeToString(e.id[:])[depth] != digit
		}), depth+1)
		text = append(text, child[:]...)
	}
	return sha256.Sum256(text)
}

func TestHashDependsOnlyOnTheSet(t *testing.T) {
	universe := entriesOf(manyItems("item", 400, 0))
	rapid.Check(t, func(t *rapid.T) {
		run := func(label string) []entry {
			from := rapid.IntRange(0, len(universe)).Draw(t, label)
			return universe[from:rapid.IntRange(from, len(universe)).Draw(t, label)]
		}
		root, model := emptyBucket, map[ID]bool{}
		for range 6 {
			added, removed := run("added"), run("removed")
			root = root.with(0, added, removed)
			for _, e := range added {
				model[e.id] = true
			}
			for _, e := range removed {
				delete(model, e.id)
			}
			held := slices.DeleteFunc(slices.Clone(universe), func(e entry) bool { return !model[e.id] })
			if root.hash != definedHash(held, 0) || root.count != len(held) {
				t.Fatalf("wrong hash or count for %d items", len(held))
			}
			for _, e := range universe {
				if root.has(e.id) != model[e.id] || (root.at(exactly(e.id)).count == 1) != model[e.id] {
					t.Fatalf("wrong answer about %s", e.data)
				}
			}
		}
	})
}

func TestFrozenRootHash(t *testing.T) {
	root := emptyBucket.with(0, entriesOf(manyItems("item", 300, 0)), nil)
	if got := hex.EncodeToString(root.hash[:]); got != "d1aa29f753f670f1957c4123f572061b9fb114403fa994661d1953c4ca49a58f" {
		t.Errorf("the root hash is now %s", got)
	}
}
