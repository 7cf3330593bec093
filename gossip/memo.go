package gossip

import (
	"maps"
	"sync"
	"time"
)

// A memo remembers keys for a while. It only saves work, so when it is full it
// may forget any of them.
type memo[K comparable] struct {
	life  time.Duration
	mu    sync.Mutex
	until map[K]time.Time
}

func newMemo[K comparable](life time.Duration) *memo[K] {
	return &memo[K]{life: life, until: map[K]time.Time{}}
}

func (m *memo[K]) add(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.until) >= maxMemos {
		clear(m.until)
	}
	m.until[key] = time.Now().Add(m.life)
}

func (m *memo[K]) has(key K) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Now().Before(m.until[key])
}

func (m *memo[K]) prune() {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(m.until, func(_ K, until time.Time) bool { return !now.Before(until) })
}
