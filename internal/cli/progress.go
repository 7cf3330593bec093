package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/printable"
	"github.com/trustctl/trustctl/internal/rotation"
	"github.com/trustctl/trustctl/internal/rpc"
)

const (
	pollInterval = 200 * time.Millisecond
	// How long a command outwaits an agent that is restarting.
	agentPatience = 2 * time.Minute
)

// rotationFlags are those that both rotations have.
type rotationFlags struct {
	status, abort bool
	skip          []string
	asJSON        *bool
}

func (f *rotationFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.BoolVar(&f.status, "status", false, "show where the rotation stands, and change nothing")
	flags.StringArrayVar(&f.skip, "skip", nil, "do not wait for `NODE` (repeatable)")
	flags.BoolVar(&f.abort, "abort", false, "go back, as carefully as it went forward")
	f.asJSON = flags.Bool("json", false, "with --status, print JSON")
	command.MarkFlagsMutuallyExclusive("status", "abort")
	command.MarkFlagsMutuallyExclusive("status", "skip")
}

func (a *app) printRotation(report rotation.Report, asJSON bool) error {
	if asJSON {
		report.Nodes = orEmpty(report.Nodes)
		return a.printJSON(report)
	}
	a.say("%s", headline(report))
	if len(report.Nodes) > 0 {
		if err := a.printColumns([]column{{"NODE", whole}, {"STATE", stateWord}, {"DETAIL", prose}}, nodeRows(report.Nodes)); err != nil {
			return err
		}
	}
	if report.Fault != "" {
		fmt.Fprintln(a.stdout, screenOf(a.stdout).paint(red, "problem:"), printable.Line(report.Fault))
		a.say("hint: %s", report.Hint)
	}
	return nil
}

func headline(report rotation.Report) string {
	if !report.Active {
		return report.Title
	}
	return fmt.Sprintf("%s, step %d of %d: %s", report.Title, report.Step, report.Steps, report.Doing)
}

func nodeRows(nodes []rotation.NodeState) (rows [][]string) {
	for _, node := range nodes {
		rows = append(rows, []string{node.Node, string(node.State), node.Detail})
	}
	return rows
}

// follow shows a rotation until it ends or meets a fault. The agent does the
// work, so leaving early stops nothing.
func (a *app) follow(ctx context.Context, poll func() (rotation.Report, error)) error {
	show := (&plainProgress{app: a}).show
	if file, ok := a.stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		show = (&liveProgress{terminal: file}).show
	}
	for answered := time.Now(); ; {
		report, err := poll()
		switch {
		case ctx.Err() != nil:
			return hint.With(errors.New("interrupted; the rotation goes on without this command"),
				"see it with --status, or undo it with --abort")
		case rpc.IsFinal(err), err != nil && time.Since(answered) > agentPatience:
			return err
		case err != nil:
		case report.Fault != "":
			if report.Active {
				show(report)
			}
			return hint.With(errors.New(report.Fault), "%s", report.Hint)
		case !report.Active:
			a.say("%s", report.Title)
			return nil
		default:
			answered = time.Now()
			show(report)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pollInterval):
		}
	}
}

// plainProgress prints a line for each thing that changes.
type plainProgress struct {
	*app
	headline string
	shown    map[string]rotation.NodeState
}

func (p *plainProgress) show(report rotation.Report) {
	if line := headline(report); line != p.headline {
		p.note("%s", line)
		p.headline, p.shown = line, map[string]rotation.NodeState{}
	}
	for _, node := range report.Nodes {
		if p.shown[node.Node] == node {
			continue
		}
		if p.shown[node.Node] = node; node.Detail == "" {
			p.note("  %s: %s", node.Node, node.State)
		} else {
			p.note("  %s: %s: %s", node.Node, node.State, node.Detail)
		}
	}
}

// liveProgress redraws a table in place.
type liveProgress struct {
	terminal *os.File
	headline string
	lines    int
}

func (p *liveProgress) show(report rotation.Report) {
	width, height, err := term.GetSize(int(p.terminal.Fd()))
	if err != nil || width < 32 || height < 8 {
		width, height = 80, 24
	}
	// What has scrolled off cannot be redrawn, so the awaited nodes go first.
	nodes := slices.Clone(report.Nodes)
	hidden := max(0, len(nodes)-(height-5))
	if hidden > 0 {
		awaited := slices.DeleteFunc(slices.Clone(nodes), func(n rotation.NodeState) bool { return !n.IsAwaited() })
		nodes = append(awaited, slices.DeleteFunc(nodes, rotation.NodeState.IsAwaited)...)[:height-5]
	}
	// A line that wrapped could not be redrawn either.
	view := screen{colour: colourWanted(), width: min(width-1, pageWidth)}
	text := keepStart(printable.Line(headline(report)), width-1) + "\n" +
		view.table([]column{{"NODE", cutEnd}, {"STATE", stateWord}, {"DETAIL", cutEnd}}, nodeRows(nodes))
	if hidden > 0 {
		text += fmt.Sprintf("and %d more\n", hidden)
	}
	// The headline alone is left of a step that is over.
	up := p.lines
	if line := headline(report); line != p.headline {
		p.headline, up = line, max(0, p.lines-1)
	}
	var out bytes.Buffer
	if up > 0 {
		fmt.Fprintf(&out, "\x1b[%dF\x1b[J", up)
	}
	out.WriteString(text)
	p.lines = strings.Count(text, "\n")
	_, _ = io.Copy(p.terminal, &out)
}
