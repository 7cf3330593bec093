package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/etcd/etcdnode"
	"github.com/trustctl/trustctl/internal/etcd/handshake"
	"github.com/trustctl/trustctl/internal/etcd/restart"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/problem"
)

const (
	etcdServed  problem.Code = "etcd-served"
	etcdTrust   problem.Code = "etcd-trust"
	etcdRefusal problem.Code = "etcd-refusal"
)

const restartEtcd = "restart etcd, one member at a time."

// An etcdPort is one of this member's two.
type etcdPort struct {
	// program is etcd or an instance, and setting is where the port's address comes from.
	program, setting string
	kind, address    string
	// variables begins the names of etcd's settings for the port.
	variables     string
	serves, takes etcd.Pair
	caFile        string
}

func (p etcdPort) String() string {
	return fmt.Sprintf("%s's %s port, %s,", p.program, p.kind, p.address)
}

func checkLiveEtcd(ctx context.Context, r *run) {
	s, ok := r.etcdNode()
	if !ok || s.Role != etcd.Member {
		return
	}
	var running sync.WaitGroup
	for _, instance := range s.AllInstances() {
		at, name := restart.Locate(ctx, instance), cmp.Or(instance.Instance, "etcd")
		setting := "etcd."
		if instance.Instance != "" {
			name, setting = "the instance "+name, "its "
		}
		for _, port := range []etcdPort{
			{name, setting + "client_url", "client", at.ClientAddress(), "ETCD_", s.Files.Server, s.Files.Client, s.Files.CA},
			{name, setting + "peer_url", "peer", at.PeerAddress(), "ETCD_PEER_", s.Files.Peer, s.Files.Peer, s.Files.CA},
		} {
			running.Go(func() { r.checkEtcdPort(ctx, port) })
		}
	}
	r.checkEtcdCluster(ctx, s)
	running.Wait()
}

// checkEtcdCluster finds what no handshake shows: a cluster of one looks healthy too.
func (r *run) checkEtcdCluster(ctx context.Context, s etcdnode.Config) {
	stops, unchecked := restart.Check(ctx, s)
	for _, gap := range unchecked {
		r.skip(gap.Error(), restart.CodeMembers)
	}
	for _, p := range restart.CodeUnreachable.Of("etcd", stops...) {
		if p.Code == restart.CodeUnreachable {
			r.skip("the member list cannot be compared with the labels: "+p.Message, restart.CodeMembers, restart.CodeLock, p.Code)
		} else {
			r.on(r.nodeOf(p)).find(p.Code, p.Message, "To fix it, "+p.Hint+".")
		}
	}
}

// checkEtcdPort leaves files that cannot be read for checkEtcdFiles to report.
func (r *run) checkEtcdPort(ctx context.Context, port etcdPort) {
	var ours *tls.Certificate
	if chain, err := pki.ReadCertificates(port.takes.Cert); err == nil {
		ours, _ = withKey(chain, port.takes.Key)
	}
	before := leafIn(port.serves.Cert)
	shaken, err := handshake.Try(ctx, port.address, ours)
	switch {
	case errors.Is(err, handshake.ErrDown), errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		r.skip(fmt.Sprintf("%s's %s port: %v; if etcd runs, check %s", port.program, port.kind, err, port.setting), etcdServed, etcdTrust, etcdRefusal)
		return
	case err != nil:
		r.find(etcdServed, fmt.Sprintf("%s's %s port serves no certificate: %v", port.program, port.kind, err),
			fmt.Sprintf(`Check %s, and that etcd listens on https with the files that "trustctl render etcd-dropin" names.`, port.setting))
		return
	}
	// A renewal may have come in between.
	served, after := shaken.Served[0], leafIn(port.serves.Cert)
	if after == nil {
		r.skip(fmt.Sprintf("what %v serves cannot be compared with %s", port, port.serves.Cert), etcdServed)
	} else if !served.Equal(before) && !served.Equal(after) {
		r.find(etcdServed, fmt.Sprintf("%v serves %s, which %s and is not the certificate in %s", port, served.Subject, ends(served.NotAfter), port.serves.Cert),
			fmt.Sprintf("Set %[1]sCERT_FILE=%[2]s and %[1]sKEY_FILE=%[3]s, and %[4]s", port.variables, port.serves.Cert, port.serves.Key, restartEtcd))
	}
	r.checkEtcdTrust(port, shaken)
	if ours == nil {
		r.skip(fmt.Sprintf("%s cannot be shown to etcd without its key", port.takes.Cert), etcdRefusal)
	} else if shaken.Refusal != nil {
		r.find(etcdRefusal, fmt.Sprintf("%v refuses %s: %v", port, port.takes.Cert, shaken.Refusal),
			"Fix any other etcd finding first. etcd's log gives its reason; look for a CRL, or a setting that allows only certain CNs or host names.")
	}
}

func (r *run) checkEtcdTrust(port etcdPort, shaken handshake.Result) {
	if !shaken.AsksForCertificate {
		r.find(etcdTrust, fmt.Sprintf("%v asks for no certificate, so anyone who reaches it can connect", port),
			fmt.Sprintf("Set %[1]sCLIENT_CERT_AUTH=true and %[1]sTRUSTED_CA_FILE=%[2]s, and %[3]s", port.variables, port.caFile, restartEtcd))
		return
	}
	listed, err := pki.ReadCertificates(port.caFile)
	if err != nil {
		r.skip(fmt.Sprintf("what %v trusts cannot be compared with %s", port, port.caFile), etcdTrust)
		return
	}
	var cas []*x509.Certificate // etcd loads a repeated CA once.
	for _, ca := range listed {
		if !slices.ContainsFunc(cas, ca.Equal) {
			cas = append(cas, ca)
		}
	}
	if !shaken.Trusts(cas) {
		r.find(etcdTrust, fmt.Sprintf("%v trusts other CAs than %s holds (%d loaded, %d in the file); etcd reads them only when it starts",
			port, port.caFile, len(shaken.AcceptableCAs), len(cas)),
			fmt.Sprintf("See that %sTRUSTED_CA_FILE names that file, and %s", port.variables, restartEtcd))
	}
}

func leafIn(path string) *x509.Certificate {
	chain, err := pki.ReadCertificates(path)
	if err != nil {
		return nil
	}
	return chain[0]
}
