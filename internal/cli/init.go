package cli

import (
	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/enrol"
	"github.com/trustctl/trustctl/internal/trust"
)

func (a *app) initCommand() *cobra.Command {
	var labels trust.Labels
	var rootKeyFiles []string
	command := &cobra.Command{
		Use:   "init",
		Short: "Found a fleet, with this node as its first signer",
		Long: `Found a fleet in data_dir, with this node as its first signer.

The root key, which only appoints and removes signers, stays in data_dir unless
--root-key-out sends it elsewhere. Give that flag twice to get a spare: no root
key can be added later.`,
		Example: "  trustctl init --label role=bastion --root-key-out /media/usb/root.key",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			settings, err := a.config()
			if err != nil {
				return err
			}
			result, err := enrol.Found(command.Context(), settings, labels, rootKeyFiles)
			if err != nil {
				return err
			}
			a.warn(result.Warnings...)
			a.say("%s founded fleet %s", result.Name, result.Fleet)
			if len(rootKeyFiles) == 0 {
				a.note("The root key is in %s; keep a copy somewhere safe.", datadir.Dir(settings.DataDir).RootKey())
			}
			a.note(`Next, with the agent running: trustctl token create --name NAME`)
			return nil
		},
	}
	labelFlag(command, &labels, "give this node the label `K=V` (repeatable)")
	command.Flags().StringArrayVar(&rootKeyFiles, "root-key-out", nil, "write a root key to this new `FILE` and not to data_dir (repeatable)")
	return command
}
