package preflight

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/gossip"
	"github.com/trustctl/trustctl/internal/codec"
	"github.com/trustctl/trustctl/internal/etcd/etcdnode"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/node"
	"github.com/trustctl/trustctl/internal/node/nodetest"
	"github.com/trustctl/trustctl/internal/pki/pkitest"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/rpc/api"
	"github.com/trustctl/trustctl/internal/trust"
	tt "github.com/trustctl/trustctl/internal/trust/trusttest"
)

const signer, m1, m2, web, oldCA tt.Actor = "s1", "m1.test", "m2.test", "web", "ca"

var ca = tt.Must(x509.ParseCertificate(oldCA.Certificate(true)))

// newNode returns the signer of two members, at 192.0.2.1 and .2, and of web, which publishes these.
func newNode(t *testing.T, layout string, published ...trust.Certificate) *node.Node {
	statements := []*trust.Statement{
		tt.Root.Appoints(signer), signer.Admits(signer, 1, "s1"), signer.Admits(web, 1, "web"),
		web.Says(web, 1, &trust.Record{Certificates: published}).Statement(),
		signer.Says(tt.Nobody, 1, &trust.Issuer{Bundle: "etcd", Signer: signer.Key(), Certificate: ca.Raw, Lifetime: time.Hour}).Statement(),
	}
	for i, m := range []tt.Actor{m1, m2} {
		statements = append(statements,
			signer.Says(m, 1, &trust.Admission{Name: hostname.Name(m), Labels: trust.Labels{"etcd": "member"}}).Statement(),
			m.Says(m, 1, &trust.Record{API: netip.MustParseAddrPort(fmt.Sprintf("192.0.2.%d:7981", i+1)), Etcd: &trust.EtcdSetup{Bundle: "etcd", Layout: layout}}).Statement())
	}
	n := nodetest.New(t, signer.Identity(statements...))
	n.Replica.Synced(gossip.PeerID(signer.Key()))
	return n
}

// site returns m1, with a folder that stands for /.
func site(t *testing.T, layout, dir string) (s etcdnode.Config, root string) {
	settings, root := config.DefaultEtcd(), t.TempDir()
	settings.Layout, settings.Dir = layout, filepath.Join(root, dir)
	s = etcdnode.Of(settings, newNode(t, layout).Replica.Now().View, m1.Key())
	write(t, s.Files.CA, encode(ca.Raw))
	write(t, root+"/proc/1/cmdline", "init\x00")
	return s, root
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func encode(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// want requires one item for each text, in order.
func want[Item any](t *testing.T, got []Item, texts ...string) {
	t.Helper()
	for i := range max(len(got), len(texts)) {
		if len(got) != len(texts) || !strings.Contains(fmt.Sprint(got[i]), texts[i]) {
			t.Errorf("got %v, want %q", got, texts)
			return
		}
	}
}

func TestUnmanagedCertificates(t *testing.T) {
	s, root := site(t, "kubespray", "etc/ssl/etcd/ssl")
	leaf := func(key tt.Actor, left time.Duration) string {
		template := &x509.Certificate{Subject: pkix.Name{CommonName: "job"}, NotAfter: time.Now().Add(left)}
		return encode(tt.Must(x509.CreateCertificate(rand.Reader, template, &x509.Certificate{Subject: ca.Subject}, web.Private().Public(), key.Private())))
	}
	at, good := func(name string) string { return filepath.Join(s.Dir, name) }, leaf(oldCA, time.Hour)
	for _, name := range []string{"member-m1.test.pem", "member-m1.test.pem.before-trustctl", "member-m1.test.pem.before-trustctl.2", "member-m2.pem", "node-m2.test.pem", ".ca.pem.trustctl-1"} {
		write(t, at(name), good)
	}
	write(t, at("expired.pem"), leaf(oldCA, -time.Hour))
	write(t, at("namesake.pem"), leaf("other", time.Hour))
	write(t, at("ca-copy.pem"), encode(ca.Raw))
	write(t, at("openssl.conf"), "[req]")
	if err := os.Symlink(s.Files.Server.Cert, at("link.pem")); err != nil {
		t.Fatal(err)
	}
	found, gaps := findUnmanaged(s, nil, []string{at("*")}, nil, ca)
	want(t, append(found, gaps...))

	for _, path := range []string{at("admin-m1.pem"), at("node-agentless.pem"), root + "/opt/job.crt"} {
		write(t, path, good)
	}
	found, _ = findUnmanaged(s, nil, []string{root + "/opt/*"}, []string{at("member-m2.pem")}, ca)
	want(t, found, "admin-m1.pem", "node-agentless.pem", "job.crt", "member-m2.pem")
}

func TestProgramsThatWouldBeLeftBehind(t *testing.T) {
	s, root := site(t, "kubeadm", "etc/kubernetes/pki")
	check := func(texts ...string) {
		t.Helper()
		stops, gaps := findPrograms(root+"/proc", s).leftBehind(s)
		want(t, append(stops, gaps...), texts...)
	}
	process := func(pid, env string, args ...string) {
		write(t, root+"/proc/"+pid+"/cmdline", strings.Join(args, "\x00")+"\x00")
		write(t, root+"/proc/"+pid+"/environ", strings.ReplaceAll(env, " ", "\x00"))
	}
	process("2", "", "kube-apiserver", "--etcd-cafile=/another/ca.crt")
	process("3", "", "/bin/etcd", "--trusted-ca-file", s.Files.CA, "--listen-client-urls=https://192.0.2.1:2379")
	process("4", "", "etcd", "grpc-proxy", "--trusted-ca-file="+s.Files.CA)
	check()

	process("5", "", "kube-apiserver", "--etcd-cafile", s.Files.CA)
	process("6", "ETCD_PEER_TRUSTED_CA_FILE="+s.Files.CA+" ETCD_LISTEN_CLIENT_URLS=https://[::1]:2383", "etcd")
	s.OnChange, s.Clients = []string{"restart-apiserver"}, []config.EtcdClient{{Name: "calico"}}
	check("API server (process 5)", "(process 6) on port 2383")

	// Another file at our path may be an old mount of ours, unless the network differs too.
	write(t, s.Files.CA, "ours")
	for pid, network := range map[string]string{"self": "net:[1]", "5": "net:[2]", "6": "net:[1]"} {
		write(t, root+"/proc/"+pid+"/root"+s.Files.CA, "theirs")
		write(t, root+"/proc/"+pid+"/ns/mnt", "")
		if err := os.Symlink(network, root+"/proc/"+pid+"/ns/net"); err != nil {
			t.Fatal(err)
		}
	}
	check("(process 6) on port 2383")

	s.Instances = []config.EtcdInstance{{Name: "events", ClientURL: "https://127.0.0.1:2383"}}
	process("5", "", "sh")
	write(t, root+"/etc/kubernetes/manifests/api.yaml", "spec: {containers: [{command: [kube-apiserver, --etcd-cafile="+s.Files.CA+"]}]}")
	check("api.yaml")
	s.Clients = append(s.Clients, config.EtcdClient{Name: "kube-apiserver"})
	check()

	process("7", "", "etcd", "--config-file=/etc/etcd.yaml")
	write(t, root+"/etc/kubernetes/manifests/bad.yaml", "{")
	check("bad.yaml", "config file")

	s, root = site(t, "kubespray", "etc/ssl/etcd/ssl")
	write(t, root+"/etc/etcd-events.env", "ETCD_TRUSTED_CA_FILE="+s.Files.CA+"\nETCD_LISTEN_CLIENT_URLS=https://192.0.2.1:2383\n")
	if err := os.RemoveAll(root + "/proc"); err != nil {
		t.Fatal(err)
	}
	check("etcd-events.env", "not every process")
}

// survey has the nodes answer as given. The others run an agent that does not know the call.
func survey(n *node.Node, r trust.Rotation, answers map[tt.Actor]answer) Survey {
	view := n.Replica.Now().View
	r.From.Issuing, r.Step = ca.Raw, max(r.Step, trust.StepTrust)
	s := tt.Must(NewSurvey(n, view, view.Issuers["etcd"], r))
	s.call = func(ctx context.Context, peer *trust.Node, _ request) (answer, error) {
		if a, ok := answers[tt.Actor(peer.Name)]; ok {
			return a, nil
		}
		_, err := rpc.Mux[api.Caller]{}.Answer(ctx, api.Caller{}, checkCall.Name, nil)
		return answer{}, &rpc.Refusal{Message: err.Error()}
	}
	return s
}

func TestAPIServersElsewhere(t *testing.T) {
	one, two := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	first := answer{SawLeases: true, Leases: []netip.Addr{one, two}, Covered: []netip.Addr{one}}
	stops := func(layout string, r trust.Rotation, answers map[tt.Actor]answer) []Finding {
		return survey(newNode(t, layout), r, answers).Report(t.Context()).Stops
	}
	want(t, stops("kubespray", trust.Rotation{}, map[tt.Actor]answer{m1: first, m2: {Covered: []netip.Addr{two}}}))
	want(t, stops("kubespray", trust.Rotation{}, map[tt.Actor]answer{m1: first, m2: {}}), "m2.test: the API server at 192.0.2.2")
	want(t, stops("kubespray", trust.Rotation{}, map[tt.Actor]answer{m1: first}), "m2.test: the API server at 192.0.2.2")
	want(t, stops("kubespray", trust.Rotation{Skipped: []trust.Key{m2.Key()}}, map[tt.Actor]answer{m1: first}))
	want(t, stops("kubeadm", trust.Rotation{}, nil), "m1.test: it has kubeadm's", "m2.test: it has kubeadm's")
	report := survey(newNode(t, "kubespray"), trust.Rotation{}, nil).Report(t.Context())
	want(t, append(report.Stops, report.Unchecked...), "no member has listed", "m1.test: its agent is too old", "m2.test: its agent is too old")
}

func TestAPublishedCertificateCountsUnlessItsNodeClearsIt(t *testing.T) {
	n := newNode(t, "coreos", trust.Certificate{Path: "/job.pem", Subject: "CN=job", Issuer: "CN=ca", NotAfter: 1 << 32})
	want(t, survey(n, trust.Rotation{}, nil).Report(t.Context()).Stops, "web: it publishes /job.pem")
	want(t, survey(n, trust.Rotation{}, map[tt.Actor]answer{web: {}}).Report(t.Context()).Stops)
	allowed := survey(n, trust.Rotation{AllowUnmanaged: true}, nil)
	report := allowed.Report(t.Context())
	want(t, report.Stops)
	want(t, report.Warnings, "/job.pem")
	if hold := survey(n, trust.Rotation{}, nil).Hold(t.Context()); hold == nil || hold.Node != web.Key() || allowed.Hold(t.Context()) != nil {
		t.Errorf("the hold is %v", hold)
	}
}

func TestARescueGoesOnWithEtcdDown(t *testing.T) {
	broken := answer{Stops: []Finding{{Check: checkEtcd, Message: "down"}, {Check: checkCommand, Message: "missing"}}}
	s := survey(newNode(t, "coreos"), trust.Rotation{}, map[tt.Actor]answer{m1: broken})
	want(t, s.Report(t.Context()).Stops, "down", "missing")
	s.issuer = &trust.Issuer{Bundle: "etcd", Signer: tt.Actor("gone").Key()}
	want(t, s.Report(t.Context()).Stops, "missing")
}

func TestSilentNodesShareOneTimeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := survey(newNode(t, "coreos"), trust.Rotation{}, nil), time.Now()
		s.call = func(ctx context.Context, _ *trust.Node, _ request) (answer, error) {
			<-ctx.Done()
			return answer{}, ctx.Err()
		}
		want(t, s.Report(t.Context()).Stops, "m1.test: its agent cannot be asked", "m2.test: its agent cannot be asked")
		if took := time.Since(began); took != askTimeout {
			t.Errorf("it took %s", took)
		}
	})
}

func TestOnlyASignerMayAsk(t *testing.T) {
	c := &Checker{Node: newNode(t, "coreos")}
	c.Loops(&config.Config{})
	for caller, allowed := range map[tt.Actor]bool{signer: true, m1: false, "stranger": false} {
		if _, err := c.answer(t.Context(), api.Caller{Key: caller.Key()}, request{Bundle: "etcd", CA: ca.Raw}); (err == nil) != allowed {
			t.Errorf("%s: %v", caller, err)
		}
	}
}

func TestTheCallKeepsItsFormat(t *testing.T) {
	finding, addresses := []Finding{{"n", checkLeftBehind, "message", "remedy"}}, []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	sample := tt.Must(codec.Marshal([]any{
		checkCall.Name, request{Bundle: "etcd", CA: []byte{1}, OnlyUnmanaged: true}, answer{finding, finding, []string{"etcd"}, addresses, true, addresses},
		trust.Hold{Node: m1.Key(), Reason: "reason"},
	}))
	tt.Frozen(t, "check-v1.cbor", sample)
}

func TestAnAPIServerMustCallEtcdAtAHostThatTheNewCAPermits(t *testing.T) {
	narrow := pkitest.Root("narrow", pkitest.Permit("test", "192.0.2.0/24"))
	s, root := site(t, "kubeadm", "etc/kubernetes/pki")
	check := func(newCA []byte, flags string, texts ...string) {
		t.Helper()
		write(t, root+"/etc/kubernetes/manifests/api.yaml", "spec: {containers: [{command: [kube-apiserver, --etcd-cafile="+s.Files.CA+", "+flags+"]}]}")
		fleet := survey(newNode(t, "kubeadm"), trust.Rotation{To: trust.CAs{Issuing: newCA}}, nil)
		fleet.call = func(_ context.Context, _ *trust.Node, asked request) (answer, error) {
			return answer{Stops: checkLeftBehind.Findings(findPrograms(root+"/proc", s).checkHosts(asked.NewCA))}, nil
		}
		want(t, fleet.Report(t.Context()).Stops, slices.Concat(texts, texts)...)
	}
	check(nil, "'--etcd-servers=https://127.0.0.1:2379'")
	check(narrow.Raw, "'--etcd-servers=https://192.0.2.1:2379,https://m2.test:2379'")
	check(narrow.Raw, "'--etcd-servers=https://127.0.0.1:2379'", "forbid 127.0.0.1")
	check(narrow.Raw, "'--etcd-servers-overrides=/events#https://m1.test:2383;https://localhost:2383'", "forbid localhost")
}

func TestAHoldOutlastsItsNodesSilence(t *testing.T) {
	held := &trust.Hold{Node: m1.Key(), Reason: "job.pem"}
	silent := func(r trust.Rotation) *trust.Hold {
		s := survey(newNode(t, "coreos"), r, nil)
		s.call = func(context.Context, *trust.Node, request) (answer, error) { return answer{}, errors.New("refused") }
		return s.Hold(t.Context())
	}
	if hold := silent(trust.Rotation{Held: held}); hold == nil || *hold != *held {
		t.Errorf("while its agent is down, the hold is %v", hold)
	}
	for name, hold := range map[string]*trust.Hold{
		"skipped":      silent(trust.Rotation{Held: held, Skipped: []trust.Key{m1.Key()}}),
		"cleared":      survey(newNode(t, "coreos"), trust.Rotation{Held: held}, map[tt.Actor]answer{m1: {}}).Hold(t.Context()),
		"an old agent": survey(newNode(t, "coreos"), trust.Rotation{Held: held}, nil).Hold(t.Context()),
	} {
		if hold != nil {
			t.Errorf("%s: the hold is %v", name, hold)
		}
	}
}
