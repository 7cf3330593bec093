package signer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/pki/ledger"
	"github.com/trustctl/trustctl/internal/revocation"
	"github.com/trustctl/trustctl/internal/trust"
)

// maxClientRevocation bounds what one command adds to every node's set for good.
const maxClientRevocation = 10_000

// findOutside returns the certificates of machines that are no members which match, from
// the set and, since that has only each client's latest, from this signer's ledger.
func (s *Signer) findOutside(view *trust.View, matches func(trust.OutsideCertificate) bool) (found []trust.OutsideCertificate, err error) {
	seen, now := map[string]bool{}, time.Now()
	visit := func(c trust.OutsideCertificate) {
		if !c.IsExpired(now) && matches(c) && !seen[string(c.Serial)] {
			found, seen[string(c.Serial)] = append(found, c), true
		}
	}
	for _, c := range view.Outside() {
		visit(c)
	}
	if err := ledger.Each(s.Dir, visit); err != nil {
		return nil, fmt.Errorf("this signer cannot read its record of certificates: %w", err)
	}
	return found, nil
}

func leavesOf(certificates []trust.OutsideCertificate) (leaves []trust.Leaf) {
	for _, c := range certificates {
		leaves = append(leaves, c.Leaf())
	}
	return leaves
}

// outsideNamedBy returns the outside certificates with a key or fingerprint that request names.
func (s *Signer) outsideNamedBy(request KeyRevocation) ([]trust.OutsideCertificate, error) {
	fingerprint, notHex := pki.ParseFingerprint(request.Fingerprint)
	if notHex != nil && len(request.Certificates) == 0 {
		return nil, nil
	}
	return s.findOutside(s.Replica.Now().View, func(c trust.OutsideCertificate) bool {
		key := c.Leaf().Key
		return notHex == nil && (c.Fingerprint() == fingerprint || keyFingerprint(key) == fingerprint) || len(withKey(request.Certificates, key)) > 0
	})
}

// remainingBeside warns if the clients of named have certificates that revoking its keys leaves working.
func (s *Signer) remainingBeside(named []trust.OutsideCertificate) ([]string, error) {
	if len(named) == 0 {
		return nil, nil
	}
	view, isSameClient, leaves := s.Replica.Now().View, ofClients(named), leavesOf(named)
	left, err := s.findOutside(view, func(c trust.OutsideCertificate) bool {
		return isSameClient(c) && !view.IsSerialRevoked(c.Serial) && len(withKey(leaves, c.Leaf().Key)) == 0
	})
	switch {
	case len(left) > 0:
		return []string{fmt.Sprintf("other certificates of this client remain valid (%d in all); add --client to revoke them too", len(left))}, err
	case view.Issuers[named[0].Bundle] != nil && view.Issuers[named[0].Bundle].Signer != s.Self():
		return []string{"earlier certificates of this client may remain valid; to revoke them too, run this with --client on the bundle's issuer"}, err
	}
	return nil, err
}

// RevokeClient revokes every unexpired certificate with the subject and SANs of the one that
// request names. Of their keys, it revokes the named one and the latest: a statement for each
// day's key would stay in the set for good.
func (s *Signer) RevokeClient(ctx context.Context, request KeyRevocation) (Revoked, error) {
	view, err := s.View(ctx)
	if err != nil {
		return Revoked{}, err
	}
	named, err := s.outsideNamedBy(request)
	if err != nil {
		return Revoked{}, err
	}
	if len(named) == 0 {
		return Revoked{}, hint.With(errors.New(`this signer knows no such unexpired certificate from "ca issue" or the cfssl front`),
			`on the bundle's issuer, give a fingerprint that "trustctl certs --json" shows`)
	}
	var warnings []string
	for _, list := range trust.InForce[*trust.OutsideList](view, trust.Key{}) {
		if list.Signer == s.Self() || !slices.ContainsFunc(list.Certificates, ofClients(named)) {
			continue
		}
		if issuer := view.Issuers[named[0].Bundle]; issuer != nil && issuer.Signer == list.Signer && slices.Contains(view.Signers, list.Signer) {
			return Revoked{}, hint.With(errors.New("only the issuer knows a client's earlier certificates"), "run this on %s", view.NameOf(list.Signer))
		}
		next := "run this there as well"
		if !slices.Contains(view.Signers, list.Signer) {
			next = "if you have not, add its private/issuer-outside.*.json to those here as docs/signers.md says, and run this again"
		}
		warnings = append(warnings, fmt.Sprintf("%s issued to this client too, and only its own record has the earlier of those; %s, or replace the CA", view.NameOf(list.Signer), next))
	}
	all, err := s.findOutside(view, ofClients(named))
	if err != nil {
		return Revoked{}, err
	}
	if len(all) > maxClientRevocation {
		return Revoked{}, hint.With(fmt.Errorf("%.200q has %d unexpired certificates, and at most %d can be revoked at once", named[0].Subject, len(all), maxClientRevocation),
			`replace the CA with "trustctl ca rotate %s"`, named[0].Bundle)
	}
	callers := map[string]bool{}
	for _, c := range all {
		if c.Caller != "" {
			callers[c.Caller] = true
		}
	}
	if len(callers) > 0 {
		warnings = append(warnings, "whoever has the cfssl front's auth key can get a new certificate; change that key")
	}
	if len(callers) > 1 {
		warnings = append(warnings, fmt.Sprintf("%d addresses asked for this subject and these SANs, and each is refused until it renews", len(callers)))
	}
	return s.revoke(ctx, request.DryRun, func(r *revoking) error {
		leaves := leavesOf(all)
		for _, c := range append(named, trust.LatestOutside(all)...) {
			r.addCertificateKey(c.Leaf().Key, leaves, "")
		}
		leaves = slices.DeleteFunc(leaves, func(leaf trust.Leaf) bool {
			return r.lists(keyFingerprint(leaf.Key)) || r.view.IsSerialRevoked(leaf.Serial)
		})
		for chunk := range slices.Chunk(leaves, trust.MaxRevokedLeaves) {
			r.drafts = append(r.drafts, trust.Draft{Body: &trust.Revocation{Leaves: chunk}})
		}
		r.Earlier, r.Warnings = len(leaves), warnings
		if total := len(revocation.Serials(r.view, time.Now())) + len(leaves); total > trust.MaxCRLSize/crlEntrySize {
			r.Warnings = append(r.Warnings, fmt.Sprintf("some %d serials are too many for a signed CRL; nodes write a stand-in, which etcd honours and a program that verifies CRLs rejects", total))
		}
		return nil
	})
}

// crlEntrySize is that of a 20-byte serial number and a date, in DER.
const crlEntrySize = 40

func ofClients(named []trust.OutsideCertificate) func(trust.OutsideCertificate) bool {
	clients := map[uint64]bool{}
	for _, c := range named {
		clients[c.Client] = true
	}
	return func(c trust.OutsideCertificate) bool { return clients[c.Client] }
}
