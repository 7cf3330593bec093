package replica_test

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trustctl/trustctl/gossip"
	"github.com/trustctl/trustctl/internal/replica"
	tt "github.com/trustctl/trustctl/internal/trust/trusttest"
)

func TestOnlyASignerEndsTheFirstSyncAtOnce(t *testing.T) {
	const signer, self, peer tt.Actor = "signer", "self", "peer"
	for with, atOnce := range map[tt.Actor]bool{signer: true, peer: false} {
		synctest.Test(t, func(t *testing.T) {
			identity := self.Identity(tt.Root.Appoints(signer), signer.Admits(self, 1, "self"), signer.Admits(peer, 1, "peer"))
			r := tt.Must(replica.Open(tt.Dir(t), identity, slog.New(slog.DiscardHandler)))
			defer r.Close()
			go r.Run(t.Context())
			r.Synced(gossip.PeerID(with.Key()))
			time.Sleep(time.Second)
			if r.Complete() != atOnce {
				t.Errorf("a second after a sync with %s, complete is %v", with, r.Complete())
			}
			time.Sleep(2 * time.Second)
			if !r.Complete() {
				t.Errorf("a sync with %s never counted", with)
			}
		})
	}
}
