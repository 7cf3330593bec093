package pki

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/slice"
)

// A LocalCA is a Source with its key, parsed once for many certificates.
type LocalCA struct {
	Certificate *x509.Certificate
	key         crypto.PrivateKey
}

// Local returns the CA of a source that holds its key.
func (s Source) Local() (*LocalCA, error) {
	ca, err := s.CA()
	if err != nil {
		return nil, err
	}
	key, err := x509.ParsePKCS8PrivateKey(s.Key)
	if err != nil {
		return nil, fmt.Errorf("the issuer's CA key is damaged: %w", err)
	}
	return &LocalCA{ca, key}, nil
}

// SignLeaf signs template for key and addresses, as no CA, and to the CA's own end at most.
func (l *LocalCA) SignLeaf(template x509.Certificate, addresses []netip.Addr, key crypto.PublicKey, now time.Time) (*x509.Certificate, error) {
	ca := l.Certificate
	if err := CheckStrength(key); err != nil {
		return nil, fmt.Errorf("the certificate request is refused: %w", err)
	}
	if template.KeyUsage&(x509.KeyUsageCertSign|x509.KeyUsageCRLSign) != 0 || SameKey(key, ca.PublicKey) {
		return nil, errors.New("the certificate would have a CA's usages or key, and none such is issued")
	}
	if err := cmp.Or(checkCA(ca, now), CheckPermitted(ca, template.DNSNames, addresses)); err != nil {
		return nil, err
	}
	if len(ca.ExtKeyUsage) > 0 && !slices.Contains(ca.ExtKeyUsage, x509.ExtKeyUsageAny) && len(slice.Without(template.ExtKeyUsage, ca.ExtKeyUsage)) > 0 {
		return nil, fmt.Errorf("the CA %.200q may not vouch for all of these usages", ca.Subject)
	}
	if template.NotAfter.After(ca.NotAfter) {
		template.NotAfter = ca.NotAfter
	}
	template.IPAddresses, template.BasicConstraintsValid, template.IsCA = Profile{Addresses: addresses}.ips(), true, false
	der, err := x509.CreateCertificate(rand.Reader, &template, ca, key, l.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// RequestedKey returns the key of a certificate request file, as a PKIX key in DER.
func RequestedKey(name string) ([]byte, error) {
	const next = "make one with `openssl req -new -key KEY -subj /CN=any`"
	data, err := readFile(name)
	if err != nil {
		return nil, err
	}
	blocks := slices.DeleteFunc(split(name, data), func(b block) bool { return !strings.HasSuffix(b.kind, "CERTIFICATE REQUEST") })
	switch {
	case len(blocks) > 1:
		return nil, hint.With(fmt.Errorf("%s: the file holds more than one request", blocks[1].place), "give a file with one")
	case len(blocks) == 1:
		decoded, _ := pem.Decode(lineBreak.ReplaceAll(blocks[0].text, []byte("\n")))
		if name = blocks[0].place; decoded == nil {
			return nil, hint.With(fmt.Errorf("%s: the request is damaged or cut short", name), "copy it again, from its BEGIN line to its END line")
		}
		data = decoded.Bytes
	}
	request, err := x509.ParseCertificateRequest(data)
	if err != nil {
		return nil, hint.With(fmt.Errorf("%s: it is not a certificate request in PEM or DER form", name), next)
	}
	if err := CheckStrength(request.PublicKey); err != nil {
		return nil, hint.With(fmt.Errorf("%s: %w", name, err), "make a new key, and a request for it")
	}
	if err := request.CheckSignature(); err != nil {
		return nil, hint.With(fmt.Errorf("%s: the request's signature is bad: %w", name, err), next)
	}
	return request.RawSubjectPublicKeyInfo, nil
}
