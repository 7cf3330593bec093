package yamlfile

import (
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"", "a: &x {b: [1, yes, ~, 'null']}\nc: {<<: *x, d: 0640}", "a: |\n  b\n\n  # c\n", `{"a": "b\/c"}`,
		"a: &x [*x]", "a: 1\na: 2", "a: 1\n---\nb: 2", "\xff\xfea\x00:\x00", "\ufeffa:\u00a0b\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		root, err := Parse("f", text, 1)
		if err == nil {
			_, _ = root.Lines()
			_, err = root.Encode(func([]byte) error { return nil })
		}
		if err != nil && !strings.HasPrefix(err.Error(), "f:") {
			t.Fatalf("the error has no place: %v", err)
		}
	})
}
