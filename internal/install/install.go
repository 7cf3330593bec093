// Package install is the one way that a file reaches disk: whole or not at
// all, with the right owner and mode, and only when something differs. It knows
// nothing about what the files mean.
package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/trustctl/trustctl/internal/hint"
)

// A Target is a file to keep. An empty Owner, Group or Mode keeps what the file
// has; a new file gets this process's user and mode 0644.
type Target struct {
	Path, Owner, Group string
	Mode               fs.FileMode
	// OnChange is a program and its arguments, run after the bytes change.
	OnChange []string
}

// Write makes the target hold content, and reports whether its bytes, owner or
// mode had to change. An error that wraps ErrOnChange means that the file is in
// place. A pipe, a terminal or a name such as /dev/stdout is written to as it
// is, with no owner, mode or OnChange.
func Write(ctx context.Context, t Target, content []byte) (changed bool, err error) {
	return Update(ctx, t, func([]byte) ([]byte, error) { return content, nil })
}

// Update is like Write, but takes the content from edit, which receives the
// present bytes, or nil if there is no file, and must not modify them.
func Update(ctx context.Context, t Target, edit func(existing []byte) ([]byte, error)) (changed bool, err error) {
	return new(Stamp).Update(ctx, t, edit)
}

func explain(t Target, err error) error {
	switch {
	case err == nil:
		return nil
	case hint.Of(err) != "":
	case errors.Is(err, fs.ErrPermission):
		err = hint.With(err, "run as root, or choose a path and an owner that this user may write")
	case errors.Is(err, syscall.EBUSY):
		err = hint.With(err, "a file that is a mount point cannot be replaced; mount its folder instead")
	}
	return fmt.Errorf("%s: %w", t.Path, err)
}

func update(ctx context.Context, t Target, edit func([]byte) ([]byte, error), stamp *Stamp) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	want, err := wantedAccess(t)
	if err != nil {
		return false, err
	}
	path, isStream, err := locate(t.Path)
	if err != nil {
		return false, err
	}
	if isStream {
		content, err := edit(nil)
		if err == nil {
			err = writeStream(ctx, t.Path, content)
		}
		return err == nil, err
	}

	existing, have, err := read(path)
	if err != nil {
		return false, err
	}
	content, err := edit(existing)
	if err != nil {
		return false, err
	}
	want = want.or(have)
	removeLeftovers(path)
	sameBytes := existing != nil && bytes.Equal(existing, content)
	if sameBytes && want == have {
		return false, nil
	}
	if err := stamp.replace(path, content, want); err != nil {
		return false, err
	}
	// The new file is visible even if the sync fails, and no later call would
	// see a change, so the command runs either way.
	err = syncFolderOf(path)
	if !sameBytes {
		err = errors.Join(err, runOnChange(ctx, t.OnChange, onChangeTimeout))
	}
	return true, err
}

// read returns a file's bytes and access, or nil and the access of a new file.
func read(path string) ([]byte, access, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, access{uid: unset, gid: unset, mode: newFileMode}, nil
	}
	if err != nil {
		return nil, access{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, access{}, err
	}
	content := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	_, err = io.Copy(content, f)
	return content.Bytes(), accessOf(info), err
}

func writeStream(ctx context.Context, path string, content []byte) error {
	// Without O_NONBLOCK, opening a pipe that nobody reads would wait for ever.
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return hint.With(err, "it is not a regular file and takes no output; name a regular file")
	}
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	_, err = f.Write(content)
	return errors.Join(err, f.Close())
}
