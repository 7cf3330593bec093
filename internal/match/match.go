// Package match picks hosts by target expressions, with the meaning that Salt
// gives them, except that case never matters. It does not know where a host's
// facts come from or what is done with the hosts it picks.
package match

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
)

// A Kind is a language for targets: a value of tgt_type.
type Kind string

const (
	Glob Kind = "glob" // the whole name; * crosses dots and [!a] negates
	PCRE Kind = "pcre" // a regular expression, anchored at the start only
	List Kind = "list" // exact names, separated by commas
)

// ErrUnknownKind is wrapped by Compile's error for a Kind it does not know.
var ErrUnknownKind = errors.New("unknown target type")

// A Host is what a target may ask about.
type Host struct {
	Name      string
	Labels    map[string]string
	Addresses []netip.Addr
}

// A Target is a compiled expression. It is safe for concurrent use.
type Target struct{ test predicate }

type predicate func(Host) (bool, error)

// Compile checks an expression. The empty Kind means Glob.
func Compile(kind Kind, expression string) (Target, error) {
	var compile func(string) (predicate, error)
	switch kind {
	case Glob, "":
		kind, compile = Glob, compileGlob
	case PCRE:
		compile = compilePCRE
	case List:
		compile = compileList
	default:
		return Target{}, hint.With(fmt.Errorf("%w %.40q", ErrUnknownKind, kind), "use glob, pcre or list")
	}
	if strings.TrimSpace(expression) == "" {
		return Target{}, fmt.Errorf("the %s is empty", kind)
	}
	test, err := compile(strings.TrimSpace(expression))
	if err != nil {
		return Target{}, fmt.Errorf("%s %.80q: %w", kind, expression, err)
	}
	return Target{test}, nil
}

// Test reports whether the target picks h. It fails only when a regular
// expression takes too long to decide.
func (t Target) Test(h Host) (bool, error) {
	if t.test == nil {
		return false, nil
	}
	return t.test(h)
}

// Matches is like Test, but does not pick a host that it cannot decide on.
func (t Target) Matches(h Host) bool {
	picked, err := t.Test(h)
	return picked && err == nil
}

func compileList(list string) (predicate, error) {
	names := map[string]bool{}
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		name, err := hostname.Parse(item)
		if err != nil {
			return nil, hint.With(err, "a list holds exact host names, separated by commas")
		}
		names[string(name)] = true
	}
	if len(names) == 0 {
		return nil, errors.New("it names no host")
	}
	return func(h Host) (bool, error) { return names[strings.ToLower(h.Name)], nil }, nil
}
