package store_test

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/trustctl/trustctl/internal/store"
	"github.com/trustctl/trustctl/internal/trust"
	tt "github.com/trustctl/trustctl/internal/trust/trusttest"
)

var (
	notes   = store.Table[string, int]("notes")
	written = time.UnixMilli(1e12)
	held    = []*trust.Statement{tt.Root.Appoints("s1"), tt.Actor("s1").Admits("a", 2, "web"), tt.Actor("a").Publishes(1, 22)}
	shelved = []*trust.Statement{tt.Actor("s1").Admits("a", 1, "old")}
)

func openFile(t *testing.T, file []byte, fleet trust.Fleet) (*store.Store, error) {
	path := tt.Dir(t).Store()
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := store.Open(path, fleet)
	if err == nil {
		t.Cleanup(func() { s.Close() })
	}
	return s, err
}

func TestFrozenStore(t *testing.T) {
	s := tt.Must(openFile(t, tt.Sample("store.v1"), tt.Fleet))
	entries := tt.Must(s.Statements())
	if got := tt.Hashes(store.StatementsOf(entries)); got != tt.Hashes(held) || !entries[0].Seen.Equal(written) {
		t.Errorf("statements:\n%s", got)
	}
	if got := tt.Hashes(store.StatementsOf(tt.Must(s.Shelf()))); got != tt.Hashes(shelved) {
		t.Errorf("shelf:\n%s", got)
	}
	if !tt.Must(s.Complete()) || tt.Must(notes.All(s))["one"] != 1 {
		t.Error("the mark or the table is lost")
	}
	// Dropping finds the old rows only if slots still have the same keys.
	var batch store.Batch
	batch.Add(trust.Change{Dropped: held})
	if err := s.Save(&batch, written); err != nil || len(tt.Must(s.Statements())) != 0 {
		t.Errorf("old rows were not dropped: %v", err)
	}
}

func TestTheShelfIsClearedByAge(t *testing.T) {
	s := tt.Must(openFile(t, tt.Sample("store.v1"), tt.Fleet))
	for age, want := range []int{1, 0} {
		if err := s.ClearShelf(written.Add(time.Duration(age))); err != nil || len(tt.Must(s.Shelf())) != want {
			t.Errorf("want %d on the shelf: %v", want, err)
		}
	}
}

func TestDamageIsNoticed(t *testing.T) {
	if _, err := openFile(t, tt.Sample("store.v1"), tt.Must(trust.NewFleet([]trust.Key{{1}}))); !errors.Is(err, store.ErrDamaged) {
		t.Errorf("another fleet's store: %v", err)
	}
	altered := bytes.ReplaceAll(tt.Sample("store.v1"), []byte("web"), []byte("www"))
	if _, err := tt.Must(openFile(t, altered, tt.Fleet)).Statements(); !errors.Is(err, store.ErrDamaged) {
		t.Errorf("an altered statement: %v", err)
	}
}

func TestANewerStoreIsNotDamaged(t *testing.T) {
	newer := bytes.ReplaceAll(tt.Sample("store.v1"), []byte("version1"), []byte("version2"))
	if _, err := openFile(t, newer, tt.Fleet); err == nil || errors.Is(err, store.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
