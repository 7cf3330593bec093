// Package agent is the daemon that runs on every node. It publishes the node's
// host keys, replicates what the fleet has signed, and keeps the node's files
// current. Run is all there is to it; the trustctl command calls nothing else.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/enrol"
	"github.com/trustctl/trustctl/internal/token"
	"github.com/trustctl/trustctl/internal/trust"
)

// An Option changes how Run works.
type Option func(*options)

type options struct {
	log    *slog.Logger
	tokens func() (source, text string, err error)
	reload <-chan *config.Config
}

// WithLogger sends the agent's log to log, and not to slog's default.
func WithLogger(log *slog.Logger) Option { return func(o *options) { o.log = log } }

// WithTokens lets a node that is in no fleet join one. read is called only then,
// so a token's file may be deleted once it is used. It returns the tokens, parted
// by white space, and a name for their source to use in errors.
func WithTokens(read func() (source, text string, err error)) Option {
	return func(o *options) { o.tokens = read }
}

// WithReload makes the agent take up each valid config that arrives on reload.
// Changes to data_dir and network wait for a restart.
func WithReload(reload <-chan *config.Config) Option { return func(o *options) { o.reload = reload } }

// Run runs the agent until ctx ends, and then returns nil. The caller must not
// change settings afterwards.
func Run(ctx context.Context, settings *config.Config, with ...Option) error {
	opts := options{log: slog.Default()}
	for _, apply := range with {
		apply(&opts)
	}
	if err := settings.Validate(); err != nil {
		return err
	}
	dir := datadir.Dir(settings.DataDir)
	lock, err := dir.LockAgent()
	if err != nil {
		return err
	}
	defer lock.Close()

	identity, err := dir.Identity()
	if errors.Is(err, datadir.ErrNoFleet) && opts.tokens != nil {
		if err := provideLists(ctx, settings, new(trust.View)); err != nil {
			opts.log.Warn("cannot write a revocation list", "error", err)
		}
		if err = join(ctx, settings, opts); err == nil {
			identity, err = dir.Identity()
		}
	}
	if err == nil {
		err = runMember(ctx, identity, settings, opts)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// join keeps trying while the signer cannot be reached, as at a first boot.
func join(ctx context.Context, settings *config.Config, opts options) error {
	source, text, err := opts.tokens()
	if err != nil {
		return err
	}
	tokens, err := token.ParseAll(source, text)
	if err != nil {
		return err
	}
	for retry := (backoff{first: time.Second, longest: time.Minute}); ; {
		result, err := enrol.Join(ctx, settings, tokens)
		if err == nil {
			opts.log.Info("joined the fleet", "fleet", result.Fleet.String(), "name", result.Name)
		}
		if !errors.Is(err, enrol.ErrUnreachable) {
			return err
		}
		opts.log.Warn("cannot join yet", "error", err)
		if !sleep(ctx, retry.next()) {
			return ctx.Err()
		}
	}
}
