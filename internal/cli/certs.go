package cli

import (
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/printable"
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
		Use:   "certs",
		Short: "List every certificate that a node publishes, by expiry",
		Long: `List every certificate that a node publishes, soonest expiry first.

The table cuts long values to fit 100 columns. --json has them whole.`,
		Example: "  trustctl certs\n  trustctl certs --expiring 30d --json",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(command)
	var within time.Duration
	durationFlag(command, &within, "expiring", "list only those that have expired or will within this time, and exit 1 if there are any")
	command.RunE = func(command *cobra.Command, _ []string) error {
		fleet, err := a.fleet(command.Context())
		if err != nil {
			return err
		}
		list, filtered := certificatesOf(fleet.View), command.Flags().Changed("expiring")
		if filtered {
			deadline := time.Now().Add(within)
			list = slices.DeleteFunc(list, func(c certificateJSON) bool { return c.NotAfter.IsZero() || c.NotAfter.After(deadline) })
		}
		switch {
		case *asJSON:
			err = a.printJSON(orEmpty(list))
		case len(list) > 0 || !filtered: // cron mails any output
			err = a.printTable(certificateRows(list))
		}
		if err == nil && filtered && len(list) > 0 {
			return errFound
		}
		return err
	}
	return command
}

// certificateRows returns a table of at most 100 columns.
func certificateRows(list []certificateJSON) [][]string {
	const (
		room              = 100 - 4*len("  ")
		pathColumn        = 2
		fingerprintLength = len("SHA256:") + 10
	)
	rows := [][]string{{"EXPIRES", "NODE", "PATH", "ISSUER", "FINGERPRINT"}}
	for _, c := range list {
		rows = append(rows, []string{
			relative(c.NotAfter), string(c.Node), printable.Line(c.Path), printable.Line(c.Issuer),
			keepStart(printable.Line(c.Fingerprint), fingerprintLength),
		})
	}
	widths, total := make([]int, len(rows[0])), 0
	for column := range widths {
		for _, row := range rows {
			widths[column] = max(widths[column], min(utf8.RuneCountInString(row[column]), room))
		}
		total += widths[column]
	}
	for ; total > room; total-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
	for _, row := range rows {
		for column, width := range widths {
			if column == pathColumn {
				row[column] = keepEnd(row[column], width)
			} else {
				row[column] = keepStart(row[column], width)
			}
		}
	}
	return rows
}

func keepStart(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return text
}

func keepEnd(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return "…" + string(runes[len(runes)-width+1:])
	}
	return text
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
