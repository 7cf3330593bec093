package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/cli/term"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/printable"
	"github.com/trustctl/trustctl/internal/slice"
	"github.com/trustctl/trustctl/internal/snapshot"
	"github.com/trustctl/trustctl/internal/snapshot/follow"
)

const (
	urlVariable = "TRUSTCTL_SNAPSHOT_URL"
	// A failure that lasts is printed again this often, with the file's age.
	reminderInterval = time.Hour
)

func (a *app) followCommand() *cobra.Command {
	var options follow.Options
	var fleet string
	var once bool
	every := time.Minute
	command := &cobra.Command{
		Use:   "follow URL",
		Short: "Keep a known_hosts file current from a snapshot's URL, outside the fleet",
		Long: `Keep a known_hosts file current from the snapshot at a URL or a path. It needs no root,
agent or settings, and touches only the block between "# BEGIN trustctl" and
"# END trustctl".

It remembers what it has seen in .NAME.trustctl.follow beside the file, so an older
snapshot undoes nothing, and one from a signer that it knows was removed is refused.
If the URL fails, the file stays as it was. Give a URL that holds a password in
$TRUSTCTL_SNAPSHOT_URL, and not as an argument, which other users can see.`,
		Example: `  trustctl follow http://admin.example.org:7982/snapshot --fleet "$FLEET_ID" -o ~/.ssh/known_hosts
  trustctl follow https://example.org/fleet.snapshot --fleet "$FLEET_ID" --output known_hosts --once`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if every == 0 {
				return usage(hint.With(errors.New("--every must be more than 0"), "write a duration such as 1m, or give --once"))
			}
			if err := a.completeFollowOptions(&options, fleet, args); err != nil {
				return usage(err)
			}
			if err := checkReplaceable(options.Path); err != nil {
				return err
			}
			follower, err := follow.New(options)
			if err != nil {
				return err
			}
			log := followLog{app: a, follower: follower}
			if !once {
				follower.Run(command.Context(), every, log.report)
				return nil
			}
			out, err := follower.Update(command.Context())
			if log.report(out, err); err != nil {
				return errFound
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVar(&fleet, "fleet", "", "the fleet `ID` that each snapshot must have")
	flags.StringVarP(&options.Path, "output", "o", "", "the known_hosts `FILE` to keep")
	durationFlag(command, &every, "every", "ask this often")
	flags.BoolVar(&once, "once", false, "update the file once, and exit 1 if that fails")
	durationFlag(command, &options.MaxAge, "max-age", "refuse a snapshot that no signer has confirmed within this time")
	flags.BoolVar(&options.Hash, "hash", false, "hash the names, the same way on every run")
	return command
}

func (a *app) completeFollowOptions(options *follow.Options, fleet string, args []string) (err error) {
	address := append(args, os.Getenv(urlVariable))[0]
	switch {
	case address == "":
		return hint.With(errors.New("follow needs a URL or a path"), "give it as an argument, or in $%s", urlVariable)
	case fleet == "":
		return hint.With(errors.New("follow needs --fleet ID"), whereFleetID)
	case options.Path == "" || options.Path == "-":
		return hint.With(errors.New("follow needs --output FILE"), "name the file to keep, such as ~/.ssh/known_hosts")
	}
	if options.Fleet, err = parseFleetID(fleet); err != nil {
		return err
	}
	path, err := snapshot.PathOf(address)
	if err = cmp.Or(err, checkNoTilde(path), checkNoTilde(options.Path)); err != nil {
		return err
	}
	if path != "" {
		options.Source = snapshot.File{Path: path, Fleet: options.Fleet}
	} else if options.Source, err = snapshot.NewRemote(address, options.Fleet); err != nil {
		return err
	}
	// The default file is an agent's, and may be closed to this user.
	settings := config.Default()
	if a.configPath != "" || os.Getenv("TRUSTCTL_CONFIG") != "" {
		if settings, err = a.config(); err != nil {
			return err
		}
	}
	a.Warn(settings.Warnings()...)
	options.Settings = settings.KnownHosts
	return nil
}

// A followLog prints what differs from the update before, so that a quiet follower is silent.
type followLog struct {
	*app
	follower *follow.Follower

	working  bool
	warnings []string
	failure  string
	failedAt time.Time
}

func (l *followLog) report(out follow.Outcome, err error) {
	if err != nil {
		if l.working || err.Error() != l.failure || time.Since(l.failedAt) > reminderInterval {
			l.Fail(fmt.Errorf("%w\n%s", err, l.age()), nextStep(err, "trustctl follow"))
			l.failure, l.failedAt = err.Error(), time.Now()
		}
		l.working = false
		return
	}
	l.Warn(slice.Without(out.Warnings, l.warnings)...)
	if out.Changed || !l.working || len(out.Warnings) < len(l.warnings) {
		state, age := "unchanged", ""
		if out.Changed {
			state = "updated"
		}
		if at := l.follower.CurrentAt(); !at.IsZero() {
			age = ", current " + agoAndAt(at)
		}
		l.Note("%s is %s: %s%s", l.follower.Path, state, term.Count(out.Nodes, "node"), age)
	}
	l.working, l.warnings = true, out.Warnings
}

func (l *followLog) age() string {
	path, at := l.follower.Path, l.follower.CurrentAt()
	if _, err := os.Stat(path); err != nil || at.IsZero() {
		return fileAge(path)
	}
	return fmt.Sprintf("%s stays as it was, last known to be current %s", printable.Line(path), agoAndAt(at))
}
