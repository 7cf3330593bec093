// Package cli is trustctl's commands. They parse and print, and decide nothing.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/cli/term"
	"github.com/trustctl/trustctl/internal/control"
	"github.com/trustctl/trustctl/internal/control/nodeview"
	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/version"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

// A usageError is a mistake in a flag, an argument or the config.
type usageError struct{ error }

func (u usageError) Unwrap() error { return u.error }

func usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// errFound exits 1 with no message, after a command has printed what it found.
var errFound = errors.New("found a fault")

// An app is one run of the program.
type app struct {
	term.Terminal
	configPath string
	// replacing is the --output of a command that makes a file.
	replacing string
	// started is set once cobra has accepted the command line.
	started bool
}

// Main runs one command and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends a command that is slow to stop.

	a := &app{Terminal: term.Terminal{In: stdin, Out: stdout, Err: stderr}}
	root := a.root()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if errors.Is(err, errFound) {
		return exitFailed
	}
	a.Fail(err, nextStep(err, command.CommandPath()))
	if _, isUsage := errors.AsType[usageError](err); isUsage || !a.started {
		return exitUsage
	}
	return exitFailed
}

func (a *app) root() *cobra.Command {
	root := group("trustctl", "Keep a fleet's SSH known_hosts and CA bundles right")
	addTask(root, "Start a fleet", a.demoCommand(), a.initCommand(), a.tokenCommand(), a.ruleCommand(), a.joinCommand(), a.agentCommand(), a.importCommand())
	addTask(root, "See how it is", a.statusCommand(), a.nodesCommand(), a.historyCommand(), a.certsCommand(), a.doctorCommand(), a.explainCommand(), a.reportCommand())
	addTask(root, "Change whom it trusts", a.nodeCommand(), a.hostCommand(), a.fleetCommand(), a.hostkeyCommand(), a.sshCACommand(), a.keyCommand(), a.gossipKeyCommand(), a.caCommand(), a.certCommand(), a.signerCommand())
	addTask(root, "Retire or copy this machine", a.leaveCommand(), a.resetCommand(), a.acceptMachineCommand())
	addTask(root, "Write files and backups", a.renderCommand(), a.exportCommand(), a.followCommand(), a.backupCommand(), a.restoreCommand(), a.acceptRollbackCommand())
	root.Version = version.Text()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetVersionTemplate("trustctl {{.Version}}\n")
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	root.PersistentFlags().StringVar(&a.configPath, "config", "", "settings `FILE` (default $TRUSTCTL_CONFIG, or /etc/trustctl/config.yaml)")
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		// cobra checks these only after this hook.
		if err := errors.Join(command.ValidateRequiredFlags(), command.ValidateFlagGroups()); err != nil {
			return err
		}
		a.started = true
		return nil
	}
	describeRoot(root)
	return root
}

// group makes a command that only holds others. By default, cobra answers a
// mistyped subcommand with help and exit status 0.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{
		Use: name, Short: short, Example: firstExamples(commands), Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return command.Help()
			}
			err := fmt.Errorf("unknown command %q for %q", args[0], command.CommandPath())
			if near := command.SuggestionsFor(args[0]); len(near) > 0 {
				err = hint.With(err, `did you mean "%s %s"?`, command.CommandPath(), near[0])
			}
			return usage(err)
		},
	}
	parent.AddCommand(commands...)
	return parent
}

func (a *app) config() (*config.Config, error) {
	settings, err := config.Load(a.configPath)
	return settings, usage(err)
}

// withConfig makes a RunE that first loads the settings.
func (a *app) withConfig(run func(ctx context.Context, settings *config.Config, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		settings, err := a.config()
		if err != nil {
			return err
		}
		return run(command.Context(), settings, args)
	}
}

// fleet returns what this node knows, whether or not its agent runs.
func (a *app) fleet(ctx context.Context) (*nodeview.State, error) {
	settings, err := a.config()
	if err != nil {
		return nil, err
	}
	return nodeview.Load(ctx, datadir.Dir(settings.DataDir), append(nodeview.KeptFiles(settings), a.replacing)...)
}

// call calls this node's agent.
func call[Request, Reply any](ctx context.Context, a *app, method rpc.Method[Request, Reply], request Request) (reply Reply, err error) {
	settings, err := a.config()
	if err != nil {
		return reply, err
	}
	return control.Call(ctx, datadir.Dir(settings.DataDir), method, request)
}

// list completes a command that prints what load returns, as a table or as JSON.
func list[Item any](a *app, command *cobra.Command, columns []term.Column, load func(context.Context) ([]Item, error), row func(Item) []string) *cobra.Command {
	asJSON := jsonFlag(command)
	command.Args = cobra.NoArgs
	command.RunE = func(command *cobra.Command, _ []string) error {
		items, err := load(command.Context())
		if err != nil {
			return err
		}
		return term.PrintList(a.Terminal, *asJSON, items, columns, row)
	}
	return command
}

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
