package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/trustctl/trustctl/internal/hint"
)

// The reasons to refuse a file of certificates.
var (
	ErrPrivateKey    = errors.New("the file holds a private key")
	ErrNotCA         = errors.New("not a CA certificate")
	ErrNoCertificate = errors.New("the file holds no certificate")
)

// ReadCAs returns the certificates in a PEM or DER file. It refuses the whole
// file unless it holds CA certificates and nothing else but comments.
func ReadCAs(path string) ([]*x509.Certificate, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	blocks := split(path, data)
	if len(blocks) == 0 {
		return nil, hint.With(fmt.Errorf("%s: %w", path, ErrNoCertificate), "give a CA certificate in PEM or DER form")
	}
	if i := slices.IndexFunc(blocks, block.isPrivateKey); i >= 0 {
		return nil, hint.With(fmt.Errorf("%s: %w", blocks[i].place, ErrPrivateKey),
			"bundles are public; give a file with only the certificate, as `openssl x509 -in FILE` prints it")
	}
	var cas []*x509.Certificate
	for _, b := range blocks {
		if !b.isCertificate() {
			return nil, hint.With(fmt.Errorf("%s: a %.40q block is %w", b.place, b.kind, ErrNotCA),
				"give a file that has only CERTIFICATE blocks")
		}
		cert, err := b.certificate()
		if err != nil {
			return nil, err
		}
		if !cert.IsCA {
			return nil, hint.With(fmt.Errorf("%s: %.200q is %w: it lacks CA:TRUE", b.place, cert.Subject, ErrNotCA),
				"give only the certificate of the CA that issued it, %.200q", cert.Issuer)
		}
		cas = append(cas, cert)
	}
	return cas, nil
}
