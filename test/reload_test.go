package test

import (
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestAHungOnChangeHoldsUpNeitherAReloadNorAStop(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web")
	runs := web.Path("runs")
	web.Set("known_hosts.on_change", []string{"sh", "-c", `echo hung >> "$0"; exec sleep 600`, runs})
	web.Set("metrics.listen", web.HostPort(metricsPort))
	f.Start()
	rig.WaitForText(t, runs, "hung")

	// Each wait here is shorter than the two minutes that the command is given.
	web.Reload()
	web.WaitToList(signer.Name, signer.ReplaceHostKey())
	signer.WaitToList(web.Name, web.ReplaceHostKey())
	awaitPage(t, web.HostPort(metricsPort)+"/healthz", 200, "")
	if said := rig.ReadFile(t, runs); said != "hung\n" {
		t.Errorf("the reload started the command again: %q", said)
	}
	web.Stop()

	web.Start()
	rig.WaitForText(t, runs, "hung\nhung\n")
	web.Set("known_hosts.on_change", []string{"sh", "-c", `echo corrected >> "$0"`, runs})
	web.Reload()
	rig.WaitForText(t, runs, "corrected")
	awaitProblem(web, "on_change", false)
}
