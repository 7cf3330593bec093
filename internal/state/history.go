package state

import (
	"context"
	"errors"

	"github.com/trustctl/trustctl/internal/control"
	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/store"
	"github.com/trustctl/trustctl/internal/trust"
)

// LoadHistory returns the history of the node in dir, whether or not its agent runs.
func LoadHistory(ctx context.Context, dir datadir.Dir, fleet trust.Fleet) (store.History, error) {
	history, err := control.Call(ctx, dir, control.GetHistory, rpc.None{})
	if !errors.Is(err, control.ErrNotRunning) {
		return history, err
	}
	db, err := store.OpenReadOnly(dir.Store(), fleet)
	if err != nil {
		return history, mendable(err)
	}
	defer db.Close()
	history, err = db.History()
	return history, mendable(err)
}
