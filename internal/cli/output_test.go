package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

func run(args ...string) (stdout, stderr string, status int) {
	var out, errs bytes.Buffer
	status = Main(args, strings.NewReader(""), &out, &errs)
	return out.String(), errs.String(), status
}

func checkWidth(t *testing.T, what, text string) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if width := utf8.RuneCountInString(line); width > pageWidth {
			t.Errorf("%s has a line of %d columns: %s", what, width, line)
		}
	}
}

func TestHelpFitsThePage(t *testing.T) {
	var check func(*cobra.Command)
	check = func(command *cobra.Command) {
		help, _, _ := run(append(strings.Fields(command.CommandPath())[1:], "--help")...)
		if !strings.Contains(help, "\nExamples:\n") {
			t.Errorf("%s has no example:\n%s", command.CommandPath(), help)
		}
		checkWidth(t, command.CommandPath(), help)
		for _, child := range command.Commands() {
			check(child)
		}
	}
	check(Commands())
}

func TestTablesFitAndKeepNames(t *testing.T) {
	const addresses = "2001:db8:1111:2222:3333:4444:5555:6666,2001:db8::2,192.0.2.1"
	labels := strings.Repeat("zone=eu-west-1a,", 30) + "role=web"
	for _, length := range []int{5, 30, 45, 90} {
		name := strings.Repeat("n", length)
		rows := [][]string{{name, "unreachable", "ephemeral", "3", addresses, labels}, {"db", "alive", "node", "1", "192.0.2.2", ""}}
		shown := screen{terminal: true, width: pageWidth}.table(nodeColumns, rows)
		checkWidth(t, "a terminal's table", shown)
		piped := screen{width: pageWidth}.table(nodeColumns, rows)
		if length <= 45 {
			checkWidth(t, "a piped table", piped)
		}
		lines := strings.Split(piped, "\n")
		if fields := strings.Fields(lines[1]); len(lines) != 4 || len(fields) != 6 || fields[0] != name || !strings.Contains(shown, name) {
			t.Errorf("a row or a name is broken:\n%s\n%s", piped, shown)
		}
		coloured := screen{terminal: true, colour: true, width: pageWidth}.table(nodeColumns, rows)
		if coloured == shown || regexp.MustCompile("\x1b\\[[0-9]+m").ReplaceAllString(coloured, "") != shown {
			t.Errorf("colour is missing, or moves text:\n%s\n%s", coloured, shown)
		}
	}
	if got := keepItems("192.0.2.1,192.0.2.22,192.0.2.3", 19); got != "192.0.2.1,+2" {
		t.Errorf("a list was cut to %q", got)
	}
}

func TestColourObeysTheEnvironment(t *testing.T) {
	for _, c := range []struct {
		noColour, term string
		want           bool
	}{{"", "xterm", true}, {"1", "xterm", false}, {"", "dumb", false}} {
		t.Setenv("NO_COLOR", c.noColour)
		t.Setenv("TERM", c.term)
		if colourWanted() != c.want || screenOf(&bytes.Buffer{}).colour {
			t.Errorf("wrong colour for %+v", c)
		}
	}
}

func TestWithoutAnAgent(t *testing.T) {
	dir := t.TempDir()
	settings := filepath.Join(dir, "config.yaml")
	if err := os.WriteFile(settings, []byte("data_dir: "+dir), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TRUSTCTL_CONFIG", settings)
	for line, want := range map[string]string{
		"token list":                       "systemctl start trustctl",
		"ca add etcd " + dir + "/none.pem": "hint: check the path",
		"ca add etcd " + dir:               "hint: name a file",
	} {
		if _, stderr, status := run(strings.Fields(line)...); status != exitFailed || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit %d, and no %q in %s", line, status, want, stderr)
		}
	}
	if stdout, stderr, status := run("__complete", "node", "remove", ""); status != 0 || stdout != ":4\n" || strings.Contains(stderr, "trustctl:") {
		t.Errorf("completion: exit %d, %q, %q", status, stdout, stderr)
	}
}
