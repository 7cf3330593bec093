package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Backup copies the file at path, with its owner and mode, to path plus suffix.
// It does nothing if there is no such file, and never replaces an earlier copy.
func Backup(path, suffix string) error {
	final, isStream, err := locate(path)
	if err != nil || isStream {
		return err
	}
	content, have, err := read(final)
	if err != nil || content == nil {
		return err
	}
	copyPath := path + suffix
	for n := 2; ; n++ {
		earlier, _, err := read(copyPath)
		if _, linkErr := os.Lstat(copyPath); errors.Is(linkErr, fs.ErrNotExist) {
			break
		}
		if err != nil || string(earlier) == string(content) {
			return err
		}
		copyPath = fmt.Sprintf("%s%s.%d", path, suffix, n)
	}
	if err := replace(copyPath, content, have); err != nil {
		return err
	}
	return syncFolderOf(copyPath)
}
