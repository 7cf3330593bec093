package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

const (
	metricsPort    = 17982
	prometheusPort = 17990
	alertRules     = "../packaging/monitoring/alerts.yaml"
	dashboard      = "../packaging/monitoring/dashboard.json"
)

// awaitPage waits until a page has this status and text, and returns it.
func awaitPage(t *testing.T, address string, status int, text string) (page string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: rig.Patience}
	rig.Eventually(t, func() error {
		response, err := client.Get("http://" + address)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if page = string(body); response.StatusCode != status || !strings.Contains(page, text) {
			return fmt.Errorf("%s: want %d and %q, got %d:\n%s", address, status, text, response.StatusCode, page)
		}
		return err
	})
	return page
}

func TestHealthzGivesTheReason(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer := f.Node("signer")
	f.Start()
	web := f.Node("web-1")
	web.Set("metrics.listen", web.HostPort(metricsPort))
	health := web.HostPort(metricsPort) + "/healthz"
	web.Launch("--wait")
	awaitPage(t, health, 503, "in no fleet")
	web.Stop()

	web.Join(signer.Token(web.Name)).OK()
	signer.Stop()
	web.Start()
	awaitPage(t, health, 503, "first sync")
	signer.Start()
	awaitPage(t, health, 200, "ok")

	web.Set("known_hosts.path", web.ConfigPath+"/known_hosts")
	web.Reload()
	awaitPage(t, health, 503, web.ConfigPath+"/known_hosts is not current")

	signer.Stop()
	awaitPage(t, health, 503, "cut off")
	signer.Start()
	signer.Run("node", "remove", web.Name).OK()
	awaitPage(t, health, 503, "removed")
}

func TestPrometheusScrapesEveryMetricThatWeName(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Node("signer")
	target := n.HostPort(metricsPort)
	n.Set("metrics.listen", target)
	n.UseEtcd("kubespray")
	f.Start()
	n.Run("ca", "init", "etcd").OK()
	f.LabelEtcd("client", n)
	awaitPage(t, target+"/metrics", 200, "trustctl_certificate_notice_seconds{")
	page := awaitPage(t, target+"/metrics", 200, "\ntrustctl_healthy 1\n")
	t.Logf("the agent holds %d KiB", n.Agent.ResidentBytes()>>10)

	names := regexp.MustCompile(`\b(trustctl|process)_[a-z_]+`)
	const manual = "../docs/monitoring.md"
	for _, path := range []string{alertRules, dashboard, manual} {
		for _, name := range names.FindAllString(rig.ReadFile(t, path), -1) {
			if !strings.Contains(page, "# TYPE "+name+" ") {
				t.Errorf("%s names %s, which is not served", path, name)
			}
		}
	}
	for _, name := range names.FindAllString(page, -1) {
		if strings.HasPrefix(name, "trustctl_") && !strings.Contains(rig.ReadFile(t, manual), "`"+name+"`") {
			t.Errorf("%s lacks %s", manual, name)
		}
	}
	lint := rig.Command(t, "promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(page)
	rig.Run(t, lint).OK()
	rig.Run(t, rig.Command(t, "promtool", "check", "rules", alertRules)).OK()

	here, err := os.Getwd()
	must(t, err)
	rig.WriteFile(t, n.Path("prometheus.yaml"), fmt.Sprintf(`
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs: [{job_name: trustctl, static_configs: [{targets: [%q]}]}]
`, here+"/"+alertRules, target))
	server := n.HostPort(prometheusPort)
	rig.Start(t, "prometheus", rig.Command(t, "prometheus", "--config.file", n.Path("prometheus.yaml"),
		"--storage.tsdb.path", n.Path("tsdb"), "--web.listen-address", server))
	query := func(expression, want string) {
		t.Helper()
		awaitPage(t, server+"/api/v1/query?query="+url.QueryEscape(expression), 200, want)
	}
	query("trustctl_members == 1 and count_over_time(up[1m]) > 2", target)
	query("ALERTS", `"result":[]`)

	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(rig.ReadFile(t, dashboard)), &board))
	variables := strings.NewReplacer("$instance", ".*", "$__rate_interval", "1m")
	for _, panel := range board.Panels {
		want := `"value":`
		if strings.Contains(panel.Targets[0].Expr, "last_sync") {
			want = `"success"` // A node alone has nobody to sync with.
		}
		query(variables.Replace(panel.Targets[0].Expr), want)
	}

	n.Stop()
	query("ALERTS", "TrustctlAgentDown")
}
