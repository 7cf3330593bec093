package rig

import (
	"fmt"
	"strings"
)

// PeakResidentBytes returns the most memory that the process has ever had resident.
func (p *Process) PeakResidentBytes() int {
	p.t.Helper()
	_, peak, _ := strings.Cut(ReadFile(p.t, fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)), "VmHWM:")
	var kibibytes int
	_, err := fmt.Sscan(peak, &kibibytes)
	check(p.t, err)
	return kibibytes << 10
}
