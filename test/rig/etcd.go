package rig

import (
	"net"
	"os/exec"
	"runtime"
)

// Etcd is a real etcd of one member.
type Etcd struct {
	*Process
	URL string
}

// StartEtcd runs etcd on the node. It serves TLS with cert, to clients whose
// certificates come from a CA in caFile.
func (n *Node) StartEtcd(cert Certificate, caFile string) *Etcd {
	n.t.Helper()
	clientURL, peerURL := "https://"+n.HostPort(EtcdClientPort), "http://"+n.HostPort(EtcdPeerPort)
	cmd := Command(n.t, "etcd", "--name", n.Name, "--data-dir", n.Path("etcd"),
		"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
		"--initial-cluster", n.Name+"="+peerURL,
		"--cert-file", cert.CertPath, "--key-file", cert.KeyPath,
		"--client-cert-auth", "--trusted-ca-file", caFile)
	allowAnyArchitecture(cmd)
	etcd := &Etcd{Start(n.t, "etcd on "+n.Name, cmd), clientURL}
	etcd.Await(func() error {
		conn, err := net.Dial("tcp", n.HostPort(EtcdClientPort))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return etcd
}

func allowAnyArchitecture(etcd *exec.Cmd) {
	if runtime.GOARCH != "amd64" {
		etcd.Env = append(etcd.Env, "ETCD_UNSUPPORTED_ARCH="+runtime.GOARCH)
	}
}

// Ctl runs etcdctl, which shows cert and trusts the CAs in caFile.
func (e *Etcd) Ctl(cert Certificate, caFile string, args ...string) Result {
	e.t.Helper()
	return Run(e.t, Command(e.t, "etcdctl", append([]string{
		"--endpoints", e.URL, "--cacert", caFile, "--cert", cert.CertPath, "--key", cert.KeyPath,
	}, args...)...))
}
