package install

import (
	"context"
	"io/fs"
	"os"
)

// A Stamp tells a file that was just installed from any that has been there
// since, without reading it. The zero Stamp matches no file.
type Stamp struct{ info fs.FileInfo }

// Update is like the function, and makes s the stamp of what it writes.
func (s *Stamp) Update(ctx context.Context, t Target, edit func(existing []byte) ([]byte, error)) (changed bool, err error) {
	*s = Stamp{}
	changed, err = update(ctx, t, edit, s)
	return changed, explain(t, err)
}

// Matches reports whether the file at path is the stamped one, untouched.
func (s *Stamp) Matches(path string) bool {
	if s.info == nil {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, s.info) && info.Size() == s.info.Size() &&
		info.ModTime().Equal(s.info.ModTime()) && accessOf(info) == accessOf(s.info)
}
