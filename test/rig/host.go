package rig

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

// A Host has a network, mounts and a name of its own, and shares the rest with the test.
// Its commands run as root, if need be that of a user namespace.
type Host struct {
	Addr netip.Addr

	t testing.TB
	// holder keeps the namespaces alive. They have no name, so they end with the test.
	holder *Process
}

// newHost makes namespaces inside those of parent, which may be nil.
func newHost(t testing.TB, parent *Host) *Host {
	t.Helper()
	args := []string{"--net", "--mount", "--uts", "sh", "-c", "echo unshared && exec sleep infinity"}
	if parent == nil && os.Getuid() != 0 {
		args = append([]string{"--map-root-user"}, args...)
	}
	cmd := Command(t, "unshare", args...)
	if parent != nil {
		cmd = parent.Enter(cmd)
	}
	h := &Host{t: t, holder: Start(t, "a host's namespaces", cmd)}
	// Until then, entering the holder would lead into this machine's own network.
	h.holder.Await(func() error {
		if log := h.holder.Log(); !strings.Contains(log, "unshared\n") {
			return fmt.Errorf("no namespaces yet: %s", log)
		}
		return nil
	})
	h.ip("link set lo up")
	return h
}

func (h *Host) pid() string { return strconv.Itoa(h.holder.cmd.Process.Pid) }

// Enter returns a command that runs cmd on the host, as the same process, with
// cmd's folder and environment.
func (h *Host) Enter(cmd *exec.Cmd) *exec.Cmd {
	h.t.Helper()
	if !h.holder.Running() {
		h.t.Fatal("the host's namespaces are gone")
	}
	args := []string{"--target", h.pid(), "--net", "--mount", "--uts"}
	if os.Getuid() != 0 {
		args = append(args, "--user", "--preserve-credentials")
	}
	if cmd.Dir != "" {
		args = append(args, "env", "--chdir", cmd.Dir)
	}
	inside := Command(h.t, "nsenter", append(append(args, cmd.Path), cmd.Args[1:]...)...)
	inside.Env, inside.Stdin = cmd.Env, cmd.Stdin
	return inside
}

// Command is [Command] on the host.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	h.t.Helper()
	return h.Enter(Command(h.t, program, args...))
}

// Run runs a program on the host.
func (h *Host) Run(program string, args ...string) Result {
	h.t.Helper()
	return Run(h.t, h.Command(program, args...))
}

func (h *Host) ip(commands ...string) {
	h.t.Helper()
	cmd := h.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	Run(h.t, cmd).OK()
}
