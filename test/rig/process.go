package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const logLinesShown = 60

// Process is a program running in the background.
type Process struct {
	t       testing.TB
	name    string
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

// Start runs a command until the test ends, and prints the end of its output
// under name if the test fails. A Go panic in that output fails the test.
func Start(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: name, logPath: filepath.Join(Dir(t), "log")}
	check(t, p.launch(cmd))
	t.Cleanup(func() {
		p.Kill()
		if strings.Contains(p.Log(), "\ngoroutine ") {
			t.Errorf("%s panicked:\n%s", name, p.Log())
		} else if t.Failed() {
			lines := strings.SplitAfter(p.Log(), "\n")
			t.Logf("log of %s:\n%s", name, strings.Join(lines[max(0, len(lines)-logLinesShown):], ""))
		}
	})
	return p
}

// launch starts cmd as this process, adding to the log of any earlier run.
func (p *Process) launch(cmd *exec.Cmd) error {
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	done := make(chan struct{})
	p.cmd, p.done = cmd, done
	go func() {
		_ = cmd.Wait() // the status is read from ProcessState
		close(done)
	}()
	return nil
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Await is [Eventually], but fails at once if the process exits.
func (p *Process) Await(condition func() error) {
	p.t.Helper()
	Eventually(p.t, func() error {
		p.t.Helper()
		if !p.Running() {
			p.t.Fatalf("%s ended: %v", p.name, p.cmd.ProcessState)
		}
		return condition()
	})
}

// Log returns all that the process has printed.
func (p *Process) Log() string {
	p.t.Helper()
	return ReadFile(p.t, p.logPath)
}

// WaitForLog waits until the process has printed text.
func (p *Process) WaitForLog(text string) {
	p.t.Helper()
	WaitForText(p.t, p.logPath, text)
}

// Signal sends a signal to the process, which must be running.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(signal))
}

// Stop sends SIGTERM, waits, and returns the exit status.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("%s still runs %v after SIGTERM", p.name, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process as kill -9 does, if it still runs.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// ResidentBytes returns the memory that the process holds now.
func (p *Process) ResidentBytes() int {
	p.t.Helper()
	statm := strings.Fields(ReadFile(p.t, "/proc/"+strconv.Itoa(p.cmd.Process.Pid)+"/statm"))
	pages, err := strconv.Atoi(statm[1])
	check(p.t, err)
	return pages * os.Getpagesize()
}
