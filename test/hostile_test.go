package test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trustctl/trustctl/gossip"
	"github.com/trustctl/trustctl/internal/codec"
	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/replica/store"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/rpc/api"
	"github.com/trustctl/trustctl/internal/ssh/sshkey"
	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/internal/trust/token"
	"github.com/trustctl/trustctl/test/rig"
)

// A rogue is someone with root on one ordinary node: they have its key and the
// gossip key, and send what they like.
type rogue struct {
	t        *testing.T
	identity *datadir.Identity
	// loot is what the node's store held when it was taken over.
	loot []*trust.Statement
	node *gossip.Node
}

func (*rogue) Merge(gossip.PeerID, [][]byte)      {}
func (r *rogue) Credentials() [][]byte            { return r.identity.Credentials }
func (*rogue) Admit(gossip.PeerID, [][]byte) bool { return true }
func (*rogue) IsMember(gossip.PeerID) bool        { return true }
func (*rogue) Synced(gossip.PeerID)               {}
func (*rogue) Complete() bool                     { return true }

// sure is for steps that cannot fail on good input.
func sure[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

// takeOver stops a node's agent and reads its disk.
func takeOver(t *testing.T, victim *rig.Node) *rogue {
	victim.Stop()
	dir := datadir.Dir(victim.DataDir)
	r := &rogue{t: t, identity: sure(dir.Identity())}
	db := sure(store.OpenReadOnly(dir.Store(), r.identity.Fleet))
	defer db.Close()
	r.loot = store.StatementsOf(sure(db.Statements()))
	return r
}

// offer starts gossiping from the victim's address, with items as its whole set.
func (r *rogue) offer(victim *rig.Node, to *rig.Node, items ...[]byte) {
	endpoint := sure(api.NewEndpoint(r.identity.Key, victim.Addr))
	r.node = sure(gossip.New(gossip.Config{
		Self: gossip.Peer{
			ID:     gossip.PeerID(r.identity.Self()),
			Gossip: netip.AddrPortFrom(victim.Addr, rig.GossipPort),
			Sync:   netip.AddrPortFrom(victim.Addr, rig.APIPort),
		},
		Bind: victim.Addr, Key: r.identity.GossipKey, Replica: r, Seeds: []string{to.HostPort(rig.APIPort)},
		Dial: func(ctx context.Context, address string) (net.Conn, gossip.PeerID, error) {
			conn, key, err := endpoint.DialSync(ctx, address)
			return conn, gossip.PeerID(key), err
		},
	}))
	r.node.Update(items, nil)
	server := api.Server{
		Endpoint: endpoint, IsMember: func(trust.Key) bool { return true },
		Sync: func(conn net.Conn, key trust.Key) { r.node.Serve(conn, gossip.PeerID(key)) },
	}
	listener := sure(net.Listen("tcp", victim.HostPort(rig.APIPort)))
	var running sync.WaitGroup
	running.Go(func() { _ = r.node.Run(r.t.Context()) })
	running.Go(func() { server.Serve(r.t.Context(), listener) })
	r.t.Cleanup(running.Wait)
}

// keyOf finds a node's key in the loot.
func (r *rogue) keyOf(node *rig.Node) trust.Key {
	for _, s := range r.loot {
		if admission, ok := s.Body().(*trust.Admission); ok && string(admission.Name) == node.Name {
			return s.Slot().Subject.Node
		}
	}
	r.t.Fatalf("%s is not in the store", node.Name)
	return trust.Key{}
}

// A forgery is a statement written without the checks of package trust.
type forgery struct {
	Version    int        `cbor:"1,keyasint"`
	Kind       trust.Kind `cbor:"2,keyasint"`
	Node       trust.Key  `cbor:"3,keyasint,omitzero"`
	Topic      string     `cbor:"4,keyasint,omitempty"`
	Author     trust.Key  `cbor:"5,keyasint"`
	Sequence   uint64     `cbor:"6,keyasint"`
	Generation uint64     `cbor:"7,keyasint"`
	Body       any        `cbor:"8,keyasint"`
}

// sign signs with the rogue's key, whoever f names as its author.
func (r *rogue) sign(f forgery) []byte {
	f.Version, f.Generation = 1, math.MaxUint32
	if f.Sequence == 0 {
		f.Sequence = math.MaxInt64
	}
	if f.Author == (trust.Key{}) {
		f.Author = r.identity.Self()
	}
	signed, fleet := sure(codec.Marshal(f)), r.identity.Fleet.ID()
	message := bytes.Join([][]byte{[]byte("trustctl statement v1\x00"), fleet[:], signed}, nil)
	return append(signed, ed25519.Sign(r.identity.Key, message)...)
}

func recordOf(key rig.Key) *trust.Record {
	return &trust.Record{HostKeys: []trust.HostKey{{Key: sure(sshkey.Parse(string(key)))}}, Ports: []uint16{rig.SSHPort}}
}

func linesWithout(text, name string) (kept []string) {
	for line := range strings.Lines(text) {
		if !strings.Contains(line, name) {
			kept = append(kept, line)
		}
	}
	return kept
}

func TestRogueMemberChangesNobodysLines(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, retired, victim := f.Node("signer"), f.Node("web"), f.Node("retired"), f.Node("victim")
	f.Start()
	ca, rogueCA := rig.NewCA(t, "honest"), rig.NewCA(t, "rogue")
	signer.Run("ca", "add", "etcd", ca.CertPath).OK()
	for _, node := range f.Nodes {
		for _, peer := range f.Nodes {
			node.WaitToList(peer.Addr.String(), peer.HostKeys()...)
		}
	}
	r := takeOver(t, victim)

	// The loot goes stale: a key is replaced and a node is removed.
	web.ReplaceHostKey()
	retired.Stop()
	signer.Run("node", "remove", retired.Name).OK()
	f.Converge()
	web.WaitToList(retired.Name)
	signer.WaitToList(retired.Name)
	before := web.KnownHosts()

	self, webKey, signerKey := r.identity.Self(), r.keyOf(web), r.keyOf(signer)
	evil := rig.NewKey(t, "ed25519", victim.Path("evil"))
	evilCA := sure(pki.ReadCertificates(rogueCA.CertPath))[0].Raw
	oversized := recordOf(evil)
	oversized.Certificates = []trust.Certificate{{Path: strings.Repeat("x", 70<<10)}}
	items := [][]byte{
		[]byte("not a statement"),
		r.sign(forgery{Kind: trust.KindRecord, Node: webKey, Body: recordOf(evil)}),
		r.sign(forgery{Kind: trust.KindRecord, Node: webKey, Author: webKey, Body: recordOf(evil)}),
		r.sign(forgery{Kind: trust.KindRecord, Node: self, Body: oversized}),
		r.sign(forgery{Kind: trust.KindAppointment, Node: self, Body: &trust.Appointment{}}),
		r.sign(forgery{Kind: trust.KindDismissal, Node: signerKey, Body: &trust.Dismissal{}}),
		r.sign(forgery{Kind: trust.KindAdmission, Node: self, Body: &trust.Admission{Name: "web.fleet.test", Labels: trust.Labels{"etcd": "member"}}}),
		r.sign(forgery{Kind: trust.KindAdmission, Node: self, Author: signerKey, Body: &trust.Admission{Name: "*"}}),
		r.sign(forgery{Kind: trust.KindRemoval, Node: webKey, Body: &trust.Removal{}}),
		r.sign(forgery{Kind: trust.KindGrant, Node: self, Topic: web.Addr.String(), Body: &trust.Grant{Address: web.Addr, State: trust.GrantNamed}}),
		r.sign(forgery{
			Kind: trust.KindAuthority, Topic: "etcd/" + strings.TrimPrefix(rogueCA.Fingerprint(), "SHA256:"),
			Body: &trust.Authority{Bundle: "etcd", Certificate: evilCA},
		}),
	}
	for _, stale := range r.loot {
		items = append(items, stale.Bytes())
	}
	// All that it may do is change its own key. Seeing that change shows that the
	// rest, which travels with it, has arrived too.
	own := rig.NewKey(t, "ed25519", victim.Path("own"))
	items = append(items, r.sign(forgery{Kind: trust.KindRecord, Node: self, Sequence: uint64(time.Now().UnixMilli()), Body: recordOf(own)}))
	r.offer(victim, web, items...)

	for _, node := range []*rig.Node{web, signer} {
		node.WaitToList(victim.Name, own)
		if got, want := linesWithout(node.KnownHosts(), victim.Name), linesWithout(before, victim.Name); !slices.Equal(got, want) {
			t.Errorf("%s has\n%s\nwant\n%s", node.Name, got, want)
		}
		if strings.Contains(node.KnownHosts(), string(evil)) {
			t.Errorf("%s trusts the forged key", node.Name)
		}
		if labels := node.Members()[victim.Name].Labels; len(labels) > 0 {
			t.Errorf("%s believes the forged labels %v", node.Name, labels)
		}
		if bundle := node.Run("render", "ca-bundle", "etcd").OK(); strings.Count(bundle, "BEGIN") != 1 || !strings.Contains(bundle, ca.PEM()) {
			t.Errorf("%s has the bundle\n%s", node.Name, bundle)
		}
	}
	var status struct{ Refused map[string]int }
	web.JSON(&status, "status")
	for _, reason := range []string{"malformed", "signature", "too_large", "unauthorized"} {
		if status.Refused[reason] == 0 {
			t.Errorf("nothing was refused as %s: %v", reason, status.Refused)
		}
	}
}

func TestBadRecordCostsNoOtherNodeItsLines(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, victim := f.Node("signer"), f.Node("victim")
	f.Start()
	r := takeOver(t, victim)
	r.offer(victim, signer, r.sign(forgery{Kind: trust.KindRecord, Node: r.identity.Self(), Body: "\x1b[2J\n* ssh-ed25519 AAAA"}))

	signer.WaitToList(victim.Name)
	signer.ReplaceHostKey()
	signer.WaitToTrust(signer)
	if warnings := signer.Run("nodes").Stderr; !strings.Contains(warnings, victim.Name+": the record") {
		t.Errorf("nodes does not report the bad record: %q", warnings)
	}
}

// The join command refuses these names before it calls, so the call is made here.
func TestSignerRefusesUnsafeNames(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer := f.Node("signer")
	f.Start()
	anyName := sure(token.ParseAll("token", signer.Token("*")))[0]
	_, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	endpoint := sure(api.NewEndpoint(key, rig.Address(t)))
	for _, name := range []string{"*", "a,b", "localhost", "192.0.2.1", "a b", "a\n* x", "!a", "[a]:22", "", strings.ToUpper(signer.Name) + "."} {
		conn := sure(endpoint.Dial(t.Context(), anyName.Signer, anyName.Addresses...))
		if _, err := api.Join.Call(t.Context(), conn, api.JoinRequest{Secret: anyName.Secret, Name: name}); !rpc.IsFinal(err) {
			t.Errorf("joining as %q: %v, want a refusal", name, err)
		}
	}
	if members := signer.Members(); len(members) != 1 {
		t.Errorf("members: %v", members)
	}
}
