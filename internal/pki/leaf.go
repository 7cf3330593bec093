package pki

import (
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/slice"
)

// plainExtensions are checked one by one, or grant the holder nothing.
var plainExtensions = []asn1.ObjectIdentifier{
	oidSAN,
	{2, 5, 29, 14},                     // subject key identifier
	{2, 5, 29, 15},                     // key usage
	{2, 5, 29, 19},                     // basic constraints
	{2, 5, 29, 31},                     // CRL distribution points
	{2, 5, 29, 32},                     // policies
	{2, 5, 29, 35},                     // authority key identifier
	{2, 5, 29, 37},                     // extended key usage
	{1, 3, 6, 1, 5, 5, 7, 1, 1},        // authority information access
	{1, 3, 6, 1, 4, 1, 11129, 2, 4, 2}, // certificate transparency timestamps
}

// CheckLeaf returns nil if ca signed leaf for key, and it is valid now, is no
// CA, and says what p says and no more. It may outlive ca, as cfssl's do: see End.
func CheckLeaf(leaf, ca *x509.Certificate, key crypto.PublicKey, p Profile, now time.Time) error {
	if err := leaf.CheckSignatureFrom(ca); err != nil {
		return fmt.Errorf("the certificate is not signed by the CA %.200q: %w", ca.Subject, err)
	}
	switch {
	case !SameKey(leaf.PublicKey, key):
		return errors.New("the certificate is for another key")
	case leaf.IsCA || leaf.KeyUsage&(x509.KeyUsageCertSign|x509.KeyUsageCRLSign) != 0:
		return errors.New("the certificate can act as a CA")
	case leaf.KeyUsage != 0 && leaf.KeyUsage&x509.KeyUsageDigitalSignature == 0:
		return errors.New("the certificate lacks the usage digitalSignature")
	}
	if err := checkDates("the certificate", leaf, now); err != nil {
		return err
	}
	if err := p.Mismatch(leaf); err != nil {
		return err
	}
	if err := p.checkExcess(leaf); err != nil {
		return fmt.Errorf("the certificate says too much: %w", err)
	}
	// This applies the CA's own limits on names and usages, as etcd will.
	for _, usage := range p.usages() {
		options := x509.VerifyOptions{Roots: poolOf(ca), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage}}
		if _, err := leaf.Verify(options); err != nil {
			return fmt.Errorf("the CA %.200q cannot vouch for the certificate: %w", ca.Subject, err)
		}
	}
	return nil
}

func (p Profile) checkExcess(leaf *x509.Certificate) error {
	if err := p.checkSubject(leaf.Subject); err != nil {
		return err
	}
	for _, extension := range leaf.Extensions {
		if !slices.ContainsFunc(plainExtensions, extension.Id.Equal) {
			return fmt.Errorf("it has the extension %.80s", extension.Id)
		}
		if extension.Id.Equal(oidSAN) {
			if err := checkSANKinds(extension.Value); err != nil {
				return err
			}
		}
	}
	allowed := p.usages()
	// Many cfssl servers have one profile for everything. Its serverAuth is of
	// no use to a certificate that names no host.
	if p.NamesNobody {
		allowed = append(allowed, x509.ExtKeyUsageServerAuth)
	}
	if len(slice.Without(leaf.ExtKeyUsage, allowed)) > 0 || len(leaf.UnknownExtKeyUsage) > 0 {
		return errors.New("it has a usage beyond clientAuth and, for a server, serverAuth")
	}
	return nil
}

// IsLeafOf reports whether chain begins with a certificate that is no CA's, is valid now, and leads to one of cas.
func IsLeafOf(chain, cas []*x509.Certificate, now time.Time) bool {
	if len(chain) == 0 || chain[0].IsCA {
		return false
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: poolOf(cas...), Intermediates: poolOf(chain[1:]...), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	return err == nil
}

func checkDates(what string, cert *x509.Certificate, now time.Time) error {
	if now.After(cert.NotAfter) {
		return fmt.Errorf("%s expired at %s", what, stamp(cert.NotAfter))
	}
	if now.Before(cert.NotBefore) {
		return hint.With(fmt.Errorf("%s is not valid before %s", what, stamp(cert.NotBefore)),
			"check the clocks of this machine and of the one that made it")
	}
	return nil
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func poolOf(certs ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// End returns when leaf stops working: at its own end, or at its issuer's among cas.
func End(leaf *x509.Certificate, cas ...*x509.Certificate) time.Time {
	var last time.Time // A CA that was extended has several certificates.
	for _, ca := range cas {
		if ca.NotAfter.After(last) && leaf.CheckSignatureFrom(ca) == nil {
			last = ca.NotAfter
		}
	}
	if last.IsZero() || leaf.NotAfter.Before(last) {
		return leaf.NotAfter
	}
	return last
}

// ExpiryNotice is how long before its end a certificate needs somebody's attention.
const ExpiryNotice = 30 * 24 * time.Hour

// RenewalNotice is the notice for a leaf that an agent renews, which may never have a
// month left. With a tenth of its lifetime left, renewal is long overdue.
func RenewalNotice(lifetime time.Duration) time.Duration { return min(ExpiryNotice, lifetime/10) }

// NoticeFor is the notice for a certificate that is published with this lifetime in seconds,
// or with 0. A host certificate often lasts a month or less, and is renewed by its CA's own tool.
func NoticeFor(lifetime int64) time.Duration {
	if lifetime <= 0 || lifetime > int64(10*ExpiryNotice/time.Second) {
		return ExpiryNotice
	}
	return RenewalNotice(time.Duration(lifetime) * time.Second)
}
