package gossip

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

// Serve answers one stream, whose other end the caller has authenticated as
// from, and closes it. The peer may keep the stream for further exchanges, so
// call Serve in a goroutine of its own. It ends when Run does.
func (n *Node) Serve(conn net.Conn, from PeerID) {
	if !n.enter() {
		_ = conn.Close()
		return
	}
	defer n.tasks.Done()
	s := newStream(n.ctx, conn, from)
	defer s.close()
	n.callers.arrive(s)
	defer n.callers.depart(s)
	if err := n.serve(s); err != nil && !errors.Is(err, io.EOF) {
		n.log.Debug("incoming sync ended", "peer", from, "error", err)
	}
}

func (n *Node) serve(s *stream) error {
	var theirs hello
	if err := s.receive(&theirs); err != nil {
		return err
	}
	if !n.replica.Admit(s.peer, theirs.Credentials) {
		return s.refuse()
	}
	if !n.callers.admit(s) {
		return errors.New("too many callers")
	}
	mine, err := n.hello()
	if err != nil {
		return err
	}
	if err := s.send(mine); err != nil {
		return err
	}
	for {
		_ = s.conn.SetDeadline(time.Now().Add(serveIdleFor))
		h, err := s.next()
		if err != nil {
			return err
		}
		n.callers.setIdle(s, false)
		s.begin()
		if !n.replica.IsMember(s.peer) {
			return s.refuse()
		}
		if err := n.answer(s, h); err != nil {
			return err
		}
		n.callers.setIdle(s, true)
	}
}

// answer is the answering end of the exchange whose first frame is h.
func (n *Node) answer(s *stream, h header) error {
	b := n.newBatch(n.bulkIn)
	defer b.release()
	root, mine := n.snapshot(b.room)
	theirs := state{Room: baseRoom}
	comparing := h.kind == kindState
	if comparing {
		if err := s.read(h, &theirs); err != nil {
			return err
		}
		if err := s.send(mine); err != nil {
			return err
		}
		if theirs.Root == root.hash {
			n.finished(s.peer, theirs.Complete)
			return nil
		}
		var err error
		if h, err = s.next(); err != nil {
			return err
		}
	}

	var wanted [][]byte
	for h.kind != kindEnd {
		var err error
		switch h.kind {
		case kindQuery:
			err = answerQuery(s, h, root)
		case kindWant:
			wanted, err = gatherWanted(s, h, root, wanted)
		case kindItem:
			err = b.read(s, h)
		default:
			err = fmt.Errorf("%w: kind %d within an exchange", errMalformed, h.kind)
		}
		if err != nil {
			return err
		}
		if h, err = s.next(); err != nil {
			return err
		}
	}
	var last end
	if err := s.read(h, &last); err != nil {
		return err
	}
	partial, err := n.sendItems(s, wanted, theirs.Room, last.Partial)
	if err != nil {
		return err
	}
	n.merge(s.peer, b.items)
	if comparing && !partial {
		n.finished(s.peer, theirs.Complete)
	}
	return nil
}

func answerQuery(s *stream, h header, root *bucket) error {
	var q query
	if err := s.read(h, &q); err != nil {
		return err
	}
	reply := buckets{make([]summary, len(q.Prefixes))}
	for i, p := range q.Prefixes {
		b, sum := root.at(p), &reply.Buckets[i]
		for _, e := range b.entries {
			sum.IDs = append(sum.IDs, e.id[:]...)
		}
		if b.children != nil {
			for _, child := range b.children {
				sum.Children = append(sum.Children, child.hash[:]...)
			}
		}
	}
	return s.send(&reply)
}

func gatherWanted(s *stream, h header, root *bucket, wanted [][]byte) ([][]byte, error) {
	var w want
	if err := s.read(h, &w); err != nil {
		return nil, err
	}
	for _, p := range w.Prefixes {
		b := root.at(p)
		if len(wanted)+b.count > root.count {
			return nil, fmt.Errorf("%w: more items are wanted than exist", errMalformed)
		}
		for e := range b.all() {
			wanted = append(wanted, e.data)
		}
	}
	return wanted, nil
}

// callers bounds the streams being served. Strangers are counted apart from
// members, and the oldest gives way, so that stalling locks nobody out.
type callers struct {
	mu       sync.Mutex
	greeting []*stream
	serving  []*stream
	idle     map[*stream]bool
}

func (c *callers) arrive(s *stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.greeting) == maxGreeting {
		c.evict(c.greeting[0])
	}
	c.greeting = append(c.greeting, s)
}

func (c *callers) admit(s *stream) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(s)
	own := slices.DeleteFunc(slices.Clone(c.serving), func(o *stream) bool { return o.peer != s.peer })
	if len(own) == maxServingForPeer {
		c.evict(own[0])
	}
	if len(c.serving) == maxServing {
		i := slices.IndexFunc(c.serving, func(o *stream) bool { return c.idle[o] })
		if i < 0 {
			return false
		}
		c.evict(c.serving[i])
	}
	c.serving = append(c.serving, s)
	return true
}

func (c *callers) setIdle(s *stream, idle bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle[s] = idle
}

func (c *callers) depart(s *stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(s)
}

func (c *callers) evict(s *stream) {
	s.abort()
	c.remove(s)
}

func (c *callers) remove(s *stream) {
	c.greeting, c.serving = without(c.greeting, s), without(c.serving, s)
	delete(c.idle, s)
}

func without[T comparable](list []T, gone T) []T {
	return slices.DeleteFunc(list, func(v T) bool { return v == gone })
}
