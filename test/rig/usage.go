package rig

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// clockTick is the unit of times in /proc, the same on every Linux we run on.
const clockTick = 10 * time.Millisecond

// CPUTime returns the user and system time that the process has used.
func (p *Process) CPUTime() time.Duration {
	p.t.Helper()
	stat := p.procFile("stat")
	// Counting starts after the program's name, which may hold spaces.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	return time.Duration(p.number(fields[11])+p.number(fields[12])) * clockTick
}

// DiskBytesWritten returns how much the process has sent towards a disk, by
// whole pages. Writes to sockets, pipes and tmpfs do not count.
func (p *Process) DiskBytesWritten() int {
	p.t.Helper()
	_, after, found := strings.Cut(p.procFile("io"), "\nwrite_bytes:")
	if !found {
		p.t.Fatal("this kernel does not count a process's disk writes")
	}
	return p.number(strings.Fields(after)[0])
}

func (p *Process) procFile(name string) string {
	p.t.Helper()
	return ReadFile(p.t, fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, name))
}

func (p *Process) number(text string) int {
	p.t.Helper()
	n, err := strconv.Atoi(text)
	check(p.t, err)
	return n
}

// BytesRead returns how much the process has read, from sockets and files alike.
func (p *Process) BytesRead() int {
	p.t.Helper()
	return p.number(strings.Fields(p.procFile("io"))[1])
}
