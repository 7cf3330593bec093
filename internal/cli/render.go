package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/install"
	"github.com/trustctl/trustctl/internal/printable"
	"github.com/trustctl/trustctl/internal/snapshot/follow"
	"github.com/trustctl/trustctl/internal/ssh/knownhosts"
)

// An output is where a rendered file goes.
type output struct {
	path  string
	check bool
}

// A format is how a kind of file is written and compared.
type format int

const (
	textFile format = iota
	// A sharedFile has a block of ours among the lines of others.
	sharedFile
	// A markersFile is a sharedFile whose block has no host's own key.
	markersFile
	// A binaryFile cannot be shown on a terminal or in a diff.
	binaryFile
	// A privateFile is text that only its owner may read, until somebody changes its mode.
	privateFile
)

func (a *app) renderCommand() *cobra.Command {
	var out output
	// The parent is the default kind, and each needs flags of its own.
	command := a.renderKnownHostsCommand(&out)
	command.Use = "render [KIND]"
	command.Short = "Make a file once: known_hosts, or the KIND that is named"
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unknown kind of file %q", args[0])
		}
		return nil
	}
	command.AddCommand(
		a.renderKnownHostsCommand(&out), a.renderCABundleCommand(&out), a.renderSSHFPCommand(&out),
		a.renderEtcdDropInCommand(&out), a.renderEtcdctlEnvCommand(&out), a.renderLocksmithEnvCommand(&out),
		a.renderOpenSSLCommand(&out), a.renderKRLCommand(&out), a.renderCRLCommand(&out),
		a.renderSSHCACommand(&out), a.renderSSHDDropInCommand(&out),
	)
	flags := command.PersistentFlags()
	flags.StringVarP(&out.path, "output", "o", "", "write to `FILE` and not to standard output")
	flags.BoolVar(&out.check, "check", false, "write nothing; print a diff against --output, and exit 1 if there is one")
	return command
}

// emitting makes a RunE that prints, checks or installs what build returns.
func (a *app) emitting(out *output, format format, build func(ctx context.Context, args []string) ([]byte, error)) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		// This comes first because --check would print the key in its diff.
		if err := checkReplaceable(out.path); err != nil {
			return err
		}
		a.replacing = out.path
		content, err := build(command.Context(), args)
		if err != nil {
			return withFileAge(err, out.path)
		}
		file := install.File{Path: out.path, Content: content}
		if format == sharedFile || format == markersFile {
			file.Merge = knownhosts.WithBlock
		}
		if format == privateFile {
			if _, err := os.Stat(out.path); err != nil {
				file.Mode = 0o600
			}
		}
		switch toFile := out.path != "" && out.path != "-"; {
		case toFile && out.check:
			return a.check(file, format)
		case toFile:
			if err := checkOutput(out.path, format); err != nil {
				return err
			}
			return install.Write(command.Context(), file)
		case out.check:
			return usage(errors.New("--check needs --output FILE to compare with"))
		case format == binaryFile && a.OutIsTerminal():
			return usage(hint.With(errors.New("this kind of file is not text"), "add --output FILE, or pipe it to a program"))
		}
		_, err = a.Out.Write(content)
		return err
	}
}

// checkOutput refuses a write that would lose what is kept at path.
func checkOutput(path string, format format) error {
	if err := cmp.Or(usage(checkNoTilde(path)), follow.CheckNotFollowed(path)); err != nil || format != markersFile {
		return err
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // There are no lines to lose, and the write gives any cause.
	}
	lines, _, err := knownhosts.ReadFile(path)
	if slices.ContainsFunc(lines, func(line knownhosts.Line) bool { return line.InBlock && line.Marker == knownhosts.None }) {
		return hint.With(fmt.Errorf("trustctl's block in %s has host keys, which this would drop", path),
			`name another file; an agent and "trustctl render known-hosts" write the CA's lines too. To trust only the CA, delete the block first`)
	}
	return err
}

// checkNoTilde refuses a path that was meant for a shell to expand.
func checkNoTilde(path string) error {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return hint.With(fmt.Errorf("%s begins with a ~ that no shell has expanded", path),
			"write the whole path; launchd and systemd do not expand ~, nor does a shell in quotes or after =")
	}
	return nil
}

func (a *app) check(file install.File, format format) error {
	existing, err := os.ReadFile(file.Path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	wanted, err := file.Over(existing)
	if err != nil {
		return fmt.Errorf("%s: %w", file.Path, err)
	}
	switch {
	case bytes.Equal(existing, wanted):
		return nil
	case format == binaryFile:
		a.Say("%s differs from what is rendered", file.Path)
	default:
		fmt.Fprint(a.Out, printable.Lines(udiff.Unified(file.Path, file.Path+" (rendered)", string(existing), string(wanted))))
	}
	return errFound
}

func (a *app) renderKnownHostsCommand(out *output) *cobra.Command {
	var source hostSource
	var hash bool
	command := &cobra.Command{
		Use:   "known-hosts",
		Short: "OpenSSH known_hosts (the default)",
		Long: `Make OpenSSH known_hosts lines once, with the known_hosts settings.

Hosts come from the agent, or from data_dir when it is stopped. The flags that name
another source need no agent, fleet or root. --output and --check touch only the
block between "# BEGIN trustctl" and "# END trustctl".`,
		Example: `  trustctl render
  trustctl render known-hosts --hosts hosts.yaml --output ~/.ssh/known_hosts --check
  ssh-keyscan git.example.org | trustctl render --known-hosts - --hash`,
		Args: cobra.NoArgs,
		RunE: a.emitting(out, sharedFile, func(ctx context.Context, _ []string) ([]byte, error) {
			result, err := a.resolveHosts(ctx, source)
			switch {
			case err != nil:
				return nil, err
			case hash:
				return result.HashedKnownHosts()
			}
			return result.KnownHosts()
		}),
	}
	source.addFlags(command)
	command.Flags().BoolVar(&hash, "hash", false, "hash the names, the same way on every run")
	return command
}

func (a *app) renderSSHFPCommand(out *output) *cobra.Command {
	source := hostSource{namesOnly: true}
	command := &cobra.Command{
		Use:   "sshfp",
		Short: "SSHFP records for DNS, as ssh-keygen -r prints them",
		Long: `Make SSHFP records for the hosts that the known_hosts settings pick.

Names have no trailing dot, so load the records under "$ORIGIN .". --output replaces
the whole file.`,
		Example: `  trustctl render sshfp --output sshfp.zone
  ssh-keyscan git.example.org | trustctl render sshfp --known-hosts -`,
		Args: cobra.NoArgs,
		RunE: a.emitting(out, textFile, func(ctx context.Context, _ []string) ([]byte, error) {
			result, err := a.resolveHosts(ctx, source)
			if err != nil {
				return nil, err
			}
			records, warnings, err := result.SSHFP()
			a.Warn(warnings...)
			return records, err
		}),
	}
	source.addFlags(command)
	return command
}
