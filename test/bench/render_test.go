package bench

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/trustctl/trustctl/test/rig"
)

const (
	renderRuns = 3
	digSample  = 100
)

// BenchmarkRender times `render --hosts` with DNS, against the two dig
// processes a host that Salt's formula runs, and against a tenth of the hosts.
func BenchmarkRender(b *testing.B) {
	var smallerMillis, smallerMegabytes float64
	for _, size := range []int{1_000, 10_000, 100_000} {
		b.Run(fmt.Sprintf("hosts=%d", size), func(b *testing.B) {
			site := newSite(b, size)
			var times, peaks []float64
			for b.Loop() {
				for range renderRuns {
					took, megabytes := site.render(b)
					times, peaks = append(times, took.Seconds()*1000), append(peaks, megabytes)
				}
			}
			millis, megabytes := median(times), median(peaks)
			b.ReportMetric(0, "ns/op") // hidden, since it would count the checks
			b.ReportMetric(millis, "median-ms")
			b.ReportMetric(megabytes, "peak-MB")
			if smallerMillis > 0 {
				b.ReportMetric(millis/smallerMillis, "x-time-of-tenth")
				b.ReportMetric(megabytes/smallerMegabytes, "x-memory-of-tenth")
			}
			smallerMillis, smallerMegabytes = millis, megabytes
			if size == 10_000 {
				each := site.digEach(b).Seconds() * 1000
				b.ReportMetric(each, "dig-ms/host")
				b.ReportMetric(each*float64(size)/millis, "x-faster-than-dig")
			}
		})
	}
}

// site is a hosts file, and a name server that has A and AAAA for each host.
type site struct {
	dir, dns string
	size     int
}

func siteHost(i int) (name string, v4, v6 netip.Addr) {
	high, middle, low := byte(i>>16), byte(i>>8), byte(i)
	return fmt.Sprintf("host-%d.%s", i, rig.Domain),
		netip.AddrFrom4([4]byte{10, high, middle, low}),
		netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 13: high, middle, low})
}

func newSite(b *testing.B, size int) site {
	var hosts, zone strings.Builder
	for i := range size {
		name, v4, v6 := siteHost(i)
		fmt.Fprintf(&zone, "%s. A %s\n%[1]s. AAAA %[3]s\n", name, v4, v6)
		fmt.Fprintf(&hosts, "%s:\n  keys:\n", name)
		for _, key := range threePublicKeys(b) {
			fmt.Fprintf(&hosts, "    - %s\n", key)
		}
	}
	s := site{dir: rig.Dir(b), dns: rig.ServeZone(b, zone.String()).Addr(), size: size}
	rig.WriteFile(b, s.path("hosts.yaml"), hosts.String())
	rig.WriteFile(b, s.path("config.yaml"),
		fmt.Sprintf("data_dir: data\nnode: {name: bench.%s}\ndns: {servers: [%q]}\n", rig.Domain, s.dns))
	return s
}

// threePublicKeys have no private halves: only their form and size matter.
func threePublicKeys(b *testing.B) []string {
	edwards, modulus := make(ed25519.PublicKey, ed25519.PublicKeySize), make([]byte, 3072/8)
	rand.Read(edwards)
	rand.Read(modulus)
	modulus[0] |= 0x80
	modulus[len(modulus)-1] |= 1
	nist, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	noError(b, err)
	return []string{keyLine(b, edwards), keyLine(b, nist.Public()), keyLine(b, &rsa.PublicKey{N: new(big.Int).SetBytes(modulus), E: 65537})}
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

// render runs under GNU time, because Linux counts this process's own peak
// memory towards that of a direct child.
func (s site) render(b *testing.B) (took time.Duration, megabytes float64) {
	output := s.path("known_hosts")
	rig.WriteFile(b, output, "")
	cmd := rig.Command(b, "time", "-f", "%M", "-o", s.path("peak"), rig.Binary(b),
		"render", "--config", s.path("config.yaml"), "--hosts", s.path("hosts.yaml"), "--output", output)
	start := time.Now()
	rig.Run(b, cmd).OK()
	took = time.Since(start)

	text := rig.ReadFile(b, output)
	for _, part := range []string{"." + rig.Domain, ",10.", ",2001:db8:"} {
		if got := strings.Count(text, part); got != 3*s.size {
			b.Fatalf("the file has %q %d times, want %d", part, got, 3*s.size)
		}
	}
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(rig.ReadFile(b, s.path("peak"))), 64)
	noError(b, err)
	return took, kibibytes * 1024 / 1e6
}

// digEach returns the mean time of a host's two lookups, over a sample of hosts.
func (s site) digEach(b *testing.B) time.Duration {
	server, port, err := net.SplitHostPort(s.dns)
	noError(b, err)
	start := time.Now()
	for i := range digSample {
		name, v4, v6 := siteHost(i * s.size / digSample)
		for kind, want := range map[string]netip.Addr{"A": v4, "AAAA": v6} {
			got := rig.Run(b, rig.Command(b, "dig", "-r", "+short", "@"+server, "-p", port, name, kind)).OK()
			if strings.TrimSpace(got) != want.String() {
				b.Fatalf("dig found %q for %s, want %s", got, name, want)
			}
		}
	}
	return time.Since(start) / digSample
}
