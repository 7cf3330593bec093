package yamlfile

import (
	"bytes"
	"errors"

	"go.yaml.in/yaml/v3"
)

const stringTag = "!!str"

// WithText returns a text that stands in v's place.
func (v Value) WithText(text string) Value {
	v.node = &yaml.Node{Kind: yaml.ScalarNode, Tag: stringTag, Value: text, Line: v.line}
	return v
}

// WithPairs returns a mapping that stands in v's place.
func (v Value) WithPairs(pairs ...Pair) Value {
	v.node = &yaml.Node{Kind: yaml.MappingNode, Line: v.line}
	for _, pair := range pairs {
		v.node.Content = append(v.node.Content, pair.WithText(pair.Key).node, pair.node)
	}
	return v
}

// Encode writes v as YAML that stands alone: aliases and merges are written
// out, and comments are left behind. It passes the text to check, and moves an
// error that names a line of the text to the line of v's file that it came from.
func (v Value) Encode(check func(text []byte) error) ([]byte, error) {
	node, err := v.detach()
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(node), encoder.Close()); err != nil {
		return nil, v.Wrap(err)
	}
	if err = check(text.Bytes()); err == nil {
		return text.Bytes(), nil
	}
	if placed, ok := errors.AsType[*placedError](err); ok {
		if written, parseErr := parse(v.file, text.Bytes()); parseErr == nil {
			placed.line = origin(written.node, node, placed.line)
		}
	}
	return nil, err
}

func (v Value) detach() (*yaml.Node, error) {
	node := &yaml.Node{Kind: v.node.Kind, Line: v.node.Line}
	var children []Value
	switch {
	case v.IsMapping():
		pairs, err := v.Pairs()
		if err != nil {
			return nil, err
		}
		for _, pair := range pairs {
			children = append(children, pair.WithText(pair.Key), pair.Value)
		}
	case v.IsList():
		children = v.Items()
	case v.IsEmpty():
		node.Tag, node.Value = nullTag, "null"
	default:
		node.Value, node.Style = v.node.Value, v.node.Style&yaml.LiteralStyle
		if v.node.Tag != "!!bool" {
			node.Tag = stringTag
		}
	}
	for _, child := range children {
		detached, err := child.detach()
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, detached)
	}
	return node, nil
}

// origin finds a line of written in source, which has the same shape.
func origin(written, source *yaml.Node, line int) int {
	for i := min(len(written.Content), len(source.Content)) - 1; i >= 0; i-- {
		if written.Content[i].Line <= line {
			return origin(written.Content[i], source.Content[i], line)
		}
	}
	if source.Style&yaml.LiteralStyle != 0 {
		return source.Line + line - written.Line
	}
	return source.Line
}
