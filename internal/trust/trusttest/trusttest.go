// Package trusttest makes keys and statements for tests. It writes envelopes by
// itself, so it can say what package trust never would.
package trusttest

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/trustctl/trustctl/internal/codec"
	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/ssh/sshkey"
	"github.com/trustctl/trustctl/internal/trust"
)

// An Actor stands for a key pair that is derived from its text.
type Actor string

// The roots of Fleet, and the subject of fleet-wide statements.
const (
	Root   Actor = "root"
	Spare  Actor = "spare"
	Nobody Actor = ""
)

// Fleet is the fleet that every actor signs for.
var Fleet = Must(trust.NewFleet([]trust.Key{Root.Key(), Spare.Key()}))

// Must is for set-up that cannot fail unless the test is wrong.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Private returns the actor's private key.
func (a Actor) Private() ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(a))
	return ed25519.NewKeyFromSeed(seed[:])
}

// Key returns the actor's public key.
func (a Actor) Key() trust.Key {
	if a == Nobody {
		return trust.Key{}
	}
	return trust.KeyOf(a.Private())
}

// An Envelope is a statement before it is signed. Version 0 stands for 1.
type Envelope struct {
	Version              uint64
	Kind                 trust.Kind
	Author, About        Actor
	Topic                string
	Sequence, Generation uint64
	Body                 any
}

// Raw returns the signed bytes.
func (e Envelope) Raw() []byte {
	id := Fleet.ID()
	signed := Must(codec.Marshal(map[int]any{
		1: max(e.Version, 1), 2: e.Kind, 3: e.About.Key(), 4: e.Topic, 5: e.Author.Key(), 6: e.Sequence, 7: e.Generation, 8: e.Body,
	}))
	return append(signed, ed25519.Sign(e.Author.Private(), slices.Concat([]byte("trustctl statement v1\x00"), id[:], signed))...)
}

// Statement returns the verified statement.
func (e Envelope) Statement() *trust.Statement { return Must(Fleet.Verify(e.Raw())) }

// Says returns a well-formed envelope with n as its sequence number and generation.
func (a Actor) Says(about Actor, n uint64, body trust.Body) Envelope {
	e := Envelope{Author: a, About: about, Sequence: n, Generation: n, Body: body}
	switch body := body.(type) {
	case *trust.Appointment:
		e.Kind = trust.KindAppointment
	case *trust.Dismissal:
		e.Kind = trust.KindDismissal
	case *trust.Admission:
		e.Kind = trust.KindAdmission
	case *trust.JoinRule:
		e.Kind, e.Topic = trust.KindJoinRule, "rule "+string(body.Rule)
		if body.Digest != "" {
			e.Topic = "token " + body.Digest
		}
	case *trust.Grant:
		e.Kind, e.Topic = trust.KindGrant, body.Address.String()
	case *trust.Issuer:
		e.Kind, e.Topic = trust.KindIssuer, string(body.Bundle)
	case *trust.Issued:
		e.Kind, e.Topic = trust.KindIssued, string(body.Bundle)
	case *trust.CertGrant:
		e.Kind, e.Topic = trust.KindCertGrant, string(body.Name)
	case *trust.SharedNames:
		e.Kind = trust.KindSharedNames
	case *trust.GossipKey:
		e.Kind = trust.KindGossipKey
	case *trust.SSHCA:
		e.Kind = trust.KindSSHCA
	case *trust.Certified:
		e.Kind, e.Topic = trust.KindCertified, trust.CertifiedSlot(a.Key(), body.Node).Subject.Topic
	case *trust.Removal:
		e.Kind = trust.KindRemoval
	case *trust.Authority:
		e.Kind, e.Topic = trust.KindAuthority, fmt.Sprintf("%s/%x", body.Bundle, sha256.Sum256(body.Certificate))
	case *trust.OutsideHost:
		e.Kind, e.Topic = trust.KindOutsideHost, fmt.Sprintf("%x", sha256.Sum256([]byte(body.Host)))
	case *trust.FleetSettings:
		e.Kind, e.Topic = trust.KindFleetSettings, "known_hosts"
	case *trust.Record:
		e.Kind = trust.KindRecord
	case *trust.Progress:
		e.Kind = trust.KindProgress
	}
	return e
}

// Appoints makes signer a signer.
func (a Actor) Appoints(signer Actor) *trust.Statement {
	return a.Says(signer, 1, &trust.Appointment{}).Statement()
}

// Dismisses voids all that signer said but upheld.
func (a Actor) Dismisses(signer Actor, n uint64, upheld ...*trust.Statement) *trust.Statement {
	dismissal := new(trust.Dismissal)
	for _, statement := range upheld {
		dismissal.Upheld = append(dismissal.Upheld, statement.Hash())
	}
	return a.Says(signer, n, dismissal).Statement()
}

// Admits gives node its names.
func (a Actor) Admits(node Actor, n uint64, name hostname.Name, further ...hostname.Name) *trust.Statement {
	return a.Says(node, n, &trust.Admission{Name: name, Names: further}).Statement()
}

// Grants sets the state of one of node's addresses.
func (a Actor) Grants(node Actor, n uint64, address string, state trust.GrantState) *trust.Statement {
	return a.Says(node, n, &trust.Grant{Address: netip.MustParseAddr(address), State: state}).Statement()
}

// Shares gives node its shared names.
func (a Actor) Shares(node Actor, n uint64, names ...string) *trust.Statement {
	return a.Says(node, n, &trust.SharedNames{Names: HostPorts(names...)}).Statement()
}

// HostPorts parses each text.
func HostPorts(texts ...string) (names []hostname.HostPort) {
	for _, text := range texts {
		names = append(names, Must(hostname.ParseHostPort(text)))
	}
	return names
}

// Removes puts node out.
func (a Actor) Removes(node Actor) *trust.Statement {
	return a.Says(node, 1, &trust.Removal{}).Statement()
}

// Publishes returns a record that is known by its port.
func (a Actor) Publishes(n uint64, port uint16) *trust.Statement {
	return a.Says(a, n, &trust.Record{Ports: []uint16{port}}).Statement()
}

// HostKey returns the actor's key as an SSH key, with the proof that node holds it.
func (a Actor) HostKey(node Actor) trust.HostKey {
	signer := Must(ssh.NewSignerFromKey(a.Private()))
	return trust.HostKey{Key: Must(sshkey.FromWire(signer.PublicKey().Marshal())), Proof: Must(Fleet.ID().Prove(node.Key(), signer))}
}

// Certificate returns the actor's self-signed certificate in DER.
func (a Actor) Certificate(isCA bool) []byte {
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: string(a)},
		NotBefore: time.Unix(0, 0), NotAfter: time.Unix(1<<32, 0), IsCA: isCA, BasicConstraintsValid: true,
	}
	return Must(x509.CreateCertificate(nil, template, template, a.Private().Public(), a.Private()))
}

// Identity returns the actor's identity in Fleet.
func (a Actor) Identity(credentials ...*trust.Statement) *datadir.Identity {
	return &datadir.Identity{Fleet: Fleet, Key: a.Private(), GossipKey: make([]byte, datadir.GossipKeySize), Credentials: Raws(credentials...)}
}

// Raws returns the statements as they are sent.
func Raws(statements ...*trust.Statement) (raws [][]byte) {
	for _, statement := range statements {
		raws = append(raws, statement.Bytes())
	}
	return raws
}

// Dir returns an empty data_dir.
func Dir(t testing.TB) datadir.Dir {
	t.Helper()
	dir := datadir.Dir(t.TempDir())
	if err := dir.Create(); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Sample returns a frozen sample from testdata. Released versions wrote these
// bytes, so a sample is never written again: a new format gets a new one.
func Sample(name string) []byte { return Must(os.ReadFile(filepath.Join("testdata", name))) }

// Frozen fails the test unless written is exactly the sample.
func Frozen(t testing.TB, name string, written []byte) {
	t.Helper()
	if want := Sample(name); !bytes.Equal(written, want) {
		t.Errorf("the format of %s has changed:\n got %x\nwant %x", name, written, want)
	}
}
