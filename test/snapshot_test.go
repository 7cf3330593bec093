package test

import (
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestSnapshotGivesALaptopTheFleetsFiles(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web")
	web.StartSSHD()
	f.Start()
	ca := rig.NewCA(t, "etcd")
	signer.Run("ca", "add", "etcd", ca.CertPath).OK()
	web.Run("export").Fails(1, "not a signer")

	laptop, id := f.Node("laptop"), signer.Status().Fleet
	path := laptop.Path("fleet.snapshot")
	signer.Run("export", "--output", path).OK()
	signer.Kill()
	web.Kill()

	rendered := laptop.Run("render", "--snapshot", path, "--fleet", id, "--output", laptop.KnownHostsPath)
	if rendered.OK(); !strings.Contains(rendered.Stderr, "snapshot of 2 nodes, made ") {
		t.Errorf("the age is not shown: %q", rendered.Stderr)
	}
	laptop.SSH(web.Name, web).OK()
	if bundle := laptop.Run("render", "ca-bundle", "etcd", "--snapshot", path, "--fleet", id).OK(); !strings.Contains(bundle, ca.PEM()) {
		t.Errorf("the bundle is\n%s", bundle)
	}

	good, lines := laptop.KnownHosts(), strings.SplitAfter(rig.ReadFile(t, path), "\n")
	render := func(snapshot string, flags ...string) rig.Result {
		rig.WriteFile(t, laptop.Path("copy"), snapshot)
		return laptop.Run(append([]string{"render", "--snapshot", laptop.Path("copy"), "--output", laptop.KnownHostsPath}, flags...)...)
	}
	whole := strings.Join(lines, "")
	render(strings.Join(lines[:len(lines)/2], ""), "--fleet", id).Fails(1, "copy", "altered or cut short")
	render(strings.Replace(whole, lines[5], strings.ToUpper(lines[5]), 1), "--fleet", id).Fails(1, "altered or cut short")
	render(whole, "--fleet", strings.Repeat("ab", 32)).Fails(1, "another fleet")
	render(whole, "--fleet", id, "--max-age", "1ns").Fails(1, "--max-age")
	render(whole, "--fleet", id[:12]).Fails(2, "not a fleet ID")
	render(whole).Fails(2, "needs --fleet")
	if laptop.KnownHosts() != good {
		t.Error("a refused snapshot changed the file")
	}
}
