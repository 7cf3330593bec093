package trust

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"

	"github.com/trustctl/trustctl/internal/hint"
)

// A BundleName names a set of CA certificates.
type BundleName string

// Check refuses a name that would not be safe in a path or a message.
func (b BundleName) Check() error {
	if !isWord(string(b), maxBundleNameLength, "_.-") {
		return hint.With(fmt.Errorf("%.80q is not a valid bundle name", b),
			"use up to %d letters, digits and _.- as in etcd or internal-ca", maxBundleNameLength)
	}
	return nil
}

// An Authority by a signer puts a CA certificate in a bundle or takes it out.
type Authority struct {
	Bundle      BundleName `cbor:"1,keyasint"`
	Certificate []byte     `cbor:"2,keyasint"`
	Retired     bool       `cbor:"3,keyasint,omitempty"`

	parsed *x509.Certificate
}

func (*Authority) kind() Kind { return KindAuthority }

func (a *Authority) topic() string {
	return fmt.Sprintf("%s/%x", a.Bundle, sha256.Sum256(a.Certificate))
}

func (a *Authority) check() (err error) {
	if err := a.Bundle.Check(); err != nil {
		return err
	}
	a.parsed, err = parseCA(a.Certificate)
	return err
}

// CAs returns a bundle's certificates, or an error if it has none.
func (v *View) CAs(bundle BundleName) ([]*x509.Certificate, error) {
	if len(v.Bundles[bundle]) == 0 {
		return nil, hint.With(fmt.Errorf("the fleet has no CA in bundle %.80q", bundle),
			`"trustctl ca list" shows the bundles, and "trustctl ca add" on a signer fills one`)
	}
	return v.Bundles[bundle], nil
}
