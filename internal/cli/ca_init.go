package cli

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/trustctl/trustctl/internal/cli/term"
	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/pki/issuer"
	"github.com/trustctl/trustctl/internal/trust"
)

func (a *app) caInitCommand() *cobra.Command {
	var flags issuerFlags
	command := &cobra.Command{
		Use:   "init BUNDLE",
		Short: "Make this signer the issuer of a bundle's etcd certificates",
		Long: `Make this signer the issuer of a bundle: from a new CA, from an existing one, or
through a cfssl server. Nodes labelled etcd=member or etcd=client that have an etcd
section then get their certificates by themselves.

An intermediate goes into the bundle alone. Any other CA in --cert or --cfssl-ca, such
as its root, is trusted only through "ca add". With a root, all the CAs in --cert go in.

Run again, it keeps the CA and changes only the terms that are given.`,
		Example: `  trustctl ca init etcd
  trustctl ca init etcd --cert /etc/ssl/etcd/ssl/ca.pem --key /etc/ssl/etcd/ssl/ca-key.pem
  trustctl ca init etcd --cfssl http://cfssl.example.org:8888 --cfssl-ca ca.pem \
    --cfssl-auth-key auth.key --cfssl-profile peer`,
		Args: cobra.ExactArgs(1),
	}
	flags.addTo(command)
	return a.bundleCommand(command, func(ctx context.Context, bundle trust.BundleName, _ []string) error {
		setup, err := a.issuerSetup(command, flags, bundle)
		if err != nil {
			return err
		}
		der, err := call(ctx, a, issuer.InitCall, setup)
		if err != nil {
			return err
		}
		ca, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		a.Say("this signer issues for bundle %s from %s, which expires %s", setup.Bundle, ca.Subject, term.Relative(ca.NotAfter))
		a.Say("%s", pki.Fingerprint(der))
		return nil
	})
}

// issuerFlags say where a bundle's certificates come from, and on what terms.
type issuerFlags struct {
	cert, key             string
	cfssl                 pki.CFSSL
	pin, authKey, tlsCA   string
	altNames              issuer.AltNames
	allMemberSANs, noSync bool
	lifetime              time.Duration
}

func (f *issuerFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.cert, "cert", "", "take the existing CA certificate in `FILE`")
	flags.StringVar(&f.key, "key", "", "and its key in `FILE`")
	flags.StringArrayVar(&f.cfssl.URLs, "cfssl", nil, "have the cfssl server at `URL` sign (repeatable; tried in turn)")
	flags.StringVar(&f.pin, "cfssl-ca", "", "the `FILE|FINGERPRINT` of the CA that cfssl must sign with")
	flags.StringVar(&f.authKey, "cfssl-auth-key", "", "read cfssl's auth key, in hexadecimal, from `FILE`")
	flags.StringVar(&f.cfssl.Profile, "cfssl-profile", "", "cfssl's `PROFILE` with server auth and client auth")
	flags.StringVar(&f.cfssl.ClientProfile, "cfssl-client-profile", "", "cfssl's `PROFILE` for clients, if it has another")
	flags.StringVar(&f.cfssl.Label, "cfssl-label", "", "the `LABEL` of one of cfssl's signers")
	flags.StringVar(&f.tlsCA, "cfssl-tls-ca", "", "check an https cfssl against the CAs in `FILE`")
	flags.Func("alt-name", "a `NAME` or address for every member (repeatable; '' for none)", f.addAltName)
	flags.BoolVar(&f.allMemberSANs, "all-member-sans", false, "list every member in each member's certificate")
	durationFlag(command, &f.lifetime, "lifetime", "how long certificates last (at first 365d)")
	noSyncFlag(command, &f.noSync)
	command.MarkFlagsRequiredTogether("cert", "key")
	command.MarkFlagsMutuallyExclusive("cert", "cfssl")
}

func (f *issuerFlags) addAltName(text string) error {
	if text == "" || etcd.IsStandardSAN(text) {
		return nil
	}
	if _, err := netip.ParseAddr(text); err == nil {
		address, err := parseAddress(text)
		f.altNames.Addresses = append(f.altNames.Addresses, address)
		return err
	}
	name, err := hostname.Parse(text)
	f.altNames.Names = append(f.altNames.Names, name)
	return err
}

func (a *app) issuerSetup(command *cobra.Command, f issuerFlags, bundle trust.BundleName) (setup issuer.Setup, err error) {
	setup.Bundle, setup.NoSync = bundle, f.noSync
	flags := command.Flags()
	if flags.Changed("lifetime") && f.lifetime < trust.MinLifetime {
		return setup, usage(fmt.Errorf("--lifetime must be at least %s", trust.MinLifetime))
	}
	if setup.Lifetime = f.lifetime; f.lifetime != 0 && len(f.cfssl.URLs) > 0 {
		a.Warn("cfssl takes a certificate's lifetime from its profile, and ignores --lifetime")
	}
	if flags.Changed("alt-name") {
		setup.AltNames = &f.altNames
	}
	if flags.Changed("all-member-sans") {
		setup.AllMemberSANs = &f.allMemberSANs
	}
	// An empty --cert, as from an unset variable, must not quietly make a new CA.
	var stray []string
	flags.Visit(func(flag *pflag.Flag) {
		if strings.HasPrefix(flag.Name, "cfssl-") && len(f.cfssl.URLs) == 0 {
			stray = append(stray, "--"+flag.Name)
		}
	})
	switch {
	case len(stray) > 0:
		return setup, usage(fmt.Errorf("%s needs --cfssl URL", stray[0]))
	case flags.Changed("cert") && (f.cert == "" || f.key == ""):
		return setup, usage(errors.New("--cert and --key each need a file"))
	}
	if err := a.warnOfDroppedSANs(command.Context(), setup); err != nil {
		return setup, err
	}
	if f.cert == "" && len(f.cfssl.URLs) == 0 {
		return setup, nil
	}
	source, cas, err := f.source(command.Context(), a.Warn)
	if err != nil {
		return setup, err
	}
	setup.Source = &source
	err = a.chooseCAs(command.Context(), &setup, cas, command.Name() == "init")
	return setup, err
}

func (f issuerFlags) source(ctx context.Context, warn func(...string)) (source pki.Source, cas []*x509.Certificate, err error) {
	if f.cert != "" {
		return pki.ImportSource(f.cert, f.key, time.Now(), warn)
	}
	if f.authKey != "" {
		if f.cfssl.AuthKey, err = pki.ReadAuthKey(f.authKey); err != nil {
			return source, nil, err
		}
	}
	if f.tlsCA != "" {
		roots, warnings, err := pki.ReadRoots(f.tlsCA)
		warn(warnings...)
		if err != nil {
			return source, nil, err
		}
		for _, root := range roots {
			f.cfssl.ServerCAs = append(f.cfssl.ServerCAs, root.Raw)
		}
	}
	return pki.ConnectCFSSL(ctx, f.cfssl, f.pin, time.Now())
}
