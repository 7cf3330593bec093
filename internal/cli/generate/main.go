// Command generate writes what derives from the command tree: man pages and shell
// completions into DIR, or with -reference the page docs/commands.md. It is a
// program of its own so that trustctl carries no Markdown or roff code.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/trustctl/trustctl/internal/cli"
)

func main() {
	page := flag.String("reference", "", "write the command reference to `FILE`")
	flag.Parse()
	var err error
	switch {
	case *page != "" && flag.NArg() == 0:
		err = os.WriteFile(*page, reference(cli.Commands()), 0o644)
	case *page == "" && flag.NArg() == 1:
		err = errors.Join(writeManPages(filepath.Join(flag.Arg(0), "man")), writeCompletions(filepath.Join(flag.Arg(0), "completions")))
	default:
		err = errors.New("give a folder, or -reference FILE")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

// documented returns command and all below it, each before its own subcommands.
func documented(command *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{command}
	for _, child := range command.Commands() {
		if child.IsAvailableCommand() {
			all = append(all, documented(child)...)
		}
	}
	return all
}

func dashed(command *cobra.Command) string {
	return strings.ReplaceAll(command.CommandPath(), " ", "-")
}

// literal keeps help text from being read as Markdown.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`)

func writeManPages(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, command := range documented(cli.Commands()) {
		command.DisableAutoGenTag = true
		command.Long = literal.Replace(command.Long)
		var page bytes.Buffer
		header := &doc.GenManHeader{Section: "1", Source: "trustctl", Manual: "trustctl manual", Date: &time.Time{}}
		if err := doc.GenMan(command, header, &page); err != nil {
			return err
		}
		// cobra insists on a date, and a page without one is the same in every build.
		undated := bytes.Replace(page.Bytes(), []byte("Jan 0001"), nil, 1)
		if err := os.WriteFile(filepath.Join(dir, dashed(command)+".1"), undated, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func writeCompletions(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root := cli.Commands()
	return errors.Join(
		root.GenBashCompletionFileV2(filepath.Join(dir, "trustctl.bash"), true),
		root.GenZshCompletionFile(filepath.Join(dir, "_trustctl")),
		root.GenFishCompletionFile(filepath.Join(dir, "trustctl.fish"), true),
	)
}
