// Package bench measures fleets of real agent processes. Run it with `make bench`.
package bench

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/trustctl/trustctl/test/rig"
)

const (
	// A node that lacks the news for this long is a miss, and its trial counts
	// as having taken this long.
	missAfter = 10 * time.Second
	// Lets the news of a fleet's joins die down before the first trial.
	settle = 5 * time.Second
	// Serf's trials are slow, and few are enough for a median.
	maxSerfTrials = 21
)

var (
	trials   = flag.Int("trials", 1, "key changes in each round of BenchmarkKeyChange")
	rest     = flag.Duration("rest", 500*time.Millisecond, "the pause after each key change or Serf event")
	plotPath = flag.String("plot", "", "where to write the plot of a whole run of BenchmarkKeyChange")
)

func TestMain(m *testing.M) { rig.Main(m) }

// BenchmarkKeyChange times a new host key from its rename on one node until it
// is in the known_hosts of every node, after doing the same for a Serf user
// event. Each trial starts from another node.
func BenchmarkKeyChange(b *testing.B) {
	sizes := []int{10, 50, 100}
	var serf, ours []spread
	for _, size := range sizes {
		b.Run(fmt.Sprintf("nodes=%d", size), func(b *testing.B) {
			var baseline spread
			b.Run("serf", func(b *testing.B) {
				baseline = spreadEvents(b, size)
				serf = append(serf, baseline)
			})
			b.Run("trustctl", func(b *testing.B) {
				s := spreadKeys(b, size)
				ours = append(ours, s)
				if len(baseline.millis) > 0 {
					b.ReportMetric(median(baseline.millis), "serf-median-ms")
					b.ReportMetric(median(s.millis)/median(baseline.millis), "x-serf")
				}
			})
		})
	}
	if *plotPath != "" && len(serf) == len(sizes) && len(ours) == len(sizes) {
		rig.WriteFile(b, *plotPath, plotSpread(serf, ours))
	}
}

// spread is the trials of one fleet.
type spread struct {
	nodes, misses int
	millis        []float64
}

func (s *spread) add(took time.Duration, missed int) {
	s.millis = append(s.millis, took.Seconds()*1000)
	s.misses += missed
}

func (s *spread) report(b *testing.B) {
	b.ReportMetric(0, "ns/op") // hidden, since it would count the rests
	b.ReportMetric(float64(len(s.millis)), "trials")
	b.ReportMetric(median(s.millis), "median-ms")
	b.ReportMetric(slices.Max(s.millis), "max-ms")
	b.ReportMetric(float64(s.misses), "misses")
}

func spreadEvents(b *testing.B, size int) spread {
	fleet, s := startPeers(b, size), spread{nodes: size}
	time.Sleep(settle)
	for b.Loop() {
		for range min(*trials, maxSerfTrials) {
			s.add(fleet.sendEvent(b, len(s.millis)))
			time.Sleep(*rest)
		}
	}
	s.report(b)
	return s
}

func spreadKeys(b *testing.B, size int) spread {
	f, s := startAgents(b, size), spread{nodes: size}
	time.Sleep(settle)
	cpu := agentsCPU(f)
	for b.Loop() {
		for range *trials {
			s.add(changeKey(b, f, f.Nodes[(len(s.millis)+1)%size]))
			time.Sleep(*rest)
		}
	}
	cpu = agentsCPU(f) - cpu
	awaitFiles(f)

	var megabytes []float64
	for _, n := range f.Nodes {
		megabytes = append(megabytes, float64(n.Agent.ResidentBytes())/1e6)
	}
	s.report(b)
	b.ReportMetric(cpu.Seconds()*1000/float64(len(s.millis)), "cpu-ms/change")
	b.ReportMetric(median(megabytes), "median-rss-MB")
	b.ReportMetric(slices.Max(megabytes), "max-rss-MB")
	return s
}

// changeKey runs one trial. It reads a file only when the kernel reports a
// change to it, which leaves the CPU to the agents.
func changeKey(b *testing.B, f *rig.Fleet, changed *rig.Node) (took time.Duration, missed int) {
	watcher, err := fsnotify.NewBufferedWatcher(4096)
	if err != nil {
		b.Fatal(err)
	}
	defer watcher.Close()
	awaited := map[string]bool{}
	for _, n := range f.Nodes {
		awaited[n.KnownHostsPath] = true
		if err := watcher.Add(filepath.Dir(n.KnownHostsPath)); err != nil {
			b.Fatal(err)
		}
	}

	key, install := changed.StageHostKey("ed25519")
	start, timeout := time.Now(), time.After(missAfter)
	install()
	for len(awaited) > 0 {
		select {
		case event := <-watcher.Events:
			if awaited[event.Name] && strings.Contains(rig.ReadFile(b, event.Name), string(key)) {
				delete(awaited, event.Name)
			}
		case err := <-watcher.Errors:
			b.Fatal(err)
		case <-timeout:
			return missAfter, len(awaited)
		}
	}
	return time.Since(start), 0
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
