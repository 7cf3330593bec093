package cli

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/pki/cacert"
	"github.com/trustctl/trustctl/internal/pki/issuer"
	"github.com/trustctl/trustctl/internal/trust"
)

// chooseCAs puts in setup those of the CAs that came with its source that are to be trusted.
// It says which are left out, and what the source's name constraints change.
func (a *app) chooseCAs(ctx context.Context, setup *issuer.Setup, came []*x509.Certificate, isInit bool) error {
	bundle := setup.Bundle
	issuing, err := setup.Source.CA()
	if err != nil {
		return err
	}
	fleet, err := a.fleet(ctx)
	if err != nil {
		return err
	}
	trusted := []*x509.Certificate{issuing}
	for _, ca := range came {
		if isInit && !ca.Equal(issuing) && slices.Contains(pki.Beside(issuing, came), ca) {
			trusted, setup.CAs = append(trusted, ca), append(setup.CAs, ca.Raw)
		} else if !cacert.Same(ca, issuing) && !slices.ContainsFunc(fleet.Bundles[bundle], ca.Equal) {
			a.Warn(fmt.Sprintf(`%.200q is left out of bundle %s, since etcd would accept all that is signed below it; if you want that, run "trustctl ca add %[2]s FILE"`, ca.Subject, bundle))
		}
	}
	a.Warn(pki.Version1Warnings(trusted)...)
	a.Warn(etcd.ConstraintWarnings(fleet.View, issuing)...)
	return nil
}

// warnOfDroppedSANs names what new terms take out of the members' certificates.
func (a *app) warnOfDroppedSANs(ctx context.Context, setup issuer.Setup) error {
	if setup.AltNames == nil && setup.AllMemberSANs == nil {
		return nil
	}
	fleet, err := a.fleet(ctx)
	if err == nil {
		a.Warn(setup.Drops(fleet.Issuers[setup.Bundle])...)
	}
	return err
}

// warnOfRoots says what a rotation does with the CAs above the one that it replaces.
func (a *app) warnOfRoots(ctx context.Context, bundle trust.BundleName) error {
	fleet, err := a.fleet(ctx)
	if err != nil {
		return err
	}
	for _, root := range fleet.AboveIssuer(bundle) {
		if fleet.IsChosen(bundle, root) {
			a.Warn(fmt.Sprintf(`%.200q stays in bundle %s, so etcd will still accept the old CA's certificates; to end that, run "trustctl ca remove %[2]s %s" first`,
				root.Subject, bundle, pki.Fingerprint(root.Raw)))
		} else {
			a.Warn(fmt.Sprintf(`%.200q is above the old CA, and is retired with it; to keep it, run "trustctl ca add %s FILE" first`, root.Subject, bundle))
		}
	}
	return nil
}
