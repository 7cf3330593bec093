// Package printable keeps text from users and peers from acting on a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Line escapes everything in s that is not a visible character or a space,
// line breaks included.
func Line(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
	}
	return b.String()
}

// Lines is like Line, but keeps line breaks.
func Lines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}
