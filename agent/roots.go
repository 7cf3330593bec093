package agent

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trustctl/trustctl/internal/api"
	"github.com/trustctl/trustctl/internal/control"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/state"
	"github.com/trustctl/trustctl/internal/store"
	"github.com/trustctl/trustctl/internal/trust"
)

const (
	decreePeers   = 16
	decreeTimeout = 5 * time.Second
)

func (m *member) history(ctx context.Context) (store.History, error) {
	m.awaitCatchUp(ctx)
	if !m.replica.Complete() {
		return store.History{}, state.ErrIncomplete
	}
	return m.replica.History()
}

// decree adds a root's statement, and hands it to some peers. Gossip alone would
// not do: peers refuse to sync with a node that a stolen signer has removed.
func (m *member) decree(ctx context.Context, raw []byte) (control.Delivery, error) {
	statement, err := m.identity.Fleet.Verify(raw)
	if err == nil {
		err = m.replica.Obey(raw)
	}
	if err != nil {
		return control.Delivery{}, err
	}
	slot := statement.Slot()
	m.log.Info("signers changed", "by", slot.Kind.String(), "node", slot.Subject.Node.String())

	peers := slices.DeleteFunc(slices.Clone(m.replica.Now().Nodes), func(node *trust.Node) bool {
		return node.Key == m.identity.Self() || slot.Kind == trust.KindDismissal && node.Key == slot.Subject.Node
	})
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	peers = peers[:min(len(peers), decreePeers)]
	ctx, cancel := context.WithTimeout(ctx, decreeTimeout)
	defer cancel()
	var told atomic.Int32
	var calls sync.WaitGroup
	for _, peer := range peers {
		calls.Go(func() {
			if _, err := callNode(ctx, m, peer, api.Decree, raw); err == nil {
				told.Add(1)
			}
		})
	}
	calls.Wait()
	return control.Delivery{Tried: len(peers), Told: int(told.Load())}, nil
}

func (m *member) hearDecree(_ context.Context, _ api.Caller, raw []byte) (rpc.None, error) {
	return rpc.None{}, m.replica.Obey(raw)
}
