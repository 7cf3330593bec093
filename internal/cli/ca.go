package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/internal/cli/term"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/signer"
	"github.com/trustctl/trustctl/internal/trust"
)

func (a *app) caCommand() *cobra.Command {
	return group("ca", "Distribute CA certificates in bundles, and issue from them", a.caInitCommand(), a.caIssueCommand(), a.caRotateCommand(), a.caAddCommand(), a.caRemoveCommand(), a.caListCommand())
}

// bundleCommand completes a command whose first argument is a bundle's name.
func (a *app) bundleCommand(command *cobra.Command, run func(ctx context.Context, bundle trust.BundleName, rest []string) error) *cobra.Command {
	command.ValidArgsFunction = a.completeFirst(bundleNames)
	command.RunE = func(command *cobra.Command, args []string) error {
		bundle := trust.BundleName(args[0])
		if err := bundle.Check(); err != nil {
			return usage(err)
		}
		return run(command.Context(), bundle, args[1:])
	}
	return command
}

func (a *app) caAddCommand() *cobra.Command {
	return a.bundleCommand(&cobra.Command{
		Use:   "add BUNDLE FILE",
		Short: "Put the CA certificates of a file in a bundle",
		Long: `Put the CA certificates of a file in a bundle. With a root there, etcd accepts
certificates from every CA below that root, retired ones too.

A root that is added this way stays through "ca rotate". Add one that the bundle holds
already to say that it is there on purpose.`,
		Example: "  trustctl ca add etcd /etc/ssl/etcd/ssl/ca.pem",
		Args:    cobra.ExactArgs(2),
	}, func(ctx context.Context, bundle trust.BundleName, args []string) error {
		certificates, err := pki.ReadCAFiles(args, a.Warn)
		if err != nil {
			return err
		}
		a.Warn(pki.Version1Warnings(certificates)...)
		request := signer.NewCAs{Bundle: bundle}
		for _, certificate := range certificates {
			request.Certificates = append(request.Certificates, certificate.Raw)
			if time.Now().After(certificate.NotAfter) {
				a.Warn(certificate.Subject.String() + " expired " + term.Relative(certificate.NotAfter))
			}
		}
		added, err := call(ctx, a, signer.AddCAsCall, request)
		if err != nil {
			return err
		}
		for _, fingerprint := range added {
			a.Say("added %s to bundle %s", fingerprint, bundle)
		}
		if len(added) == 0 {
			a.Say("bundle %s already has every CA in %s", bundle, args[0])
		}
		return nil
	})
}

func (a *app) caRemoveCommand() *cobra.Command {
	return a.bundleCommand(&cobra.Command{
		Use:     "remove BUNDLE FINGERPRINT",
		Short:   "Take a CA certificate out of a bundle",
		Example: `  trustctl ca remove etcd "$(openssl x509 -in old-ca.pem -noout -fingerprint -sha256)"`,
		Args:    cobra.ExactArgs(2),
	}, func(ctx context.Context, bundle trust.BundleName, args []string) error {
		fingerprint, err := pki.ParseFingerprint(args[0])
		if err != nil {
			return usage(err)
		}
		if _, err := call(ctx, a, signer.RemoveCACall, signer.CAReference{Bundle: bundle, Fingerprint: fingerprint}); err != nil {
			return err
		}
		a.Say("removed %s from bundle %s", fingerprint, bundle)
		return nil
	})
}

type caJSON struct {
	Bundle      trust.BundleName `json:"bundle"`
	Fingerprint string           `json:"fingerprint"`
	Subject     string           `json:"subject"`
	NotAfter    time.Time        `json:"not_after"`
	// Issuer is the signer that issues from this CA, if one does.
	Issuer string `json:"issuer,omitempty"`
	// IssuerGone says that Issuer is no longer a signer, and so issues nothing.
	IssuerGone bool `json:"issuer_gone,omitempty"`
	// AltNames are the names and addresses that the issuer gives to every etcd member.
	AltNames []string `json:"alt_names,omitempty"`
}

func (a *app) caListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list [BUNDLE]",
		Short:   "List the CA certificates in each bundle",
		Example: "  trustctl ca list",
		Args:    cobra.MaximumNArgs(1),

		ValidArgsFunction: a.completeFirst(bundleNames),
	}
	asJSON := jsonFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		fleet, err := a.fleet(command.Context())
		if err != nil {
			return err
		}
		var items []caJSON
		for _, bundle := range slices.Sorted(maps.Keys(fleet.Bundles)) {
			for _, ca := range fleet.Bundles[bundle] {
				if len(args) == 0 || args[0] == string(bundle) {
					item := caJSON{Bundle: bundle, Fingerprint: pki.Fingerprint(ca.Raw), Subject: ca.Subject.String(), NotAfter: ca.NotAfter}
					if issuer := fleet.Issuers[bundle]; issuer != nil && issuer.CA().Equal(ca) {
						item.Issuer, item.IssuerGone = fleet.NameOf(issuer.Signer), !slices.Contains(fleet.Signers, issuer.Signer)
						item.AltNames = issuer.AltSANs()
					}
					items = append(items, item)
				}
			}
		}
		if *asJSON {
			return a.PrintJSON(term.OrEmpty(items))
		}
		// A whole fingerprint, which "ca remove" needs, takes a line of its own.
		for _, ca := range items {
			a.Say("%s: %s, expires %s", ca.Bundle, ca.Subject, term.Relative(ca.NotAfter))
			a.Say("  %s", ca.Fingerprint)
			if ca.IssuerGone {
				a.Say("  nobody issues from it: %s is no longer a signer", ca.Issuer)
			} else if ca.Issuer != "" {
				a.Say("  %s issues from it", ca.Issuer)
			}
			if len(ca.AltNames) > 0 {
				a.Say("  every etcd member also has %s", strings.Join(ca.AltNames, ", "))
			}
		}
		return nil
	}
	return command
}
