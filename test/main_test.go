// Package test holds the end-to-end tests: the built binary, judged by real
// programs. Only the tests that play a hostile member reach into internal packages.
package test

import (
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// must ends the test on an error.
func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
