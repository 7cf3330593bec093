package rig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// NewKubesprayCA makes a CA like kubespray's: RSA, its key in PKCS #1, and with
// no key usage.
func NewKubesprayCA(t testing.TB) Certificate {
	t.Helper()
	dir := Dir(t)
	ca := Certificate{filepath.Join(dir, "ca.pem"), filepath.Join(dir, "ca-key.pem"), t}
	Run(t, Command(t, "openssl", "genrsa", "-traditional", "-out", ca.KeyPath, "2048")).OK()
	Run(t, Command(t, "openssl", "req", "-x509", "-config", "/dev/null", "-days", "36500", "-subj", "/CN=etcd-ca",
		"-addext", "basicConstraints=critical,CA:TRUE", "-key", ca.KeyPath, "-out", ca.CertPath)).OK()
	return ca
}

// InstallKubespray leaves on each member's node what kubespray would: ca.pem,
// and member and admin pairs with RSA keys that name every member. The members
// will start with those files, and need no agent.
func (c *EtcdCluster) InstallKubespray(ca Certificate) {
	c.t.Helper()
	sans := []string{"DNS:localhost", "IP:127.0.0.1"}
	var peers []string
	for _, m := range c.Members {
		sans = append(sans, "DNS:"+m.Node.Name, "IP:"+m.Node.Addr.String())
		peers = append(peers, m.Node.Name+"=https://"+m.Node.HostPort(EtcdPeerPort))
	}
	for _, m := range c.Members {
		n := m.Node
		WriteFile(c.t, n.EtcdPath("ca.pem"), ca.PEM())
		for _, use := range []string{"member", "admin"} {
			key := n.EtcdPath(use + "-HOST-key.pem")
			Run(c.t, Command(c.t, "openssl", "req", "-x509", "-config", "/dev/null", "-days", "3650",
				"-subj", "/CN=etcd-"+use+"-"+strings.TrimSuffix(n.Name, "."+Domain),
				"-CA", ca.CertPath, "-CAkey", ca.KeyPath, "-newkey", "rsa:2048", "-noenc",
				"-addext", "basicConstraints=CA:FALSE", "-addext", "keyUsage=nonRepudiation,digitalSignature,keyEncipherment",
				"-addext", "extendedKeyUsage=clientAuth,serverAuth", "-addext", "subjectAltName="+strings.Join(sans, ","),
				"-out", n.EtcdPath(use+"-HOST.pem"), "-keyout", key)).OK()
			check(c.t, os.Chmod(key, 0o600))
		}
		client, peer := "https://"+n.HostPort(EtcdClientPort), "https://"+n.HostPort(EtcdPeerPort)
		m.Variables = []string{
			"ETCD_NAME=" + n.Name, "ETCD_INITIAL_CLUSTER=" + strings.Join(peers, ","),
			"ETCD_LISTEN_CLIENT_URLS=" + client, "ETCD_ADVERTISE_CLIENT_URLS=" + client,
			"ETCD_LISTEN_PEER_URLS=" + peer, "ETCD_INITIAL_ADVERTISE_PEER_URLS=" + peer,
		}
		for _, prefix := range []string{"ETCD_", "ETCD_PEER_"} {
			m.Variables = append(m.Variables, prefix+"CLIENT_CERT_AUTH=true", prefix+"TRUSTED_CA_FILE="+n.EtcdPath("ca.pem"),
				prefix+"CERT_FILE="+n.EtcdPath("member-HOST.pem"), prefix+"KEY_FILE="+n.EtcdPath("member-HOST-key.pem"))
		}
	}
}
