// Package install is the one way that a file reaches disk: whole or not at
// all, with the right owner and mode, only when something differs, and at the cost
// of no line that another program wrote. It knows nothing about what the files mean.
//
// [Write] installs a file once. A [Keeper] holds files to what they should be.
package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/trustctl/trustctl/internal/hint"
)

// A File is a path and what it is to hold. An empty Owner, Group or Mode keeps what
// the file has; a new file gets this process's user and mode 0644.
type File struct {
	Path, Owner, Group string
	Mode               fs.FileMode
	Content            []byte
	// Merge is set for a file of lines that others write too. It returns existing, which
	// is nil for no file, with content in place of our part. It gives pieces, to spare a copy of a large file.
	Merge func(existing, content []byte) ([][]byte, error)
	// Key is set for a certificate. The two on disk then match at every moment.
	Key *File
}

// Over returns what a file that holds existing is to hold.
func (f File) Over(existing []byte) ([]byte, error) {
	if f.Merge == nil {
		return f.Content, nil
	}
	pieces, err := f.Merge(existing, f.Content)
	return slices.Concat(pieces...), err
}

// othersPart returns existing with nothing in our part.
func (f File) othersPart(existing []byte) ([]byte, error) {
	f.Content = nil
	return f.Over(existing)
}

// Write installs a file. A pipe, a terminal or a name such as /dev/stdout is written
// to as it is, with no owner or mode.
func Write(ctx context.Context, f File) error {
	w := writer{givesUp: true}
	defer w.dropReplaced()
	for {
		if _, err := w.install(ctx, f); err != nil {
			return err
		}
		for waiting := true; waiting; waiting = !slices.ContainsFunc(w.replaced, (*replacedFile).hasChanged) {
			if w.dropIdle(); len(w.replaced) == 0 {
				return nil
			}
			if time.Since(w.replaced[0].at) > writerTimeout {
				return explain(f.Path, errStillWriting)
			}
			time.Sleep(writerPoll)
		}
	}
}

// A writer installs files, and remembers what it must from one write to the next.
type writer struct {
	// givesUp makes it fail where another program keeps the file open.
	givesUp bool
	// stamp, if set, gives the stamp for each file that is written or found right.
	stamp func() []byte
	// hook, if set, is told when other bytes take a file's place.
	hook *hook

	last     fs.FileInfo // of the last file written
	replaced []*replacedFile
}

// install reports whether the bytes, owner or mode had to change.
func (w *writer) install(ctx context.Context, f File) (changed bool, err error) {
	if f.Key != nil {
		if changed, err = w.swapPair(f, *f.Key); err != nil {
			return false, explain(f.Key.Path, err)
		}
		keyChanged, err := w.install(ctx, *f.Key)
		if changed = changed || keyChanged; err != nil {
			return changed, err
		}
	}
	for attempt := 1; ; attempt++ {
		wrote, err := w.try(ctx, f, attempt)
		if !errors.Is(err, errOvertaken) {
			return changed || wrote, explain(f.Path, err)
		}
	}
}

func explain(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case hint.Of(err) != "":
	case errors.Is(err, fs.ErrPermission):
		err = hint.With(err, "run as root, or choose a path and an owner that this user may write")
	case errors.Is(err, unix.EBUSY):
		err = hint.With(err, "a file that is a mount point cannot be replaced; mount its folder instead")
	}
	return fmt.Errorf("%s: %w", path, err)
}

func (w *writer) try(ctx context.Context, f File, attempt int) (changed bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	want, err := wantedAccess(f)
	if err != nil {
		return false, err
	}
	p, err := locate(f.Path, false)
	if err != nil {
		return false, err
	}
	defer p.close()
	if isStream, err := p.isStream(); err != nil {
		return false, err
	} else if isStream {
		err = p.writeStream(ctx, f)
		return err == nil, err
	}
	old, err := p.read()
	if err != nil {
		return false, err
	}
	defer old.close()
	content, pickedUp := [][]byte{f.Content}, func() {}
	if f.Merge != nil {
		if content, pickedUp, err = w.merge(ctx, f, p, old); err != nil {
			return false, err
		}
	}
	want = want.or(old.access)
	p.removeLeftovers()
	sameBytes := old.file != nil && addUpTo(content, old.content)
	if sameBytes && want == old.access {
		if stamp := w.newStamp(old); string(stamp) != old.attributes[stampAttribute] {
			setStamp(old.file, stamp)
		}
		pickedUp()
		return false, nil
	}
	s, err := p.stage(content, want, old.attributes, w.newStamp(old))
	if err != nil {
		return false, err
	}
	defer s.discard()
	if !sameBytes && w.hook != nil {
		w.hook.beforeWrite()
		defer func() { w.hook.afterWrite(changed) }()
	}
	if f.Merge != nil {
		err = w.replaceShared(f, p, s, old, attempt)
	} else {
		err = s.renameTo(p)
	}
	if err != nil {
		return false, err
	}
	pickedUp()
	w.last = s.info
	return true, p.sync()
}

func addUpTo(pieces [][]byte, whole []byte) (same bool) {
	for _, piece := range pieces {
		if whole, same = bytes.CutPrefix(whole, piece); !same {
			return false
		}
	}
	return len(whole) == 0
}

// newStamp is old's own unless this is a keeper's write: the agent must still see what it once knew.
func (w *writer) newStamp(old *version) []byte {
	if w.stamp != nil {
		return w.stamp()
	}
	if stamp, ok := old.attributes[stampAttribute]; ok {
		return []byte(stamp)
	}
	return nil
}

func (p *place) writeStream(ctx context.Context, f File) (err error) {
	if f.Content, err = f.Over(nil); err != nil {
		return err
	}
	// Without O_NONBLOCK, opening a pipe that nobody reads would wait for ever.
	const flags = unix.O_WRONLY | unix.O_APPEND | unix.O_NONBLOCK | unix.O_NOCTTY
	var stream *os.File
	if p.isDescriptor() && len(p.linkedBy) == 0 {
		stream, err = os.OpenFile(p.path(), flags, 0)
	} else {
		stream, err = p.open(flags)
	}
	if err != nil {
		return hint.With(err, "it is not a regular file and takes no output; name a regular file")
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	_, err = stream.Write(f.Content)
	return errors.Join(err, stream.Close())
}
