package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/internal/doctor"
	"github.com/trustctl/trustctl/internal/printable"
)

func (a *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check this node and the fleet, and say what to do about each fault",
		Long: "Check this node and the fleet, and say what to do about each fault.\n\n" +
			"It changes nothing, and exits 1 if it finds a fault. What it could not check, such as\n" +
			"private keys without root, it lists; that alone does not change the exit status.",
		Example: "  trustctl doctor\n  trustctl doctor --json",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		settings, err := a.config()
		if err != nil {
			return err
		}
		report, err := doctor.Run(command.Context(), settings)
		if err != nil {
			return err
		}
		if *asJSON {
			err = a.printJSON(report)
		} else {
			a.printFindings(report)
		}
		if err == nil && len(report.Findings) > 0 {
			return errFound
		}
		return err
	}
	return command
}

func (a *app) printFindings(report doctor.Report) {
	for _, finding := range report.Findings {
		a.sayWrapped(red, string(finding.Check)+":", finding.Message)
		a.sayWrapped("", "  remedy:", finding.Remedy)
		a.say("")
	}
	for _, gap := range report.Unchecked {
		a.sayWrapped(yellow, "not checked:", fmt.Sprintf("%s (%s)", gap.Reason, strings.ReplaceAll(commaList(gap.Checks), ",", ", ")))
	}
	if len(report.Findings) == 0 {
		a.say("no findings")
		return
	}
	a.say("%s", count(len(report.Findings), "finding"))
}

func (a *app) sayWrapped(c colour, label, text string) {
	const indent = "    "
	text = printable.Line(strings.Join(strings.Fields(label+" "+text), " "))
	lines := strings.Join(wrap(text, pageWidth-len(indent)), "\n"+indent)
	fmt.Fprintln(a.stdout, screenOf(a.stdout).paint(c, label)+strings.TrimPrefix(lines, strings.TrimSpace(label)))
}
