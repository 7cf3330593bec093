package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/trustctl/trustctl/internal/hint"
)

// systemHints are for errors that reach the user as the operating system gave them.
var systemHints = []struct {
	cause error
	next  string
}{
	{os.ErrNotExist, "check the path, and that its folder exists"},
	{os.ErrPermission, "run it with sudo, or name a path that this user may use"},
	{syscall.EISDIR, "name a file, not a folder"},
	{syscall.ENOTDIR, "check the path: a part of it is a file, not a folder"},
	{os.ErrExist, "move that file away, or name another"},
	{syscall.ENOSPC, "free some space on that file system, and try again"},
	{syscall.EROFS, "name a path on a file system that can be written"},
	{syscall.EADDRINUSE, "stop the program that has the port, or set another port in the settings"},
	{syscall.ECONNREFUSED, "check the address, and that the service there is running"},
	{syscall.EHOSTUNREACH, "check the address, the route to it and any firewall"},
	{syscall.ENETUNREACH, "check the address, the route to it and any firewall"},
	{context.DeadlineExceeded, `try again; "trustctl doctor" checks the agent and the ports`},
}

// nextStep says what to do about an error of the command at path.
func nextStep(err error, path string) string {
	if next := hint.Of(err); next != "" {
		return next
	}
	for _, known := range systemHints {
		if errors.Is(err, known.cause) {
			return known.next
		}
	}
	return fmt.Sprintf(`see "%s --help"`, path)
}
