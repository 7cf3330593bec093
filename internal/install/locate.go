package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/trustctl/trustctl/internal/hint"
)

const maxLinks = 40

// locate follows symbolic links, dangling ones too, to the name that must be
// replaced, or finds that path is a stream, which must not be.
func locate(path string) (final string, isStream bool, err error) {
	// The kernel follows the links first, so that its rules on links in shared
	// folders such as /tmp apply.
	info, err := os.Stat(path)
	switch {
	case path == "" || strings.HasSuffix(path, "/"):
		return "", false, hint.With(errors.New("the path names no file"), "end the path with a file name")
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return "", false, err
	case info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe) != 0:
		return "", true, nil
	case info.IsDir():
		return "", false, hint.With(errors.New("it is a folder"), "name a file inside it")
	case !info.Mode().IsRegular():
		return "", false, hint.With(errors.New("it is not a regular file"), "name a regular file")
	}
	return follow(path, maxLinks)
}

func follow(path string, linksLeft int) (final string, isStream bool, err error) {
	if linksLeft == 0 {
		return "", false, syscall.ELOOP
	}
	// Nothing is cleaned before its folder is resolved: ".." after a link
	// leaves the link's target.
	parent, name := filepath.Split(strings.TrimRight(path, "/"))
	folder, err := filepath.EvalSymlinks(parent + ".")
	if errors.Is(err, fs.ErrNotExist) && parent != "" {
		folder, _, err = follow(parent, linksLeft-1)
	}
	if err != nil {
		return "", false, err
	}
	if holdsDescriptors(folder) {
		return "", true, nil
	}
	path = filepath.Join(folder, name)
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		link, err := os.Readlink(path)
		if err != nil {
			return "", false, err
		}
		if isSwapLink(link) {
			return path, false, nil
		}
		if err := checkLinkOwner(path, info); err != nil {
			return "", false, err
		}
		if !filepath.IsAbs(link) {
			link = folder + "/" + link
		}
		return follow(link, linksLeft-1)
	}
	return path, false, nil
}

// checkLinkOwner keeps the owner of a folder, such as etcd's user, from pointing
// root's write, and the chown that comes with it, at a file that is not theirs.
func checkLinkOwner(path string, link fs.FileInfo) error {
	owner := accessOf(link).uid
	if owner == 0 || owner == os.Geteuid() {
		return nil
	}
	if target, err := os.Stat(path); err == nil && accessOf(target).uid == owner {
		return nil
	}
	return hint.With(fmt.Errorf("it is a link that user %d made to a file that is not theirs", owner),
		"delete the link, or give it to root with chown -h")
}

// holdsDescriptors recognises where /dev/stdout leads. It looks like a regular
// file when output is redirected to one.
func holdsDescriptors(folder string) bool {
	return folder == "/dev/fd" || strings.HasPrefix(folder, "/proc/") && filepath.Base(folder) == "fd"
}
