package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/agent"
	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/hint"
)

func (a *app) agentCommand() *cobra.Command {
	var tokenFile string
	var level slog.Level
	command := &cobra.Command{
		Use:   "agent",
		Short: "Run the daemon, in the foreground",
		Long: `Run the daemon, in the foreground. It publishes this node's host keys, and keeps
its files current. A node that is in no fleet first joins one, with --token-file
or $TRUSTCTL_TOKEN. SIGHUP reloads the settings; SIGTERM leaves cleanly.`,
		Example: "  trustctl agent --token-file /etc/trustctl/token",
		Args:    noTokenArgument,
		RunE: func(command *cobra.Command, _ []string) error {
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			defer signal.Stop(hangups)
			settings, err := a.config()
			if err != nil {
				return err
			}
			log := slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))
			ctx, stop := context.WithCancel(command.Context())
			defer stop()
			reload := make(chan *config.Config)
			go a.reloadOn(ctx, hangups, reload, log)

			options := []agent.Option{agent.WithLogger(log), agent.WithReload(reload)}
			if inherited := os.Getenv(tokenVariable); tokenFile != "" {
				options = append(options, agent.WithTokens(func() (string, string, error) { return a.readTokens(tokenFile) }))
			} else if inherited != "" {
				options = append(options, agent.WithTokens(func() (string, string, error) { return "$" + tokenVariable, inherited, nil }))
			}
			// The commands that the agent runs must not inherit the token.
			if err := os.Unsetenv(tokenVariable); err != nil {
				return err
			}
			limitHeadroom()
			slackenTimers()
			return agent.Run(ctx, settings, options...)
		},
	}
	command.Flags().StringVar(&tokenFile, "token-file", "", "if this node is in no fleet, join with the tokens in `FILE`")
	command.Flags().TextVar(&level, "log-level", slog.LevelInfo, "log at this `LEVEL`: debug, info, warn or error")
	return command
}

func (a *app) reloadOn(ctx context.Context, hangups <-chan os.Signal, reload chan<- *config.Config, log *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
		}
		settings, err := a.config()
		if err != nil {
			log.Error("keeping the old settings", "error", err, "hint", hint.Of(err))
			continue
		}
		select {
		case <-ctx.Done():
		case reload <- settings:
		}
	}
}
