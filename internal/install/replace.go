package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

func replace(path string, content []byte, want access) error {
	return new(Stamp).replace(path, content, want)
}

func (s *Stamp) replace(path string, content []byte, want access) (err error) {
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	temp, err := createLocked(path)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = os.Remove(temp.Name())
		}
		_ = temp.Close() // Sync has reported any write error.
	}()
	if _, err := temp.Write(content); err != nil {
		return err
	}
	if err := want.applyTo(temp); err != nil {
		return err
	}
	if err := temp.Sync(); err != nil {
		return err
	}
	// Before the rename, after which others may write.
	if s.info, err = temp.Stat(); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}

// tempPrefix is hidden, and short enough to leave room for a random suffix.
func tempPrefix(path string) string {
	return fmt.Sprintf(".%.50s.trustctl-", filepath.Base(path))
}

// createLocked makes a temporary file beside path. Its lock dies with the
// process, which is how removeLeftovers tells it from an abandoned one.
func createLocked(path string) (*os.File, error) {
	for {
		temp, err := os.CreateTemp(filepath.Dir(path), tempPrefix(path)+"*")
		if err != nil {
			return nil, err
		}
		// Another writer may take it for a leftover just before it is locked.
		if !errors.Is(tryLock(temp), syscall.EWOULDBLOCK) {
			if _, err := os.Lstat(temp.Name()); !errors.Is(err, fs.ErrNotExist) {
				return temp, nil
			}
		}
		_ = temp.Close()
	}
}

func tryLock(f *os.File) error {
	return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}

// removeLeftovers deletes the temporary files of killed runs. They do no harm
// beyond their size, so failing to is no error.
func removeLeftovers(path string) {
	folder, prefix := filepath.Dir(path), tempPrefix(path)
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !entry.Type().IsRegular() {
			continue
		}
		f, err := os.OpenFile(filepath.Join(folder, entry.Name()), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		if tryLock(f) == nil {
			_ = os.Remove(f.Name())
		}
		_ = f.Close()
	}
}

// makeFolder differs from os.MkdirAll in ignoring the umask, which could hide a
// public file from its readers, and in syncing what it makes.
func makeFolder(folder string) error {
	_, err := os.Stat(folder)
	if !errors.Is(err, fs.ErrNotExist) || folder == filepath.Dir(folder) {
		return err
	}
	if err := makeFolder(filepath.Dir(folder)); err != nil {
		return err
	}
	if err := os.Mkdir(folder, newFolderMode); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := os.Chmod(folder, newFolderMode); err != nil {
		return err
	}
	return syncFolderOf(folder)
}

func syncFolderOf(path string) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
