package issuer

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/trustctl/trustctl/internal/api"
	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/replica"
	"github.com/trustctl/trustctl/internal/signer"
	"github.com/trustctl/trustctl/internal/trust"
	tt "github.com/trustctl/trustctl/internal/trust/trusttest"
)

func TestNothingIsIssuedForARevokedKeyOrNode(t *testing.T) {
	const self, app tt.Actor = "s1", "app"
	identity, log, dir := self.Identity(tt.Root.Appoints(self), self.Admits(self, 1, "signer")), slog.New(slog.DiscardHandler), tt.Dir(t)
	r := tt.Must(replica.Open(dir, identity, log))
	defer r.Close()
	s := &Service{Signer: &signer.Signer{Identity: identity, Replica: r, CaughtUp: func(context.Context) {}, Log: log}, Dir: dir}
	source := tt.Must(pki.NewSource("etcd", time.Now()))
	err := errors.Join(r.MarkComplete(), s.writeSource("etcd", source), s.Say(t.Context(), func(*trust.View) ([]trust.Draft, error) {
		return []trust.Draft{
			{Node: app.Key(), Body: &trust.Admission{Name: "app", Labels: trust.Labels{"etcd": "client"}}},
			{Body: &trust.Issuer{Bundle: "etcd", Signer: self.Key(), Certificate: source.Certificate, Lifetime: time.Hour}},
		}, nil
	}))
	if err != nil {
		t.Fatal(err)
	}
	view := r.Now().View
	profile := tt.Must(etcd.ProfileOf(view, view.Issuers["etcd"], view.NodeByKey(app.Key()), "node"))
	newRequest := func() api.IssueRequest {
		key := tt.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		return api.IssueRequest{Bundle: "etcd", Use: "node", Request: tt.Must(pki.NewRequest(key, profile))}
	}
	caller, request := api.Caller{Key: app.Key()}, newRequest()
	leaf := tt.Must(x509.ParseCertificate(tt.Must(s.Issue(t.Context(), caller, request))))

	tt.Must(s.RevokeKeys(t.Context(), signer.KeyRevocation{Certificates: []trust.Leaf{trust.LeafOf(leaf)}}))
	if _, err := s.Issue(t.Context(), caller, request); err == nil || !strings.Contains(err.Error(), "is revoked") {
		t.Errorf("a revoked key got %v", err)
	}
	tt.Must(s.Issue(t.Context(), caller, newRequest()))
	tt.Must(s.RevokeNode(t.Context(), signer.NodeRevocation{Node: "app"}))
	if _, err := s.Issue(t.Context(), caller, newRequest()); !errors.Is(err, errNotMember) {
		t.Errorf("a revoked node got %v", err)
	}
}
