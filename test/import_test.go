package test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestImportedPillarsGiveSaltsResult(t *testing.T) {
	t.Parallel()
	const dir = "testdata/known_hosts/"
	dns := rig.ServeZone(t, rig.ReadFile(t, dir+"example.zone"))
	answers, err := filepath.Glob(dir + "*.expected")
	if err != nil || len(answers) == 0 {
		t.Fatalf("no cases in %s: %v", dir, err)
	}
	for _, answer := range answers {
		stem := strings.TrimSuffix(answer, ".expected")
		t.Run(filepath.Base(stem), func(t *testing.T) {
			run := func(args ...string) string { return rig.Run(t, rig.Command(t, rig.Binary(t), args...)).OK() }
			node, block, _ := strings.Cut(rig.ReadFile(t, stem+".yaml"), "known_hosts:")
			pillar, settings := filepath.Join(t.TempDir(), "pillar.sls"), filepath.Join(t.TempDir(), "config.yaml")
			rig.WriteFile(t, pillar, "openssh:\n  known_hosts:"+strings.ReplaceAll(block, "\n", "\n  "))
			rig.WriteFile(t, settings, node)
			rig.WriteFile(t, settings, node+run("import", "salt", pillar, "--config", settings))

			var want strings.Builder
			for line := range strings.Lines(rig.ReadFile(t, answer)) {
				// The formula's default target leaves out the one host of another domain.
				if strings.Contains(block, "\n  target:") || !strings.HasPrefix(line, "edge.example.net") {
					want.WriteString(line)
				}
			}
			got := withoutComments(run("render", "--config", settings, "--hosts", dir+"hosts.yaml", "--dns-server", dns.Addr()))
			if got != want.String() {
				t.Errorf("got\n%s\nwant\n%s", got, &want)
			}
		})
	}
}
