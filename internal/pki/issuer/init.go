package issuer

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/replica"
	"github.com/trustctl/trustctl/internal/slice"
	"github.com/trustctl/trustctl/internal/trust"
)

// DefaultLifetime leaves four months to notice an issuer that is down.
const DefaultLifetime = 365 * 24 * time.Hour

// A Setup is an operator's words for a bundle's issuer. What is nil or zero stays
// as it was.
type Setup struct {
	Bundle trust.BundleName
	// Source is nil for a new built-in CA, or for the present one.
	Source *pki.Source
	// CAs came with Source, and Init puts them in the bundle too.
	CAs           [][]byte
	AltNames      *AltNames
	AllMemberSANs *bool
	Lifetime      time.Duration
	NoSync        bool
}

// AltNames replace a bundle's alternative names and addresses.
type AltNames struct {
	Names     []hostname.Name
	Addresses []netip.Addr
}

// Drops says which SANs of the present terms, which may be nil, setup leaves out.
func (setup Setup) Drops(present *trust.Issuer) (warnings []string) {
	if present == nil {
		return nil
	}
	if next := setup.AltNames; next != nil {
		kept := (&trust.Issuer{AltNames: next.Names, AltAddresses: next.Addresses}).AltSANs()
		if dropped := slice.Without(present.AltSANs(), kept); len(dropped) > 0 {
			warnings = append(warnings, fmt.Sprintf("--alt-name replaces the list of bundle %s, which drops %s from members' certificates; to keep all, add --alt-name %s",
				setup.Bundle, strings.Join(dropped, ", "), strings.Join(dropped, " --alt-name ")))
		}
	}
	if all := setup.AllMemberSANs; all != nil && !*all && present.AllMemberSANs {
		warnings = append(warnings, "--all-member-sans=false drops the other members' names and addresses from each member's certificate")
	}
	return warnings
}

// Init makes this signer a bundle's issuer, or changes the terms on which it is.
// It returns the issuing CA in DER.
func (s *Service) Init(ctx context.Context, setup Setup) ([]byte, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	view, err := s.SyncedView(ctx, setup.NoSync)
	if err != nil {
		return nil, err
	}
	source, err := s.sourceForInit(view, setup)
	if err != nil {
		return nil, err
	}
	if err := s.prepare(ctx, view, setup, source); err != nil {
		return nil, err
	}
	err = s.SignAndAdd(ctx, func(view *trust.View) ([]trust.Draft, error) {
		if err := checkSameCA(view.Issuers[setup.Bundle], source); err != nil {
			return nil, err
		}
		issuer := setup.apply(view.Issuers[setup.Bundle], s.Identity.Self(), source)
		return append(trusting(view, setup.Bundle, append(setup.CAs, source.Certificate)), trust.Draft{Body: issuer}), nil
	})
	if replica.IsMade(err) {
		s.Log.Info("issuer set up", "bundle", setup.Bundle, "ca", pki.Fingerprint(source.Certificate))
	}
	return source.Certificate, err
}

func (s *Service) sourceForInit(view *trust.View, setup Setup) (pki.Source, error) {
	if err := setup.Bundle.Check(); err != nil {
		return pki.Source{}, err
	}
	present := view.Issuers[setup.Bundle]
	switch {
	case setup.Source != nil:
		return *setup.Source, checkSameCA(present, *setup.Source)
	case present == nil:
		return pki.NewSource(string(setup.Bundle), time.Now())
	}
	// Any signer that has the CA may take over from one that was removed.
	_, notOurs := s.ownIssuer(view, setup.Bundle)
	if notOurs != nil && slices.Contains(view.Signers, present.Signer) {
		return pki.Source{}, hint.With(notOurs, `run this on %s; to hand the bundle over, first run "trustctl signer remove %[1]s"`, view.NameOf(present.Signer))
	}
	source, err := s.readSource(setup.Bundle, present.Certificate)
	if notOurs != nil && errors.Is(err, fs.ErrNotExist) {
		err = hint.With(err, "move that file here from %s, or name the CA with --cert and --key", view.NameOf(present.Signer))
	}
	return source, err
}

func checkSameCA(present *trust.Issuer, source pki.Source) error {
	if present == nil || bytes.Equal(present.Certificate, source.Certificate) {
		return nil
	}
	return hint.With(fmt.Errorf("bundle %s already issues from another CA, %q", present.Bundle, present.CA().Subject),
		`running members would not trust a new one; replace it in steps with "trustctl ca rotate %s"`, present.Bundle)
}

// checkPermitted returns the CA of source, if it may vouch for the bundle's members.
func (s *Service) checkPermitted(view *trust.View, setup Setup, source pki.Source) (*x509.Certificate, error) {
	ca, err := source.CA()
	if err != nil {
		return nil, err
	}
	terms := setup.apply(view.Issuers[setup.Bundle], s.Identity.Self(), source)
	if err := etcd.CheckPermitted(ca, terms, etcd.Members(view, setup.Bundle)...); err != nil {
		return nil, fmt.Errorf("nothing is changed: %w", err)
	}
	return ca, nil
}

// prepare has source issue each kind of certificate, for a key that is then
// thrown away, and saves it if that works.
func (s *Service) prepare(ctx context.Context, view *trust.View, setup Setup, source pki.Source) error {
	ca, err := s.checkPermitted(view, setup, source)
	if err != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	names, addresses := etcd.SANs(nil, nil)
	names, addresses = pki.Permitted(ca, names, addresses)
	for _, profile := range []pki.Profile{{DNSNames: names, Addresses: addresses, Server: true}, etcd.ClientProfile(view, ca)} {
		profile.CommonName = "trustctl-trial"
		request, err := pki.NewRequest(key, profile)
		if err == nil {
			_, err = source.Issue(ctx, request, profile, time.Minute, time.Now())
		}
		if err != nil {
			return fmt.Errorf("a trial certificate failed, so nothing is changed: %w", err)
		}
	}
	return s.writeSource(setup.Bundle, source)
}

func (setup Setup) apply(present *trust.Issuer, self trust.Key, source pki.Source) *trust.Issuer {
	issuer := trust.Issuer{Bundle: setup.Bundle, Lifetime: DefaultLifetime}
	if present != nil {
		issuer = *present
	}
	issuer.Signer, issuer.Certificate, issuer.Remote = self, source.Certificate, source.CFSSL != nil
	if setup.AltNames != nil {
		issuer.AltNames, issuer.AltAddresses = setup.AltNames.Names, setup.AltNames.Addresses
	}
	if setup.AllMemberSANs != nil {
		issuer.AllMemberSANs = *setup.AllMemberSANs
	}
	if setup.Lifetime != 0 {
		issuer.Lifetime = setup.Lifetime
	}
	return &issuer
}

// trusting returns the statements that put cas in a bundle.
func trusting(view *trust.View, bundle trust.BundleName, cas [][]byte) (drafts []trust.Draft) {
	for i, der := range cas {
		present := slices.ContainsFunc(view.Bundles[bundle], func(ca *x509.Certificate) bool { return bytes.Equal(ca.Raw, der) })
		if !present && !slices.ContainsFunc(cas[:i], func(earlier []byte) bool { return bytes.Equal(earlier, der) }) {
			drafts = append(drafts, trust.Draft{Body: &trust.Authority{Bundle: bundle, Certificate: der}})
		}
	}
	return drafts
}
