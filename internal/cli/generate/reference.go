package main

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// reference returns docs/commands.md: an index by task, then a section for each command.
func reference(root *cobra.Command) []byte {
	var page bytes.Buffer
	page.WriteString("# Commands\n\n<!-- Generated from internal/cli by \"make docs\". Do not edit. -->\n")
	for _, group := range root.Groups() {
		fmt.Fprintf(&page, "\n| %s | |\n|---|---|\n", strings.TrimSuffix(group.Title, ":"))
		for _, command := range root.Commands() {
			if command.GroupID == group.ID {
				writeIndexRow(&page, command)
			}
		}
	}
	for _, command := range documented(root) {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n", command.CommandPath(), literal.Replace(cmp.Or(command.Long, command.Short+".")))
		if command.HasParent() && command.HasAvailableSubCommands() {
			page.WriteString("\n| Command | |\n|---|---|\n")
			for _, child := range documented(command)[1:] {
				writeIndexRow(&page, child)
			}
		}
		fmt.Fprintf(&page, "\n```text\n%s\n", command.UseLine())
		if flags := command.LocalFlags(); flags.HasAvailableFlags() {
			fmt.Fprintf(&page, "\n%s", flags.FlagUsagesWrapped(100))
		}
		page.WriteString("```\n")
		if parent := command.Parent(); parent != nil && parent != root && parent.HasAvailablePersistentFlags() {
			fmt.Fprintf(&page, "\nIt also takes the flags that [`%s`](#%s) shares.\n", parent.CommandPath(), dashed(parent))
		}
		examples := strings.ReplaceAll("\n"+command.Example, "\n  ", "\n")
		fmt.Fprintf(&page, "\n```sh%s\n```\n", examples)
	}
	return page.Bytes()
}

func writeIndexRow(page *bytes.Buffer, command *cobra.Command) {
	fmt.Fprintf(page, "| [`%s`](#%s) | %s |\n", command.CommandPath(), dashed(command), literal.Replace(command.Short))
}
