package gossip

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"
)

var errBusy = errors.New("another large transfer is under way")

// A batch gathers the items of one exchange, within its room. Only one batch in
// each direction may be large, which bounds the memory that peers can claim.
type batch struct {
	items [][]byte
	size  int64
	room  int64
	slot  chan struct{}
	bulk  bool // holds the slot
}

func (n *Node) newBatch(slot chan struct{}) *batch {
	return &batch{room: baseRoom + n.root.Load().size, slot: slot}
}

func (b *batch) takeSlot(ctx context.Context) error {
	select {
	case b.slot <- struct{}{}:
		b.bulk = true
		return nil
	case <-time.After(bulkWait):
		return errBusy
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *batch) release() {
	if b.bulk {
		<-b.slot
	}
}

// read adds the item that follows h.
func (b *batch) read(s *stream, h header) error {
	b.size += int64(h.size) + itemOverhead
	if b.size > b.room {
		return fmt.Errorf("%w: a batch is larger than the %d bytes offered", errMalformed, b.room)
	}
	if b.size > smallBatch && !b.bulk {
		if err := b.takeSlot(s.ctx); err != nil {
			return err
		}
	}
	s.allow(h.size)
	item := make([]byte, h.size)
	if _, err := io.ReadFull(s.in, item); err != nil {
		return err
	}
	b.items = append(b.items, item)
	return nil
}

// sendItems sends what fits the peer's room, then the end of this node's part.
// It reports whether anything was left out, here or before.
func (n *Node) sendItems(s *stream, items [][]byte, room int64, partial bool) (bool, error) {
	// A fixed order could repeat for ever a part that is useless without the rest.
	rand.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	var sent uint64
	for _, item := range items {
		cost := int64(len(item)) + itemOverhead
		if cost > room {
			partial = true
			continue
		}
		room -= cost
		s.put(kindItem, item)
		sent++
	}
	n.count(func(c *Counters) { c.ItemsSent += sent })
	return partial, s.send(&end{Partial: partial})
}

// merge hands the replica those items that are still new, in one call, and
// counts what became of them.
func (n *Node) merge(from PeerID, items [][]byte) (kept, declined int) {
	root := n.root.Load()
	var ids []ID
	fresh := items[:0]
	for _, item := range items {
		if id := ID(sha256.Sum256(item)); !root.has(id) {
			ids, fresh = append(ids, id), append(fresh, item)
		}
	}
	if len(fresh) == 0 {
		return 0, 0
	}
	n.replica.Merge(from, fresh)

	root = n.root.Load()
	for _, id := range ids {
		if !root.has(id) {
			n.ignored.add(id)
			declined++
		}
	}
	n.count(func(c *Counters) {
		c.ItemsReceived += uint64(len(ids))
		c.ItemsDeclined += uint64(declined)
	})
	return len(ids) - declined, declined
}
