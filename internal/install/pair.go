package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const swapPrefix = ".trustctl-swap-"

// A File is a target and what it is to hold.
type File struct {
	Target
	Content []byte
}

// WritePair installs a certificate and its key so that the two on disk match at
// every moment, even after a crash.
//
// While the key stays, that takes one rename. For a new key both names become
// links through one directory link, which is swapped, and then plain files again.
// OnChange is not run.
func WritePair(ctx context.Context, certificate, key File) (changed bool, err error) {
	certificate.OnChange, key.OnChange = nil, nil
	swapped, err := swapPair(certificate, key)
	if err != nil {
		return false, fmt.Errorf("%s: %w", key.Path, err)
	}
	keyChanged, err := Write(ctx, key.Target, key.Content)
	if err != nil {
		return swapped, err
	}
	certificateChanged, err := Write(ctx, certificate.Target, certificate.Content)
	return swapped || keyChanged || certificateChanged, err
}

// A half is one file of a pair.
type half struct {
	path, name string
	old, next  []byte
	have, want access
}

func halfOf(f File, name string) (h half, err error) {
	h.name, h.next = name, f.Content
	if h.want, err = wantedAccess(f.Target); err != nil {
		return h, err
	}
	var isStream bool
	if h.path, isStream, err = locate(f.Path); err != nil {
		return h, err
	} else if isStream {
		return h, errors.New("it is not a regular file")
	}
	h.old, h.have, err = read(h.path)
	h.want = h.want.or(h.have)
	return h, err
}

// swapPair replaces a whole pair that has another key, and otherwise does nothing.
func swapPair(certificateFile, keyFile File) (swapped bool, err error) {
	certificate, err := halfOf(certificateFile, "certificate")
	if err != nil {
		return false, err
	}
	key, err := halfOf(keyFile, "key")
	if err != nil {
		return false, err
	}
	pair := []half{certificate, key}
	folder := filepath.Join(filepath.Dir(key.path), swapPrefix+filepath.Base(key.path))
	// A crash may have left the links of an earlier swap.
	if err := unlinkPair(pair, folder); err != nil {
		return false, err
	}
	if key.old == nil || certificate.old == nil || bytes.Equal(key.old, key.next) {
		return false, nil
	}
	for _, h := range pair {
		err = errors.Join(err,
			replace(filepath.Join(folder, "old", h.name), h.old, h.have),
			replace(filepath.Join(folder, "new", h.name), h.next, h.want))
	}
	current := filepath.Join(folder, "current")
	for _, step := range []func() error{
		func() error { return syncFolderOf(filepath.Join(folder, "old", key.name)) },
		func() error { return syncFolderOf(filepath.Join(folder, "new", key.name)) },
		func() error { return link(folder, current, filepath.Join(folder, "old")) },
		func() error { return link(folder, certificate.path, filepath.Join(current, certificate.name)) },
		func() error { return link(folder, key.path, filepath.Join(current, key.name)) },
		func() error { return link(folder, current, filepath.Join(folder, "new")) },
	} {
		if err == nil {
			err = step()
		}
	}
	return err == nil, errors.Join(err, unlinkPair(pair, folder))
}

// link makes path a link to target in one step. The link is relative, so that it
// works in a container that mounts only the folder.
func link(scratch, path, target string) error {
	relative, err := filepath.Rel(filepath.Dir(path), target)
	if err != nil {
		return err
	}
	temp := filepath.Join(scratch, "link")
	if err := os.Symlink(relative, temp); err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	return syncFolderOf(path)
}

// unlinkPair turns links into folder back into plain files, and deletes folder.
func unlinkPair(pair []half, folder string) error {
	for _, h := range pair {
		if target, err := os.Readlink(h.path); err != nil || !isSwapLink(target) {
			continue
		}
		content, have, err := read(h.path)
		switch {
		case err == nil && content == nil:
			err = os.Remove(h.path)
		case err == nil:
			err = errors.Join(replace(h.path, content, have), syncFolderOf(h.path))
		}
		if err != nil {
			return err
		}
	}
	return os.RemoveAll(folder)
}

func isSwapLink(target string) bool { return strings.Contains(target, swapPrefix) }
