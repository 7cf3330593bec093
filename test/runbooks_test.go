//go:build interop

package test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trustctl/trustctl/test/rig"
)

// A site is the machines of the runbooks: etcd-N.example.org at 192.0.2.1N. They share
// a working folder, as if the operator carried files between them.
type site struct {
	t        *testing.T
	lan      *rig.LAN
	folder   string
	machines []machine // those that are up, oldest first
	signer   machine
	followed *sync.Map
}

const runbookSection = "etcd: {owner: etcd, group: etcd, crl: /etc/ssl/etcd/ssl/crl.der}"

func etcdName(n int) string    { return fmt.Sprintf("etcd-%d.example.org", n) }
func etcdAddress(n int) string { return fmt.Sprintf("192.0.2.1%d", n) }

// newSite returns a fleet with no etcd settings yet.
func newSite(t *testing.T, size int) *site {
	s := &site{t: t, lan: rig.NewLAN(t), folder: rig.Dir(t)}
	rig.NewKey(t, "ed25519", s.folder+"/login")
	s.signer = s.build(1)
	s.run(s.signer, "trustctl init --root-key-out root.key; trustctl token create --name '*.example.org' --uses 2 >token").OK()
	for n := 2; n <= size; n++ {
		s.run(s.build(n), "trustctl join --token-file token").OK()
	}
	return s
}

func (s *site) run(m machine, script string) rig.Result {
	s.t.Helper()
	return rig.RunSlow(s.t, m.Command("timeout", "240", "sh", "-ec", "cd "+s.folder+"\n"+script))
}

func setAddress(host *rig.Host, address string) {
	host.Addr = netip.MustParseAddr(address)
	host.Run("sh", "-ec", "ip address flush dev eth0; ip address add "+address+"/24 dev eth0").OK()
}

func (s *site) build(n int) machine {
	host := s.lan.Host()
	setAddress(host, etcdAddress(n))
	m := newMachine(s.t, host, etcdName(n), s.folder+"/login")
	s.machines = append(s.machines, m)
	return m
}

func (s *site) machine(n int) machine {
	return s.machines[slices.IndexFunc(s.machines, func(m machine) bool { return m.name == etcdName(n) })]
}

// lose unplugs a machine, and leaves a copy of its etcd files in the folder "stolen".
func (s *site) lose(n int) {
	s.run(s.machine(n), "ip link set eth0 down; kill -KILL $(cat /run/units/*.pid); rm -rf stolen; cp -rL /etc/ssl/etcd/ssl stolen").OK()
	s.machines = slices.DeleteFunc(s.machines, func(m machine) bool { return m.name == etcdName(n) })
}

func (s *site) label(section, caFlags string) {
	s.run(s.signer, "trustctl ca init etcd "+caFlags).OK()
	for _, m := range s.machines {
		m.sh("echo '" + section + "' >>/etc/trustctl/config.yaml; systemctl reload trustctl").OK()
		s.signer.sh("trustctl node set " + m.name + " --label etcd=member").OK()
	}
	s.settle()
}

// settle waits, as a person would, until every machine has heard of just these
// members and has a certificate for its address.
func (s *site) settle() {
	s.t.Helper()
	for _, m := range s.machines {
		script := fmt.Sprintf(`openssl x509 -noout -in /etc/ssl/etcd/ssl/member-%s.pem -checkip %s | grep 'does match'
			peers=$(trustctl render etcd-dropin | grep CLUSTER=); echo "$peers"; [ "$(echo "$peers" | tr , '\n' | wc -l)" = %d ]`, m.name, m.Addr, len(s.machines))
		for _, peer := range s.machines {
			script += fmt.Sprintf("\necho \"$peers\" | grep -qF %s=https://%s:", peer.name, peer.Addr)
		}
		eventually(s.t, script, m)
	}
}

// startCluster runs step 3 of "A new cluster".
func (s *site) startCluster(caFlags string) {
	s.label(runbookSection, caFlags)
	blocks := readDocPage(s.t, "../docs/etcd.md").blocks
	start := blocks[slices.IndexFunc(blocks, func(b docBlock) bool { return strings.Contains(b.text, "etcd-dropin") })]
	for _, m := range s.machines {
		s.run(m, start.text).OK()
	}
	areOneCluster(s.t, s.machines...)
	s.signer.sh(etcdctlEnv + "etcdctl put /first kept").OK()
}

// writeCA makes ca.pem and ca-key.pem.
func (s *site) writeCA(end time.Time) (flags string) {
	key := sure(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "our CA"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: end,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	write := func(name, kind string, der []byte) {
		rig.WriteFile(s.t, s.folder+"/"+name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	write("ca.pem", "CERTIFICATE", sure(x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)))
	write("ca-key.pem", "PRIVATE KEY", sure(x509.MarshalPKCS8PrivateKey(key)))
	return "--cert ca.pem --key ca-key.pem"
}

// runbooks returns the text under each heading.
func runbooks(t *testing.T) map[string]string {
	sections := map[string]string{}
	for _, section := range regexp.MustCompile(`(?m)^##+ `).Split(rig.ReadFile(t, "../docs/runbooks.md"), -1) {
		heading, text, _ := strings.Cut(section, "\n")
		sections[heading] = text
	}
	return sections
}

// steps returns a function for each step under a heading. changes are pairs of old and new text.
func (s *site) steps(heading string, changes ...string) (steps []func()) {
	for i, step := range docSteps(strings.NewReplacer(changes...).Replace(runbooks(s.t)[heading])) {
		steps = append(steps, func() {
			s.t.Logf("%s %s, on %s", time.Now().Format(time.TimeOnly), heading, step.where)
			for _, m := range s.meant(step.where) {
				rig.Eventually(s.t, func() error {
					result := s.run(m, step.script)
					if !strings.Contains(result.Stderr, "etcdserver: unhealthy cluster") { // The page says to repeat these.
						result.OK()
					}
					return result.Err()
				})
			}
			s.followed.Store(fmt.Sprint(heading, i), true)
		})
	}
	if len(steps) == 0 {
		s.t.Fatalf("no steps under %q", heading)
	}
	return steps
}

func (s *site) meant(where string) []machine {
	switch named := slices.IndexFunc(s.machines, func(m machine) bool { return strings.Contains(where, m.name) }); {
	case named >= 0:
		return s.machines[named : named+1]
	case strings.Contains(where, "signer"):
		return []machine{s.signer}
	case strings.HasPrefix(where, "each member"):
		return s.machines
	case !strings.HasPrefix(where, "a member"):
		s.t.Fatalf("no machine is %q", where)
	}
	return s.machines[:1]
}

func (s *site) follow(heading string, changes ...string) {
	for _, step := range s.steps(heading, changes...) {
		step()
	}
}

// about makes a runbook that is written for one machine be about another.
func about(written, meant int) []string {
	return []string{etcdName(written), etcdName(meant), etcdAddress(written), etcdAddress(meant)}
}

func (s *site) addMember(n int) {
	s.build(n)
	s.follow("Add a member", about(4, n)...)
	s.settle()
	s.follow("Start its etcd", about(4, n)...)
	s.isWhole()
}

// isWhole requires one cluster of the machines that are up, which has kept its data.
func (s *site) isWhole() {
	s.t.Helper()
	areOneCluster(s.t, s.machines...)
	eventually(s.t, etcdctlEnv+"etcdctl get /first | grep -x kept; ! trustctl doctor --json | grep '\"check\": *\"etcd-'", s.machines...)
}

// refusesStolen requires that each member refuses the admin certificate of a lost machine.
func (s *site) refusesStolen(n int) {
	s.t.Helper()
	for _, m := range s.machines {
		call := "curl -fsS --cacert /etc/ssl/etcd/ssl/ca.pem --cert %[1]s.pem --key %[1]s-key.pem https://127.0.0.1:2379/version"
		s.run(m, fmt.Sprintf(call, "/etc/ssl/etcd/ssl/admin-"+m.name)).OK()
		stolen := "stolen/admin-" + etcdName(n)
		s.run(m, "test -s "+stolen+"-key.pem; ! "+fmt.Sprintf(call, stolen)).OK()
	}
}

// stray has etcd-3 come back as a cluster of one.
func (s *site) stray() {
	m := s.machine(3)
	m.sh(fmt.Sprintf(`systemctl stop etcd; rm -r /var/lib/etcd/default; cp /etc/default/etcd /run/default
		echo ETCD_INITIAL_CLUSTER=%s=https://%s:2380 >>/etc/default/etcd; systemctl start etcd; cp /run/default /etc/default/etcd`, m.name, m.Addr)).OK()
	eventually(s.t, "trustctl doctor --json | grep 'A member is in another cluster'", s.machines...)
	s.follow("A member is in another cluster")
	s.follow("Take it out of etcd")
	s.follow("Start its etcd", about(4, 3)...)
	s.isWhole()
}

func (s *site) changeMembers() {
	s.startCluster("")
	s.stray()
	s.addMember(4)
	s.follow("Take it out of etcd")
	s.follow("Remove a member")
	s.machines = slices.Delete(s.machines, 2, 3)
	s.isWhole()

	setAddress(s.machine(4).Host, "192.0.2.23")
	s.settle()
	s.follow("Give a member a new address", about(3, 4)...)
	s.isWhole()

	s.lose(4)
	rig.NewKey(s.t, "ed25519", s.folder+"/earlier_host_key")
	steps := s.steps("A node is compromised", about(3, 4)...)
	steps[0]()
	steps[1]()
	s.follow("Take it out of etcd", about(3, 4)...)
	s.addMember(4)
	steps[2]()
	s.isWhole()
	s.refusesStolen(4)
	eventually(s.t, `grep "^@revoked .*$(cut -d' ' -f2 `+s.folder+`/earlier_host_key.pub)" /etc/ssh/ssh_known_hosts`, s.machines...)
	s.signer.sh("ssh -o StrictHostKeyChecking=yes " + etcdAddress(4) + " true").OK()
}

func (s *site) loseSigners() {
	s.startCluster(s.writeCA(time.Now().AddDate(2, 0, 0)))
	rig.WriteFile(s.t, s.folder+"/passphrase", "a passphrase for a test\n")
	s.follow("Beforehand")
	s.lose(1)
	s.signer = s.build(1)
	s.signer.sh("echo '" + runbookSection + "' >>/etc/trustctl/config.yaml").OK()
	s.follow("With a backup")
	s.follow("Take it out of etcd", about(3, 1)...)
	s.settle()
	s.follow("Start its etcd", about(4, 1)...)
	s.isWhole()
	s.signer.sh("trustctl token create --name " + etcdName(4)).OK()

	for _, c := range []struct {
		lost, heir int
		way        string
	}{{1, 2, "Keep the CA"}, {2, 3, "Replace the CA without its issuer"}} {
		s.lose(c.lost)
		s.signer = s.machine(c.heir)
		s.follow("With no backup", append(about(1, c.lost), about(2, c.heir)...)...)
		s.follow("Take it out of etcd", about(3, c.lost)...)
		s.follow(c.way)
		s.addMember(c.lost)
	}
}

func (s *site) replaceCAs() {
	end := time.Now().Add(45 * time.Second)
	s.startCluster(s.writeCA(end))
	time.Sleep(time.Until(end))
	eventually(s.t, etcdctlEnv+"! etcdctl endpoint health", s.signer)
	s.follow("A CA has expired")
	s.isWhole()

	const ca = "cat /etc/ssl/etcd/ssl/ca.pem"
	old := s.signer.sh(ca).OK()
	s.follow("A CA is about to expire")
	if s.isWhole(); strings.Contains(s.signer.sh(ca).OK(), old) {
		s.t.Error("the old CA is still trusted")
	}
}

func (s *site) signerIsStolen() {
	s.startCluster("")
	theft := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(theft))
	s.signer.sh("trustctl node set " + etcdName(3) + " --label stolen=yes").OK()
	eventually(s.t, "trustctl nodes --json | grep stolen", s.machines...)
	s.lose(1)
	s.signer = s.machine(2)
	s.follow("A signer is compromised", "2026-03-01T14:00:00Z", theft.Format(time.RFC3339))
	s.follow("Take it out of etcd", about(3, 1)...)
	s.follow("Replace the CA without its issuer")
	s.addMember(1)
	s.refusesStolen(1)
	eventually(s.t, "! trustctl nodes --json | grep stolen", s.machines...)
}

// TestRunbooks types each block of docs/runbooks.md into a cluster of three.
func TestRunbooks(t *testing.T) {
	t.Parallel()
	stories := map[string]func(*site){
		"members": (*site).changeMembers, "lost": (*site).loseSigners, "expiry": (*site).replaceCAs, "stolen": (*site).signerIsStolen,
	}
	var followed sync.Map
	var finished atomic.Int32
	t.Cleanup(func() {
		for heading, text := range runbooks(t) {
			steps := docSteps(text)
			if strings.Count(text, "```sh") != len(regexp.MustCompile("```sh\n *# On ").FindAllString(text, -1)) {
				t.Errorf("a block under %q does not say where it runs", heading)
			}
			for i, step := range steps {
				if _, ok := followed.Load(fmt.Sprint(heading, i)); !ok && int(finished.Load()) == len(stories) {
					t.Errorf("no story runs this step of %q:\n%s", heading, step.script)
				}
			}
		}
	})
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 3)
			s.followed = &followed
			story(s)
			finished.Add(1)
		})
	}
}
