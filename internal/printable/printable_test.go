package printable_test

import (
	"testing"

	"github.com/trustctl/trustctl/internal/printable"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		`it's "Zürich"`: `it's "Zürich"`,
		"a\r\nb\tc":     `a\r\nb\tc`,
		"\x1b[2J":       `\x1b[2J`,
		"\u009b2J":      `\u009b2J`,
		"a\u202eb":      `a\u202eb`,
		"\x9b":          "\uFFFD",
	} {
		if got := printable.Line(text); got != want {
			t.Errorf("Line(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestLinesKeepsOnlyLineFeeds(t *testing.T) {
	if got, want := printable.Lines("a\r\n\x07b\n"), "a\\r\n\\ab\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
