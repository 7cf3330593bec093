package config

import (
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add("node: {name: A.org., addresses: 192.0.2.1}\r\nbundles: {b: {path: p, mode: 0640}}")
	f.Add("\ufeffknown_hosts:\n  hostnames: yes\n  static:\n    a: |\n      " + key + " comment\n")
	f.Add("known_hosts: {target: 'not ( G@a:b or S@::/0 )', tgt_type: compound}")
	f.Add("ssh: {ports: [0]}")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse("c.yaml", []byte(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "c.yaml:") {
				t.Fatalf("the error has no place: %v", err)
			}
		} else if err := c.Validate(); err != nil {
			t.Fatalf("accepted, but invalid: %v", err)
		}
	})
}

func TestNoBreakSpacesAreSpaces(t *testing.T) {
	if c := mustLoad(t, "node:\u00a0\n\u00a0\u00a0name:\u00a0a.org\u00a0# b"); c.Node.Name != "a.org" {
		t.Errorf("name = %q", c.Node.Name)
	}
}
