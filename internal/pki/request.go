package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"

	"github.com/trustctl/trustctl/internal/slice"
)

// maxRequestSize leaves room for the names of several hundred members.
const maxRequestSize = 64 << 10

var (
	oidCommonName = asn1.ObjectIdentifier{2, 5, 4, 3}
	oidSAN        = asn1.ObjectIdentifier{2, 5, 29, 17}
)

// NewRequest returns a DER certificate request for p, signed by key.
func NewRequest(key crypto.Signer, p Profile) ([]byte, error) {
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject:     pkix.Name{CommonName: p.CommonName},
		DNSNames:    p.DNSNames,
		IPAddresses: p.ips(),
	}, key)
}

// checkRequest returns the key of a request that asks for no more than p.
// Ignoring the excess would not do, because cfssl copies from requests.
func checkRequest(der []byte, p Profile) (crypto.PublicKey, error) {
	if len(der) > maxRequestSize {
		return nil, fmt.Errorf("it is larger than %d KiB", maxRequestSize>>10)
	}
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, fmt.Errorf("it cannot be read: %.200q", err.Error())
	}
	if err := CheckStrength(request.PublicKey); err != nil {
		return nil, err
	}
	if err := request.CheckSignature(); err != nil {
		return nil, fmt.Errorf("its signature is bad: %w", err)
	}
	if err := p.checkSubject(request.Subject); err != nil {
		return nil, err
	}
	for _, extension := range request.Extensions {
		if !extension.Id.Equal(oidSAN) {
			return nil, fmt.Errorf("it asks for the extension %.80s, and only the issuer sets extensions", extension.Id)
		}
		if err := checkSANKinds(extension.Value); err != nil {
			return nil, err
		}
	}
	if extra := slice.Without(sans(request.DNSNames, request.IPAddresses), p.sans()); len(extra) > 0 {
		return nil, fmt.Errorf("it asks for %s, which %s may not have", quoteFew(extra), p.CommonName)
	}
	return request.PublicKey, nil
}

// checkSubject allows nothing but the common name: Kubernetes reads O as a group.
func (p Profile) checkSubject(subject pkix.Name) error {
	for i, attribute := range subject.Names {
		name, _ := attribute.Value.(string)
		if i > 0 || !attribute.Type.Equal(oidCommonName) || !p.allows(name) {
			return fmt.Errorf("its subject is %.200q, and only CN=%s is allowed", pkix.Name{ExtraNames: subject.Names}, p.CommonName)
		}
	}
	return nil
}

// checkSANKinds reads the extension itself, as crypto/x509 drops kinds that it does not know.
func checkSANKinds(extension []byte) error {
	const dnsName, ipAddress = 2, 7
	var entries []asn1.RawValue
	if rest, err := asn1.Unmarshal(extension, &entries); err != nil || len(rest) > 0 {
		return errors.New("its SANs cannot be read")
	}
	for _, entry := range entries {
		if entry.Class != asn1.ClassContextSpecific || entry.IsCompound || entry.Tag != dnsName && entry.Tag != ipAddress {
			return fmt.Errorf("its SAN %.80q is neither a DNS name nor an address", entry.Bytes)
		}
	}
	return nil
}
