// Package etcd knows which certificates a node's label earns, what each must
// say, and where each tool's layout keeps them. It does no I/O.
package etcd

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/trustctl/trustctl/internal/hint"
)

// A Layout is one tool's names for etcd's TLS files.
type Layout string

// The layouts.
const (
	Kubespray Layout = "kubespray"
	Kubeadm   Layout = "kubeadm"
	CoreOS    Layout = "coreos"
)

// Check refuses an unknown layout.
func (l Layout) Check() error {
	if l == Kubespray || l == Kubeadm || l == CoreOS {
		return nil
	}
	return hint.With(fmt.Errorf("%.40q is not a layout", l), "choose kubespray, kubeadm or coreos")
}

// A Pair is a certificate and its key.
type Pair struct {
	Use       Use
	Cert, Key string
}

// Files are one node's, in one layout and role.
type Files struct {
	// CA is empty for no role.
	CA string
	// Server and Peer are zero but on a member, and may be the same pair.
	Server, Peer Pair
	// Client is the pair for etcdctl and other clients on this node.
	Client Pair
	// Pairs lists every pair once.
	Pairs []Pair
}

// Files returns the files of a role. dir may be empty for the layout's own
// folders; host is the name that kubespray puts in a file's name.
func (l Layout) Files(role Role, dir, host string) Files {
	if role == NoRole {
		return Files{}
	}
	clientUse := UseClient
	if role == Member {
		clientUse = UseAdmin
	}
	var f Files
	var more []Pair
	switch l {
	case Kubeadm:
		dir = cmp.Or(dir, "/etc/kubernetes/pki")
		pair := func(use Use, stem string) Pair { return pairAt(use, dir, stem, ".crt", ".key") }
		f = Files{CA: filepath.Join(dir, "etcd/ca.crt"), Client: pair(clientUse, "apiserver-etcd-client")}
		if role == Member {
			more = []Pair{f.Client}
			f.Server, f.Peer, f.Client = pair(UseMember, "etcd/server"), pair(UseMember, "etcd/peer"), pair(UseAdmin, "etcd/healthcheck-client")
		}
	case CoreOS:
		f = Files{
			CA:     filepath.Join(cmp.Or(dir, "/etc/ssl/certs"), "ca.pem"),
			Client: pairAt(clientUse, cmp.Or(dir, "/etc/ssl/client"), "client", ".pem", ".key"),
		}
		if role == Member {
			f.Server = pairAt(UseMember, cmp.Or(dir, "/var/lib/etcd/ssl"), "server", ".pem", ".key")
			f.Peer = f.Server
		}
	default:
		dir = cmp.Or(dir, "/etc/ssl/etcd/ssl")
		pair := func(use Use) Pair { return pairAt(use, dir, string(use)+"-"+host, ".pem", "-key.pem") }
		f = Files{CA: filepath.Join(dir, "ca.pem"), Client: pair(clientUse)}
		if role == Member {
			f.Server, f.Peer = pair(UseMember), pair(UseMember)
		}
	}
	if role == Member {
		f.Pairs = append(f.Pairs, f.Server)
	}
	if f.Peer != f.Server {
		f.Pairs = append(f.Pairs, f.Peer)
	}
	f.Pairs = append(append(f.Pairs, f.Client), more...)
	return f
}

func pairAt(use Use, dir, stem, certSuffix, keySuffix string) Pair {
	return Pair{use, filepath.Join(dir, stem+certSuffix), filepath.Join(dir, stem+keySuffix)}
}

// Paths lists every file.
func (f Files) Paths() (paths []string) {
	if f.CA != "" {
		paths = append(paths, f.CA)
	}
	for _, pair := range f.Pairs {
		paths = append(paths, pair.Cert, pair.Key)
	}
	return paths
}
