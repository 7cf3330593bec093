package render_test

import (
	"testing"

	"github.com/trustctl/trustctl/render"
)

func TestUnsafeTextIsNotRendered(t *testing.T) {
	for _, v := range []render.Variable{{Name: "A", Value: "a\nExecStart=b"}, {Name: "A", Value: "\xff"}, {Name: "A;b"}, {}} {
		if file, err := render.SystemdDropIn([]render.Variable{v}); err == nil {
			t.Errorf("got %q", file)
		}
		if file, err := render.ShellExports([]render.Variable{v}); err == nil {
			t.Errorf("got %q", file)
		}
	}
	for _, names := range [][]string{nil, {"a\n.include b"}, {"$a"}, {"*"}} {
		if file, err := render.OpenSSLConfig(names, nil); err == nil {
			t.Errorf("got %q", file)
		}
	}
}
