package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/internal/control"
	"github.com/trustctl/trustctl/internal/rpc"
)

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show how this node's agent is doing; exit 1 if it is not running",
		Example: "  trustctl status",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		status, err := call(command.Context(), a, control.GetStatus, rpc.None{})
		if err != nil {
			return err
		}
		if *asJSON {
			return a.printJSON(status)
		}
		return a.printStatus(status)
	}
	return command
}

func (a *app) printStatus(status control.Status) error {
	node := string(status.Node)
	if status.Signer {
		node += " (signer)"
	}
	rows := [][]string{
		{"node", node},
		{"address", status.Address},
		{"fleet", status.Fleet.String()},
		{"members", fmt.Sprintf("%d, of which %d alive", status.Nodes, status.Alive)},
		{"last sync", relative(status.LastSync)},
	}
	for _, file := range status.Files {
		condition := "current"
		if !file.Current {
			condition = "not current"
		}
		if !file.LastWrite.IsZero() {
			condition += ", written " + relative(file.LastWrite)
		}
		rows = append(rows, []string{"file", fmt.Sprintf("%s (%s)", file.Path, condition)})
	}
	for _, problem := range status.Problems {
		rows = append(rows, []string{"problem", problem.About + ": " + problem.Message})
		if problem.Hint != "" {
			rows = append(rows, []string{" ", "hint: " + problem.Hint})
		}
	}
	return a.printTable(rows)
}
