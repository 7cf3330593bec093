package yamlfile

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/trustctl/trustctl/internal/printable"
)

const nullTag = "!!null"

// A Value is a part of a file, and knows where it stands.
type Value struct {
	file string
	path string // the keys that lead here, joined by dots
	line int
	node *yaml.Node
}

func (v Value) at(node *yaml.Node) Value {
	v.line, v.node = node.Line, node
	if node.Kind == yaml.AliasNode {
		v.node = node.Alias
	}
	return v
}

// Line returns the line of the value, or of its key if it has one.
func (v Value) Line() int { return v.line }

// Errorf returns an error that starts with the value's file, line and keys.
func (v Value) Errorf(format string, args ...any) error {
	return &placedError{v.file, v.path, v.line, fmt.Errorf(format, args...)}
}

type placedError struct {
	file, path string
	line       int
	err        error
}

func (e *placedError) Unwrap() error { return e.err }

func (e *placedError) Error() string {
	if e.path == "" {
		return fmt.Sprintf("%s:%d: %v", e.file, e.line, e.err)
	}
	return fmt.Sprintf("%s:%d: %.300s: %v", e.file, e.line, printable.Line(e.path), e.err)
}

// Wrap is Errorf for an error that is complete. It returns nil for nil.
func (v Value) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return v.Errorf("%w", err)
}

// IsEmpty reports whether the value is missing, null or "".
func (v Value) IsEmpty() bool {
	return v.node.Kind == yaml.ScalarNode && (v.node.Value == "" || v.node.Tag == nullTag)
}

func (v Value) IsList() bool { return v.node.Kind == yaml.SequenceNode }

func (v Value) IsMapping() bool { return v.node.Kind == yaml.MappingNode }

func (v Value) mismatch(want string) error {
	switch {
	case v.IsList():
		return v.Errorf("want %s, found a list", want)
	case v.IsMapping():
		return v.Errorf("want %s, found keys and values", want)
	}
	return v.Errorf("want %s, found %.30q", want, v.node.Value)
}

// Text returns a single value as it was typed, so that 0640 and 1.10 survive.
func (v Value) Text() (string, error) {
	if v.node.Kind != yaml.ScalarNode {
		return "", v.mismatch("a single value")
	}
	if v.IsEmpty() {
		return "", nil
	}
	return v.node.Value, nil
}

// Bool also takes the spellings of YAML 1.1, which Salt reads.
func (v Value) Bool() (bool, error) {
	switch strings.ToLower(v.node.Value) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, v.mismatch("true or false")
}

// Port returns a TCP or UDP port.
func (v Value) Port() (uint16, error) {
	port, err := strconv.ParseUint(v.node.Value, 10, 16)
	if err != nil || port == 0 {
		return 0, v.mismatch("a port from 1 to 65535")
	}
	return uint16(port), nil
}

// Items returns a list's items. A single value is a list of one, and an empty
// value or {} is a list of none.
func (v Value) Items() []Value {
	if v.IsEmpty() || v.IsMapping() && len(v.node.Content) == 0 {
		return nil
	}
	if !v.IsList() {
		return []Value{v}
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.at(node)
	}
	return items
}

// Lines returns the lines of a text or a list of texts, trimmed, and without
// blank lines and # comments.
func (v Value) Lines() ([]Value, error) {
	var lines []Value
	for _, item := range v.Items() {
		text, err := item.Text()
		if err != nil {
			return nil, err
		}
		// Only in a | block is a line of the text a line of the file.
		literal := item.node.Style&yaml.LiteralStyle != 0
		number := item.node.Line
		for line := range strings.Lines(text) {
			if literal {
				number++
			}
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				lines = append(lines, item.at(&yaml.Node{Kind: yaml.ScalarNode, Value: line, Line: number}))
			}
		}
	}
	return lines, nil
}

// ListOf reads each of values that is not empty.
func ListOf[T any](values []Value, read func(Value) (T, error)) ([]T, error) {
	var list []T
	for _, value := range values {
		if value.IsEmpty() {
			continue
		}
		item, err := read(value)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, nil
}

// Parsed makes a reader of single values out of a parser of text.
func Parsed[T any](parse func(string) (T, error)) func(Value) (T, error) {
	return func(v Value) (parsed T, err error) {
		text, err := v.Text()
		if err != nil {
			return parsed, err
		}
		parsed, err = parse(text)
		return parsed, v.Wrap(err)
	}
}
