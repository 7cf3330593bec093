package test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

// etcdPatients starts a fleet in which every node is a member with all its files.
func etcdPatients(t *testing.T, layout string, hosts []string, caFlags ...string) (*rig.Fleet, patient) {
	t.Helper()
	f := rig.NewFleet(t)
	for _, host := range hosts {
		f.Node(host).UseEtcd(layout)
	}
	f.Start()
	f.Nodes[0].Run(append([]string{"ca", "init", "etcd"}, caFlags...)...).OK()
	f.LabelEtcd("member", f.Nodes...)
	for _, n := range f.Nodes {
		n.EtcdVariables(f.Nodes...)
	}
	return f, examine(t, f.Nodes[0])
}

// selfSigned writes a CA's certificate that lasts so many days.
func selfSigned(t *testing.T, name, days string) string {
	t.Helper()
	path := rig.Dir(t) + "/" + name + ".pem"
	rig.Run(t, rig.Command(t, "openssl", "req", "-x509", "-config", "/dev/null", "-days", days, "-subj", "/CN="+name,
		"-newkey", "ed25519", "-noenc", "-keyout", path+".key", "-out", path, "-addext", "basicConstraints=critical,CA:TRUE")).OK()
	return path
}

func TestDoctorFindsNothingAtAHealthyEtcdUntilItsCAsChange(t *testing.T) {
	t.Parallel()
	for version, layout := range map[rig.EtcdVersion]string{rig.Etcd34: "kubespray", rig.Etcd37: "kubeadm"} {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			f, p := etcdPatients(t, layout, []string{"etcd-1", "etcd-2"}, "--lifetime", "1h")
			if gaps := p.has(); !strings.Contains(gaps, "etcd's peer port: nothing listens") {
				t.Errorf("before etcd starts, not checked: %s", gaps)
			}
			rig.NewEtcdCluster(t, version, f.Nodes...).Start()
			for _, n := range f.Nodes {
				if gaps := examine(t, n).has(); strings.Contains(gaps, "etcd's") {
					t.Errorf("%s did not check: %s", n.Name, gaps)
				}
			}
			p.Run("ca", "add", "etcd", selfSigned(t, "next", "365")).OK()
			stale := finding("etcd-trust", "1 loaded, 2 in the file", "restart etcd")
			p.has(stale, stale)
		})
	}
}

func TestDoctorFindsAnEtcdThatIsSetUpOtherwise(t *testing.T) {
	t.Parallel()
	_, p := etcdPatients(t, "kubespray", []string{"etcd-1"})
	old := rig.NewCA(t, "old").Issue("left-over", p.Addr)
	cluster := rig.NewEtcdCluster(t, rig.Etcd34, p.Node)
	cluster.Members[0].Variables = append(slices.DeleteFunc(p.EtcdVariables(p.Node), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"ETCD_CERT_FILE", "ETCD_KEY_FILE", "ETCD_TRUSTED_CA_FILE", "ETCD_CLIENT_CERT_AUTH"}, name)
	}), "ETCD_CERT_FILE="+old.CertPath, "ETCD_KEY_FILE="+old.KeyPath, "ETCD_PEER_CERT_ALLOWED_CN=another")
	cluster.Start()
	p.has(finding("etcd-refusal", "peer port", p.EtcdPath("member-HOST.pem")),
		finding("etcd-served", "client port", "CN=left-over", "ETCD_CERT_FILE="+p.EtcdPath("member-HOST.pem"), "ETCD_KEY_FILE="+p.EtcdPath("member-HOST-key.pem"), "restart etcd"),
		finding("etcd-trust", "client port", "asks for no certificate", "ETCD_CLIENT_CERT_AUTH=true", "restart etcd"))
}

func TestDoctorFindsFaultsInEtcdFiles(t *testing.T) {
	t.Parallel()
	_, p := etcdPatients(t, "kubespray", []string{"etcd-1"})
	p.has()
	p.Stop()
	ca, cert, key := p.EtcdPath("ca.pem"), p.EtcdPath("member-HOST.pem"), p.EtcdPath("member-HOST-key.pem")
	adminCert, adminKey := rig.ReadFile(t, p.EtcdPath("admin-HOST.pem")), rig.ReadFile(t, p.EtcdPath("admin-HOST-key.pem"))
	other := rig.NewCA(t, "other")
	stranger := other.Issue("etcd-member-etcd-1", p.Addr)
	// with changes files for one examination.
	with := func(files map[string]string, want ...[]string) {
		t.Helper()
		for path, text := range files {
			defer rig.WriteFile(t, path, rig.ReadFile(t, path))
			rig.WriteFile(t, path, text)
		}
		p.has(append([][]string{finding("agent-down")}, want...)...)
	}
	with(nil)
	with(map[string]string{key: adminKey}, finding("etcd-key", key, cert, "Start the agent"))
	with(map[string]string{cert: adminCert, key: adminKey}, finding("etcd-profile", cert, p.Name, "serverAuth"))
	with(map[string]string{cert: stranger.PEM(), key: rig.ReadFile(t, stranger.KeyPath)},
		finding("etcd-chain", cert, "CN=other"), finding("etcd-profile", cert, "localhost"))
	with(map[string]string{ca: rig.ReadFile(t, ca) + other.PEM()}, finding("etcd-chain", ca, "CN=other", "trustctl ca add etcd"))
	with(map[string]string{cert: "damaged\n"}, finding("etcd-file", cert))

	if err := os.Link(cert, p.Path("calico.crt")); err != nil {
		t.Fatal(err)
	}
	with(nil, finding("etcd-hard-link", cert, "2 hard links", "-samefile"))
	if err := os.Remove(cert); err != nil {
		t.Fatal(err)
	}
	with(nil, finding("etcd-file", "lacks "+cert))
	p.Start()
	p.has()
}

func TestDoctorComparesEtcdAccessAndLabelsAcrossNodes(t *testing.T) {
	t.Parallel()
	f, p := etcdPatients(t, "coreos", []string{"etcd-1", "etcd-2"})
	second := f.Nodes[1]
	second.Set("etcd.key_mode", "0400")
	second.Reload()
	p.has(finding("etcd-access", "keys", "0400 on "+second.Name, "0600 on "+p.Name, "etcd.key_mode"))
	second.Set("etcd.key_mode", "0600")
	second.Reload()

	web := f.Node("web-1")
	f.Admit(web)
	p.Run("node", "set", web.Name, "--label", "ectd=client").OK()
	p.has(finding("etcd-label", web.Name, "ectd=client", "--label etcd=member"))
	f.LabelEtcd("client", web)
	for _, n := range []*rig.Node{p.Node, web} {
		examine(t, n).has(finding("etcd-label", "no etcd section on "+web.Name, "SIGHUP"))
	}
	// A client's files need not be like a member's.
	web.UseEtcd("coreos")
	web.Set("etcd.key_mode", "0400")
	web.Reload()
	examine(t, web).has()
	p.has()

	for _, command := range [][]string{{"node", "set", web.Name}, {"token", "create", "--name", "x"}, {"rule", "add", "x"}, {"init"}} {
		p.Run(append(command, "--label", "etcd=member,client")...).Fails(2, "one role")
	}
	p.Run("node", "set", web.Name, "--label", "etcd=cleint", "--remove-label", "ectd").OK()
	web.WaitForProblem("etcd", "")
	examine(t, web).has(finding("etcd-label", web.Name, "etcd=cleint"))
}

func TestDoctorFindsCertificatesAndCAsThatEndSoon(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	soon, ca := selfSigned(t, "soon", "10"), selfSigned(t, "old-ca", "10")
	web.Set("certificates", []string{soon, ca, selfSigned(t, "later", "40")})
	f.Start()
	signer.Run("ca", "add", "etcd", ca).OK()
	signer.Run("ca", "add", "etcd", selfSigned(t, "new-ca", "365")).OK()
	examine(t, signer).has(finding("expiry", "CN=old-ca", "trustctl ca remove etcd SHA256:"),
		finding("expiry", soon+" on "+web.Name, "expires at"))
}

func TestDoctorFindsALeafThatWasNotRenewed(t *testing.T) {
	t.Parallel()
	_, p := etcdPatients(t, "kubespray", []string{"etcd-1"}, "--lifetime", "3s")
	p.Stop()
	overdue := finding("expiry", "expired at", p.Name, "should have been renewed")
	p.has(finding("agent-down"), overdue, overdue, overdue)
	p.Start()
	p.has()
}

// At first the stray lists the same three members as the others do, and never gets a quorum.
func TestDoctorFindsAMemberOfAnotherCluster(t *testing.T) {
	t.Parallel()
	for _, version := range []rig.EtcdVersion{rig.Etcd34, rig.Etcd37} {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			f, p := etcdPatients(t, "kubespray", []string{"etcd-1", "etcd-2", "etcd-3"})
			cluster := rig.NewEtcdCluster(t, version, f.Nodes...)
			cluster.Start()
			p.has()

			stray := cluster.Members[2]
			stray.Stop()
			if gaps := p.has(); !strings.Contains(gaps, stray.Node.Name+" does not give its cluster ID") {
				t.Errorf("with one member stopped, not checked: %s", gaps)
			}
			must(t, os.RemoveAll(stray.Node.Path("etcd")))
			stray.Variables = append(stray.Variables, "ETCD_INITIAL_CLUSTER_TOKEN=set-up-again")
			stray.Start()
			apart := finding("etcd-members", "2 clusters: etcd-1.fleet.test and etcd-2.fleet.test in cluster", "; etcd-3.fleet.test in cluster", "stop etcd")
			p.has(apart)
			examine(t, stray.Node).has(apart)
			p.Run("ca", "rotate", "etcd", "--skip", stray.Node.Name).Fails(1, "2 clusters")

			// As a healthy cluster of one, it must not blame the others.
			stray.Stop()
			must(t, os.RemoveAll(stray.Node.Path("etcd")))
			stray.Variables = append(stray.Variables, "ETCD_INITIAL_CLUSTER="+stray.Node.Name+"=https://"+stray.Node.HostPort(rig.EtcdPeerPort))
			stray.Start()
			cluster.WaitUntilUp()
			p.has(apart)
			examine(t, stray.Node).has(apart)
			removeEtcdMember(t, p.Node, stray.Node)
			p.Run("ca", "rotate", "etcd", "--allow-downtime", "--skip", stray.Node.Name).Fails(1, "2 clusters")
		})
	}
}
