// Package nodeview gives commands the fleet as this node knows it: from the agent
// or, while that is stopped, from data_dir. It changes nothing.
package nodeview

import (
	"context"
	"errors"
	"time"

	"github.com/trustctl/trustctl/internal/control"
	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/install"
	"github.com/trustctl/trustctl/internal/replica"
	"github.com/trustctl/trustctl/internal/replica/store"
	"github.com/trustctl/trustctl/internal/resolve"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/trust"
)

// Answers holds the last good DNS answers.
const Answers store.Table[hostname.Name, resolve.Answer] = "dns"

// A State is the fleet as one node knows it.
type State struct {
	*trust.View
	Self    trust.Key
	Answers map[hostname.Name]resolve.Answer
	// Behind is set where the node once knew more, so that no file may be made from this.
	Behind bool
	// Running says whether the agent answered. Only then is Alive filled.
	Running bool
	Alive   map[trust.Key]bool
	// LastChange is when a stopped agent last saved a new statement. When it stopped is not recorded.
	LastChange time.Time
}

// ErrIncomplete means that the node may not know the whole fleet yet.
var ErrIncomplete = hint.With(errors.New("this node has not finished its first sync"),
	`start the agent, and let it reach a peer; "trustctl status" shows how far it is`)

// Load returns the state of the node in dir. A stopped agent's is Behind if it is older than one of the kept files.
func Load(ctx context.Context, dir datadir.Dir, kept ...string) (*State, error) {
	reply, err := control.Call(ctx, dir, control.GetState, rpc.None{})
	if errors.Is(err, control.ErrNotRunning) {
		return fromDisk(dir, kept)
	}
	if err != nil {
		return nil, err
	}
	if !reply.Complete {
		return nil, ErrIncomplete
	}
	fleet, err := trust.NewFleet(reply.Roots)
	if err != nil {
		return nil, err
	}
	statements, refusals := fleet.VerifyAll(reply.Statements)
	if len(refusals) > 0 {
		return nil, refusals[0]
	}
	s := &State{View: trust.ViewOf(fleet, statements), Self: reply.Self, Answers: reply.Answers, Behind: reply.Behind, Running: true, Alive: map[trust.Key]bool{}}
	for _, key := range reply.Alive {
		s.Alive[key] = true
	}
	return s, nil
}

func fromDisk(dir datadir.Dir, kept []string) (*State, error) {
	identity, err := dir.Identity()
	if err != nil {
		return nil, err
	}
	var levels [][]byte
	for _, path := range kept {
		levels = append(levels, install.StampOf(path))
	}
	return readStore(dir, identity.Fleet, func(db *store.Store) (*State, error) {
		complete, completeErr := db.Complete()
		entries, entriesErr := db.Statements()
		answers, answersErr := Answers.All(db)
		if err := errors.Join(completeErr, entriesErr, answersErr); err != nil {
			return nil, err
		}
		if !complete {
			return nil, ErrIncomplete
		}
		set := trust.NewSet(identity.Fleet)
		set.Merge(store.StatementsOf(entries), nil)
		s := &State{View: set.View(), Self: identity.Self(), Answers: answers, Behind: replica.IsBehind(dir, identity, set, levels)}
		for _, entry := range entries {
			if entry.Seen.After(s.LastChange) {
				s.LastChange = entry.Seen
			}
		}
		return s, nil
	})
}

// Known returns all that the node has heard, even before its first sync. Beside an
// error, that is only its credentials.
func Known(ctx context.Context, dir datadir.Dir, identity *datadir.Identity) (*trust.View, error) {
	reply, err := control.Call(ctx, dir, control.GetState, rpc.None{})
	if err != nil {
		return Stored(dir, identity)
	}
	statements, _ := identity.Fleet.VerifyAll(reply.Statements) // The agent has verified them too.
	return trust.ViewOf(identity.Fleet, statements), nil
}

// Stored is Known without asking the agent.
func Stored(dir datadir.Dir, identity *datadir.Identity) (*trust.View, error) {
	entries, err := readStore(dir, identity.Fleet, (*store.Store).Statements)
	credentials, _ := identity.Fleet.VerifyAll(identity.Credentials)
	return trust.ViewOf(identity.Fleet, append(store.StatementsOf(entries), credentials...)), err
}

// StoredAnswers returns the DNS answers of a stopped agent.
func StoredAnswers(dir datadir.Dir, fleet trust.Fleet) (map[hostname.Name]resolve.Answer, error) {
	return readStore(dir, fleet, Answers.All)
}

// LoadHistory returns the history of the node in dir, whether or not its agent runs.
func LoadHistory(ctx context.Context, dir datadir.Dir, fleet trust.Fleet) (store.History, error) {
	history, err := control.Call(ctx, dir, control.GetHistory, rpc.None{})
	if !errors.Is(err, control.ErrNotRunning) {
		return history, err
	}
	return readStore(dir, fleet, (*store.Store).History)
}

// LoadRemoved returns the removed nodes of the node in dir, whose view that is.
func LoadRemoved(ctx context.Context, dir datadir.Dir, view *trust.View) ([]trust.RemovedNode, error) {
	if len(view.RemovedNodes(nil)) == 0 {
		return nil, nil
	}
	removed, err := control.Call(ctx, dir, control.GetRemoved, rpc.None{})
	if !errors.Is(err, control.ErrNotRunning) {
		return removed, err
	}
	shelf, err := readStore(dir, view.Fleet, (*store.Store).Shelf)
	return view.RemovedNodes(store.StatementsOf(shelf)), err
}

func readStore[Value any](dir datadir.Dir, fleet trust.Fleet, read func(*store.Store) (Value, error)) (value Value, err error) {
	db, err := store.OpenReadOnly(dir.Store(), fleet)
	if err == nil {
		defer db.Close()
		value, err = read(db)
	}
	if errors.Is(err, store.ErrDamaged) {
		err = hint.With(err, "start the agent: it sets the store aside and syncs again")
	}
	return value, err
}
