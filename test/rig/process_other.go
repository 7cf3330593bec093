//go:build !linux

package rig

import (
	"os/exec"
	"syscall"
)

// Elsewhere the rig compiles, but only Linux gives it all of 127.0.0.0/8.

func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

func runAs(cmd *exec.Cmd, uid, gid uint32) {
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: gid}
}
