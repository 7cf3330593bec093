package test

import (
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestNamesCompleteInTheShell(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	f.Start()
	signer.Run("ca", "init", "etcd").OK()
	for typed, want := range map[string]string{
		"node revoke w":           web.Name,
		"explain w":               web.Name,
		"signer remove ":          signer.Name,
		"hostkey rotate --skip w": web.Name,
		"ca rotate etcd --skip s": signer.Name,
		"ca rotate ":              "etcd",
		"render crl e":            "etcd",
	} {
		// The last line tells the shell to offer no files.
		if got := signer.Run(strings.Split("__complete "+typed, " ")...).OK(); strings.TrimSpace(got) != want+"\n:4" {
			t.Errorf("%q completes to %q, not %s", typed, got, want)
		}
	}
}
