package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"

	"github.com/trustctl/trustctl/internal/cli"
)

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestReferenceIsCurrent(t *testing.T) {
	if diff := udiff.Unified("committed", "generated", read(t, "../../../docs/commands.md"), string(reference(cli.Commands()))); diff != "" {
		t.Errorf("docs/commands.md is stale; run \"make docs\" and commit it\n%s", diff)
	}
}

func TestManPagesAndCompletions(t *testing.T) {
	dir := t.TempDir()
	if err := writeManPages(dir); err != nil {
		t.Fatal(err)
	}
	if err := writeCompletions(dir); err != nil {
		t.Fatal(err)
	}
	for file, want := range map[string]string{
		"trustctl.1":              `.TH "TRUSTCTL" "1" "" "trustctl"`, // with no date
		"trustctl-token-create.1": "--name 'web-*.example.org'",
		"trustctl.bash":           "__start_trustctl",
		"_trustctl":               "#compdef trustctl",
		"trustctl.fish":           "complete -c trustctl",
	} {
		if text := read(t, dir, file); !strings.Contains(text, want) {
			t.Errorf("%s lacks %q:\n%s", file, want, text)
		}
	}
}
