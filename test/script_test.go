package test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/trustctl/trustctl/test/rig"
)

// TestScripts runs testdata/script. Each script has two machines on which
// nothing runs yet: trustctl is on signer.fleet.test, or with --config $WEB on
// web-1.fleet.test. $KEY is the signer's host key; $CA, $CA2, $CA_KEY and $LEAF
// are PEM files. There are two more commands:
//
//	exits STATUS ARG...  runs trustctl and requires that exit status
//	start                starts the signer's agent
func TestScripts(t *testing.T) {
	t.Parallel()
	binary := rig.Binary(t)
	ca, ca2 := rig.NewCA(t, "first"), rig.NewCA(t, "second")
	leaf := ca.Issue("leaf", rig.Address(t))
	type signerKey struct{}

	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			f := rig.NewFleet(env.T().(testing.TB))
			signer, web := f.Node("signer"), f.Node("web-1")
			env.Values[signerKey{}] = signer
			env.Vars = append(env.Vars,
				"PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"),
				"TRUSTCTL_CONFIG="+signer.ConfigPath,
				"WEB="+web.ConfigPath,
				"KEY="+string(signer.HostKeys()[0]),
				"CA="+ca.CertPath, "CA2="+ca2.CertPath, "CA_KEY="+ca.KeyPath, "LEAF="+leaf.CertPath,
			)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits,
			"start": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Value(signerKey{}).(*rig.Node).Start()
			},
		},
	})
}

func exits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) == 0 {
		ts.Fatalf("usage: exits STATUS ARG...")
	}
	status := 0
	err := ts.Exec("trustctl", args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}
