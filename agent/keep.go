package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trustctl/trustctl/internal/install"
	"github.com/trustctl/trustctl/internal/replica"
	"github.com/trustctl/trustctl/internal/watch"
)

// The first change of a burst is written at once. After each write comes a pause,
// which doubles for as long as changes pile up during it.
const (
	shortestWritePause = 10 * time.Millisecond
	longestWritePause  = 2 * time.Second
)

// A keeper holds one file to the view. Each runs by itself, so that one file's
// slow on_change or full disk holds up no other.
type keeper struct {
	*member
	file
	// content and fault are what the view of this moment gives.
	moment  replica.Moment
	content []byte
	fault   error

	// stamp is that of the last write, of this content.
	stamp install.Stamp
	pause time.Duration
	retry backoff
}

func (m *member) keep(ctx context.Context, f file) {
	watcher, err := watch.New(m.log)
	if err != nil {
		m.report.fail(f.target.Path, err)
		return
	}
	defer watcher.Close()
	watcher.Set([]string{f.target.Path})

	k := keeper{member: m, file: f, retry: backoff{first: time.Second, longest: 10 * time.Second}}
	for outdated := true; ctx.Err() == nil; {
		began := time.Now()
		if outdated {
			k.refresh()
		}
		var again <-chan time.Time
		if k.moment.Complete {
			changed, ok := k.write(ctx)
			if ok {
				k.retry.reset()
				if f.installed != nil {
					f.installed(k.moment.View)
				}
			} else if k.fault == nil {
				again = time.After(k.retry.next())
			}
			if changed {
				k.rest(ctx, time.Since(began))
			}
		} else if f.needed {
			m.report.fail(f.target.Path, provide(ctx, f, k.moment.View))
		}
		select {
		case <-ctx.Done():
		case <-k.moment.Outdated:
			outdated = true
		case <-f.outdated:
			outdated = true
		case <-watcher.Changed():
			outdated = k.replica.Revision() != k.moment.Revision
		case <-again:
			outdated = true
		}
	}
}

func (k *keeper) refresh() {
	if k.moment = k.replica.Now(); k.moment.Complete {
		content, fault := k.render(k.moment.View)
		if fault != nil || !bytes.Equal(content, k.content) {
			k.stamp = install.Stamp{}
		}
		k.content, k.fault = content, fault
	}
}

// rest pauses after a write, for at least as long as the write took.
func (k *keeper) rest(ctx context.Context, took time.Duration) {
	k.pause = min(max(2*k.pause, shortestWritePause, took), longestWritePause)
	sleep(ctx, k.pause)
	if k.replica.Revision()-k.moment.Revision < 2 {
		k.pause = 0
	}
}

func (k *keeper) write(ctx context.Context) (changed, ok bool) {
	path, err := k.target.Path, k.fault
	// The watcher reports the keeper's own write, which need not be read back. The
	// stamp serves once, so that the next rescan does compare the bytes.
	stamp := k.stamp
	if k.stamp = (install.Stamp{}); stamp.Matches(path) {
		return false, true
	}
	if err == nil {
		// A reload or a shutdown lets on_change finish: it would not be run again.
		changed, err = k.stamp.Update(context.WithoutCancel(ctx), k.target, k.edit)
	}
	if changed {
		k.log.Info("file updated", "path", path)
		var hookErr error
		if errors.Is(err, install.ErrOnChange) {
			hookErr, err = err, nil
		}
		k.report.fail(path+" on_change", hookErr)
	}
	k.report.fail(path, err)
	k.report.file(path, err == nil, changed)
	return changed, err == nil
}

func (k *keeper) edit(existing []byte) ([]byte, error) {
	if k.merge == nil {
		return k.content, nil
	}
	merged, err := k.merge(existing, k.content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.target.Path, err)
	}
	return merged, nil
}
