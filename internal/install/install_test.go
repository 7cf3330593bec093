package install

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/trustctl/trustctl/config"
)

var _ = Target(config.File{})

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, target Target, content string, wantChanged bool) {
	t.Helper()
	if changed, err := Write(t.Context(), target, []byte(content)); err != nil || changed != wantChanged {
		t.Fatalf("Write = %v, %v; want %v", changed, err, wantChanged)
	}
}

func expect(t *testing.T, path, content string, mode fs.FileMode) access {
	t.Helper()
	got, have, err := read(path)
	if err != nil || got == nil || string(got) != content || have.mode != mode {
		t.Fatalf("%s holds %q with mode %v (%v); want %q with %v", path, got, have.mode, err, content, mode)
	}
	return have
}

func TestNewFileAndFoldersIgnoreUmask(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a/b", strings.Repeat("n", 255))
	defer syscall.Umask(syscall.Umask(0o077))
	write(t, Target{Path: path}, "", true)
	expect(t, path, "", 0o644)
	if info, _ := os.Stat(filepath.Dir(path)); info.Mode().Perm() != 0o755 {
		t.Errorf("folder mode = %v", info.Mode())
	}
}

func TestOnlyNewBytesRunOnChange(t *testing.T) {
	t.Chdir(t.TempDir())
	target := Target{Path: "f", Mode: 0o640, OnChange: []string{"sh", "-c", `cat f >>runs; chmod 600 runs`}}
	write(t, target, "1", true)
	before, _ := os.Stat("f")
	write(t, target, "1", false)
	if after, _ := os.Stat("f"); !os.SameFile(before, after) {
		t.Error("a file that was right was rewritten")
	}
	must(t, os.Chmod("f", 0o666))
	write(t, target, "1", true)
	expect(t, "f", "1", 0o640)
	write(t, target, "2", true)
	expect(t, "runs", "12", 0o600)
}

func TestOwnerIsSetAndThenKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	target := Target{Path: path, Owner: "12345", Group: "root", Mode: 0o600}
	if os.Geteuid() != 0 {
		if _, err := Write(t.Context(), target, nil); err == nil {
			t.Fatal("an ordinary user gave a file away")
		}
		return
	}
	write(t, target, "1", true)
	must(t, os.Chown(path, 7, 7))
	write(t, target, "1", true)
	write(t, Target{Path: path}, "2", true)
	if have := expect(t, path, "2", 0o600); have.uid != 12345 || have.gid != 0 {
		t.Errorf("owner = %d:%d", have.uid, have.gid)
	}
}

func TestRefusalsInstallNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, errors.Join(os.Symlink("loop", "loop"), syscall.Mkfifo("pipe", 0o600)))
	for cause, target := range map[string]Target{
		`owner "no-such"`: {Path: "new/f", Owner: "no-such"},
		`group "no-such"`: {Path: "new/f", Group: "no-such"},
		"is a folder":     {Path: "."},
		"names no file":   {Path: "new/"},
		"symbolic links":  {Path: "loop"},
		"open pipe":       {Path: "pipe"},
	} {
		if changed, err := Write(t.Context(), target, []byte("x")); changed || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("Write = %v, %v; want %s", changed, err, cause)
		}
	}
	_, err := Update(t.Context(), Target{Path: "new/f"}, func(old []byte) ([]byte, error) {
		if old != nil {
			t.Error("an absent file is not nil")
		}
		return []byte("x"), fs.ErrInvalid
	})
	if entries, _ := os.ReadDir("."); len(entries) != 2 || !errors.Is(err, fs.ErrInvalid) {
		t.Errorf("left %v, with error %v", entries, err)
	}
}

func TestLinksAreFollowed(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, errors.Join(os.MkdirAll("real/deep", 0o755), os.Symlink("real/deep", "folder"),
		os.Symlink("../new/f", "real/deep/link"), os.Symlink("absent", "dangling")))
	for _, content := range []string{"dangling", "present"} {
		write(t, Target{Path: "folder/link"}, content, true)
		expect(t, "real/new/f", content, 0o644)
	}
	write(t, Target{Path: "dangling/f"}, "x", true)
	expect(t, "absent/f", "x", 0o644)
}

func TestDescriptorIsWrittenThrough(t *testing.T) {
	path := filepath.Join(t.TempDir(), "output")
	must(t, os.WriteFile(path, []byte("earlier "), 0o600))
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer f.Close()
	write(t, Target{Path: "/dev/fd/" + strconv.Itoa(int(f.Fd())), Mode: 0o666}, "later", true)
	expect(t, path, "earlier later", 0o600)
}

func TestOnlyAbandonedTemporaryFilesAreRemoved(t *testing.T) {
	t.Chdir(t.TempDir())
	abandoned, err := createLocked("f")
	must(t, errors.Join(err, abandoned.Close()))
	live, err := createLocked("f")
	must(t, err)
	defer live.Close()
	write(t, Target{Path: "f"}, "x", true)
	if left, _ := filepath.Glob(".f*"); len(left) != 1 || left[0] != filepath.Base(live.Name()) {
		t.Errorf("left %v, want %s", left, live.Name())
	}
}

func TestConcurrentWritersLeaveWholeFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	var writers sync.WaitGroup
	for i := range 32 {
		writers.Go(func() {
			_, err := Write(t.Context(), Target{Path: path}, bytes.Repeat([]byte{byte(i)}, 1<<16))
			if got, _ := os.ReadFile(path); err != nil || len(got) == 0 || bytes.Count(got, got[:1]) != 1<<16 {
				t.Errorf("read %d bytes after error %v", len(got), err)
			}
		})
	}
	writers.Wait()
}

func TestOnChangeFailure(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	target := Target{Path: path, OnChange: []string{"sh", "-c", `seq 9999; printf '%s\033' "$0" >&2; exit 3`, "$HOME"}}
	changed, err := Write(t.Context(), target, []byte("x"))
	if !changed || !errors.Is(err, ErrOnChange) || !strings.HasSuffix(err.Error(), `$HOME\x1b`) || len(err.Error()) > 2*maxOutput {
		t.Errorf("Write = %v, %v", changed, err)
	}
	expect(t, path, "x", 0o644)
	err = runOnChange(t.Context(), []string{"sleep", "600"}, time.Millisecond)
	if !errors.Is(err, ErrOnChange) || !strings.Contains(err.Error(), "stopped after") {
		t.Errorf("a command that hangs: %v", err)
	}
}

func BenchmarkUnchanged8MB(b *testing.B) {
	target, content := Target{Path: filepath.Join(b.TempDir(), "f")}, make([]byte, 8<<20)
	for b.Loop() {
		_, err := Write(b.Context(), target, content)
		must(b, err)
	}
}
