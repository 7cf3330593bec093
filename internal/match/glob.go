package match

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/trustctl/trustctl/internal/hint"
)

var (
	// globToken is a character class, in which ] may come first, or else one character.
	globToken = regexp.MustCompile(`(?s)\[!.[^\]]*\]|\[[^!][^\]]*\]|.`)
	nameToken = regexp.MustCompile(`^[\w.-]$`)
	// Inside a glob's class these are plain characters.
	classEscaper = strings.NewReplacer(`\`, `\\`, `[`, `\[`, `]`, `\]`, `^`, `\^`)
)

// compileGlob follows Python's fnmatch, which path.Match does not in its
// classes. A glob that no host name could match is refused, as it would
// silently pick nothing.
func compileGlob(glob string) (predicate, error) {
	if glob == "*" {
		return func(Host) (bool, error) { return true, nil }, nil
	}
	var pattern strings.Builder
	for _, token := range globToken.FindAllString(strings.ToLower(strings.TrimSuffix(glob, ".")), -1) {
		switch {
		case token == "*":
			pattern.WriteString(".*")
		case token == "?":
			pattern.WriteString(".")
		case token == "[":
			return nil, errors.New("a [ is never closed")
		case strings.HasPrefix(token, "[!"):
			pattern.WriteString("[^" + classEscaper.Replace(token[2:len(token)-1]) + "]")
		case strings.HasPrefix(token, "["):
			pattern.WriteString("[" + classEscaper.Replace(token[1:len(token)-1]) + "]")
		case nameToken.MatchString(token):
			pattern.WriteString(regexp.QuoteMeta(token))
		default:
			return nil, hint.With(fmt.Errorf("no host name contains %q", token),
				"a glob knows *, ? and [a-z]; lists and regular expressions need a tgt_type of list or pcre")
		}
	}
	re, err := regexp.Compile("^" + pattern.String() + "$")
	if err != nil {
		return nil, err
	}
	return func(h Host) (bool, error) { return re.MatchString(strings.ToLower(h.Name)), nil }, nil
}
