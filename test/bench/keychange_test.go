// Package bench measures fleets of real agent processes. Run it with `make bench`.
package bench

import (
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
	// A file that lacks the key for this long is a miss, and its trial counts
	// as having taken this long.
	missAfter = 10 * time.Second
	// Lets the gossip of one trial die down before the next.
	rest = time.Second
)

func TestMain(m *testing.M) { rig.Main(m) }

// BenchmarkKeyChange times a new host key from its rename on one node until it
// is in the known_hosts of every node. Each trial changes another node's key.
func BenchmarkKeyChange(b *testing.B) {
	for _, size := range []int{10, 50, 100} {
		b.Run(fmt.Sprintf("nodes=%d", size), func(b *testing.B) {
			f := startAgents(b, size)
			time.Sleep(2 * rest)
			cpu := agentsCPU(f)
			var millis []float64
			misses := 0
			for b.Loop() {
				took, missed := changeKey(b, f, f.Nodes[(len(millis)+1)%size])
				millis = append(millis, took.Seconds()*1000)
				misses += missed
				time.Sleep(rest)
			}
			b.ReportMetric((agentsCPU(f)-cpu).Seconds()*1000/float64(len(millis)), "cpu-ms/change")
			awaitFiles(b, f)

			var megabytes []float64
			for _, n := range f.Nodes {
				megabytes = append(megabytes, float64(n.Agent.ResidentBytes())/1e6)
			}
			b.ReportMetric(0, "ns/op") // hidden, since it would count the rests
			b.ReportMetric(median(millis), "median-ms")
			b.ReportMetric(slices.Max(millis), "max-ms")
			b.ReportMetric(float64(misses), "misses")
			b.ReportMetric(median(megabytes), "median-rss-MB")
			b.ReportMetric(slices.Max(megabytes), "max-rss-MB")
		})
	}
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
