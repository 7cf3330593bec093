package replica

import (
	"fmt"
	"slices"

	"github.com/trustctl/trustctl/gossip"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/internal/tuning"
)

var _ gossip.Replica = (*Replica)(nil)

// Merge adds the good statements among raws. A bad one costs the others nothing.
func (r *Replica) Merge(from gossip.PeerID, raws [][]byte) {
	statements := r.verify(from, raws)
	r.writing.Lock()
	defer r.writing.Unlock()
	// A node's own record is never held back: it must see its other self at once.
	statements = slices.DeleteFunc(statements, func(s *trust.Statement) bool {
		return s.Slot().Author != r.identity.Self() && r.throttle.delays(s, r.set.Get(s.Slot()))
	})
	change, _ := r.apply(statements) // save has logged the error, and Run retries.
	r.refusals.add(RefusedUnauthorized, change.Unauthorized)
}

func (r *Replica) verify(from gossip.PeerID, raws [][]byte) []*trust.Statement {
	if len(raws) >= worthAllCores {
		defer tuning.AllCores()()
	}
	statements, refused := r.identity.Fleet.VerifyAll(raws)
	for _, err := range refused {
		r.refusals.add(reasonFor(err), 1)
	}
	if len(refused) > 0 {
		r.refusals.logged.Do(func() {
			r.log.Warn("refused statements", "from", trust.Key(from).String(), "count", len(refused), "error", refused[0])
		})
	}
	return statements
}

// Credentials returns the statements that show this node to be a member.
func (r *Replica) Credentials() [][]byte { return r.CredentialsOf(r.identity.Self()) }

// CredentialsOf returns the statements that show node to be a member.
func (r *Replica) CredentialsOf(node trust.Key) [][]byte {
	r.reading.RLock()
	defer r.reading.RUnlock()
	return bytesOf(r.set.Credentials(node))
}

// Admit reports whether peer is a member, in the light of its credentials.
func (r *Replica) Admit(peer gossip.PeerID, credentials [][]byte) bool {
	if r.IsMember(peer) {
		return true
	}
	// A stranger may introduce itself, and say nothing else.
	statements := slices.DeleteFunc(r.verify(peer, credentials), func(s *trust.Statement) bool {
		slot := s.Slot()
		return slot.Kind != trust.KindAppointment && (slot.Kind != trust.KindAdmission || slot.Subject.Node != trust.Key(peer))
	})
	r.writing.Lock()
	_, _ = r.apply(statements) // As in Merge.
	r.writing.Unlock()
	if r.IsMember(peer) {
		return true
	}
	r.refusals.add(RefusedStranger, 1)
	return false
}

// IsMember reports whether peer may sync.
func (r *Replica) IsMember(peer gossip.PeerID) bool {
	r.reading.RLock()
	defer r.reading.RUnlock()
	return r.set.IsMember(trust.Key(peer))
}

// Synced notes a finished sync with a complete peer. Only a signer is taken at
// its word at once. Any other member may have held statements back, so the syncs
// that run beside its own get a moment to finish.
func (r *Replica) Synced(peer gossip.PeerID) {
	r.noteSync(trust.Key(peer))
	if r.complete.Load() {
		return
	}
	r.reading.RLock()
	bySigner := r.set.IsSigner(trust.Key(peer))
	r.reading.RUnlock()
	if bySigner {
		_ = r.MarkComplete() // As in Merge.
	} else {
		r.syncedOnce.Raise()
	}
}

// Complete reports whether the set has ever held all that a peer held.
func (r *Replica) Complete() bool { return r.complete.Load() }

// What is signed from an old set could bring back what a signer has since taken away.
var (
	errNotSynced = hint.With(fmt.Errorf("this node has not caught up with a peer since its agent started, so it could undo newer changes; %w", rpc.ErrTemporary),
		"let it reach a peer; a command can go ahead with --no-sync if nothing has changed while it was down")
	errLostChanges = hint.With(fmt.Errorf("this node's store has lost changes, so it could undo them; %w", rpc.ErrTemporary), "%s", hint.Of(ErrBehind))
)

// CheckSynced fails unless a peer has had the chance to bring the set up to date, or there is no peer.
func (r *Replica) CheckSynced() error {
	now := r.Now()
	isAlone := now.Complete && len(now.Nodes)+len(now.Displaced) <= 1
	switch {
	case now.Behind:
		return errLostChanges
	case !r.synced.Load() && !isAlone:
		return errNotSynced
	}
	return nil
}
