package cli

import (
	"io"
	"os"

	"golang.org/x/term"
)

// A screen is what an output can show.
type screen struct {
	terminal bool
	colour   bool
	width    int
}

func screenOf(output io.Writer) screen {
	file, ok := output.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return screen{width: pageWidth}
	}
	return screen{terminal: true, colour: colourWanted(), width: pageWidth}
}

func colourWanted() bool { return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" }

// A colour is an SGR parameter; the zero colour is the terminal's own.
type colour string

const (
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

var stateColours = map[string]colour{
	"alive": green, "done": green,
	"waiting": yellow, "skipped": yellow,
	"unreachable": red, "failed": red, "problem": red,
}

func (s screen) paint(c colour, text string) string {
	if !s.colour || c == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}
