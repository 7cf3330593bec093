package cli

import (
	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/render"
)

func (a *app) renderKnownHostsCommand(out *output) *cobra.Command {
	var source hostSource
	command := &cobra.Command{
		Use:   "known-hosts",
		Short: "OpenSSH known_hosts (the default)",
		Long: `Make OpenSSH known_hosts lines once, with the known_hosts settings.

Hosts come from the agent, or from data_dir when it is stopped. The flags that name
another source need no agent, fleet or root. --output and --check touch only the
block between "# BEGIN trustctl" and "# END trustctl".`,
		Example: `  trustctl render
  trustctl render --hosts hosts.yaml --output ~/.ssh/known_hosts --check`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			result, err := a.resolveHosts(command.Context(), source)
			if err != nil {
				return err
			}
			a.warn(result.Warnings...)
			return a.emit(command.Context(), out, result.KnownHosts(), render.ReplaceBlock)
		},
	}
	source.addFlags(command)
	return command
}
