package cli

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/trust"
)

type certificateJSON struct {
	Node        hostname.Name `json:"node"`
	Path        string        `json:"path"`
	Type        string        `json:"type"`
	Fingerprint string        `json:"fingerprint"`
	Subject     string        `json:"subject"`
	Issuer      string        `json:"issuer"`
	NotAfter    time.Time     `json:"not_after,omitzero"`
}

func (a *app) certsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "certs",
		Short:   "List every certificate that a node publishes, by expiry",
		Example: "  trustctl certs",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		fleet, err := a.fleet(command.Context())
		if err != nil {
			return err
		}
		return printList(a, *asJSON, certificatesOf(fleet.View), []string{"EXPIRES", "NODE", "PATH", "ISSUER", "FINGERPRINT"}, func(c certificateJSON) []string {
			return []string{relative(c.NotAfter), string(c.Node), c.Path, c.Issuer, c.Fingerprint}
		})
	}
	return command
}

func certificatesOf(view *trust.View) (all []certificateJSON) {
	for _, node := range view.Nodes {
		for _, c := range node.Record.Certificates {
			all = append(all, certificateJSON{node.Name, c.Path, c.Type, c.Fingerprint, c.Subject, c.Issuer, c.Expiry()})
		}
	}
	slices.SortStableFunc(all, func(a, b certificateJSON) int {
		if a.NotAfter.IsZero() || b.NotAfter.IsZero() {
			return b.NotAfter.Compare(a.NotAfter) // Those that never expire go last.
		}
		return a.NotAfter.Compare(b.NotAfter)
	})
	return all
}
