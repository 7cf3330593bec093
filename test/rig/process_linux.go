package rig

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// runAs makes a child of root another user, who can still reach the test's
// files and a checkout in root's home.
func runAs(cmd *exec.Cmd, uid, gid uint32) {
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: gid}
	cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_DAC_OVERRIDE}
	// The capability applies only after an exec, so env makes the first one.
	cmd.Path, cmd.Args = "/usr/bin/env", append([]string{"env"}, cmd.Args...)
}
