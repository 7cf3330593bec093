//go:build linux && amd64

package test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trustctl/trustctl/test/rig"
)

// shiftedBinary returns a copy of trustctl whose time.Now is off by shift, for TLS
// and every library too. Go ignores libfaketime, and an overlay of package time
// would compile everything again. So this changes the constant with which time.Now
// turns the kernel's seconds since 1970 into its own since 1885.
func shiftedBinary(t *testing.T, shift time.Duration) string {
	program := sure(os.ReadFile(rig.Binary(t)))
	file := sure(elf.NewFile(bytes.NewReader(program)))
	symbols, text := sure(file.Symbols()), file.Section(".text")
	now := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "time.Now" })]
	code := program[now.Value-text.Addr+text.Offset:][:now.Size]
	epoch := -time.Date(1885, 1, 1, 0, 0, 0, 0, time.UTC).Unix()
	constant := binary.LittleEndian.AppendUint32(nil, uint32(epoch))
	if !bytes.Contains(code, constant) {
		t.Fatal("time.Now no longer holds the constant that this test changes")
	}
	copy(code, bytes.ReplaceAll(code, constant, binary.LittleEndian.AppendUint32(nil, uint32(epoch+int64(shift.Seconds())))))
	path := filepath.Join(rig.Dir(t), "trustctl")
	rig.WriteFile(t, path+".bytes", string(program))
	// A file that this process wrote may be open in a child of another test, and could not be run.
	rig.Run(t, rig.Command(t, "install", path+".bytes", path)).OK()
	return path
}

func TestFaultClocksYearsOff(t *testing.T) {
	t.Parallel()
	const decade = 3653 * 24 * time.Hour
	ahead, behind := shiftedBinary(t, decade), shiftedBinary(t, -decade)
	f := rig.NewFleet(t)
	signer, slow, fast := f.Node("signer"), f.Node("slow"), f.Node("fast")
	slow.Binary, fast.Binary = behind, ahead
	began := time.Now()
	f.Start()
	for n, shift := range map[*rig.Node]time.Duration{slow: -decade, fast: decade} {
		logged := func(at time.Time) bool { return strings.Contains(n.Logs(), fmt.Sprint(at.Add(shift).Year(), "-")) }
		if !logged(began) && !logged(time.Now()) {
			t.Fatalf("the clock of %s is not shifted:\n%s", n.Name, n.Logs())
		}
	}
	checkPromises(t, f)

	// What was signed in the future must not outrank what is signed after it.
	for _, clock := range []string{ahead, behind} {
		slow.Binary, fast.Binary, signer.Binary = fast.Binary, slow.Binary, clock
		for _, n := range f.Nodes {
			n.Stop()
			n.Start()
			n.ReplaceHostKey()
		}
		f.Converge()
	}
	checkPromises(t, f)
}
