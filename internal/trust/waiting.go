package trust

import "slices"

// A waitingRoom holds statements that arrived before their author's role did,
// and forgets the oldest when it is full.
type waitingRoom struct {
	queue  []*Statement
	hashes map[Hash]bool
	// byAuthor spares each admission a search of the queue.
	byAuthor map[Key]int
	bytes    int
}

func (w *waitingRoom) add(s *Statement) {
	if w.hashes[s.hash] {
		return
	}
	if w.hashes == nil {
		w.hashes, w.byAuthor = map[Hash]bool{}, map[Key]int{}
	}
	w.queue = append(w.queue, s)
	w.hashes[s.hash] = true
	w.byAuthor[s.slot.Author]++
	w.bytes += len(s.raw)
	for len(w.queue) > maxWaiting || w.bytes > maxWaitingBytes {
		w.forget(w.queue[0])
		w.queue[0] = nil
		w.queue = w.queue[1:]
	}
}

func (w *waitingRoom) forget(s *Statement) {
	delete(w.hashes, s.hash)
	w.bytes -= len(s.raw)
	if w.byAuthor[s.slot.Author]--; w.byAuthor[s.slot.Author] == 0 {
		delete(w.byAuthor, s.slot.Author)
	}
}

func (w *waitingRoom) takeAll() []*Statement {
	all := w.queue
	*w = waitingRoom{}
	return all
}

func (w *waitingRoom) takeOwnStatementsOf(node Key) (taken []*Statement) {
	if w.byAuthor[node] == 0 {
		return nil
	}
	w.queue = slices.DeleteFunc(w.queue, func(s *Statement) bool {
		if s.slot.Author != node || !s.slot.Kind.ByNode() {
			return false
		}
		w.forget(s)
		taken = append(taken, s)
		return true
	})
	return taken
}
