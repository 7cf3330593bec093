package trust

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/phrase"
	"github.com/trustctl/trustctl/internal/pki/cacert"
)

// MinLifetime leaves time to renew a certificate, whose dates count whole seconds.
const MinLifetime = 3 * time.Second

// clockMargin is how long past its expiry a late clock may accept a certificate.
const clockMargin = 2 * time.Minute

// An Issuer says which signer issues a bundle's certificates, from
// which CA, and on what terms.
type Issuer struct {
	Bundle BundleName `cbor:"1,keyasint"`
	Signer Key        `cbor:"2,keyasint"`
	// Certificate is the issuing CA's, in DER.
	Certificate []byte `cbor:"3,keyasint"`
	// Remote is set where a cfssl server holds the CA's key.
	Remote   bool          `cbor:"4,keyasint,omitempty"`
	Lifetime time.Duration `cbor:"5,keyasint"`
	// AltNames and AltAddresses go into every member's certificate.
	AltNames     []hostname.Name `cbor:"6,keyasint,omitempty"`
	AltAddresses []netip.Addr    `cbor:"7,keyasint,omitempty"`
	// AllMemberSANs puts every member's names and addresses there too.
	AllMemberSANs bool `cbor:"8,keyasint,omitempty"`
	// Rotation is nil if the CA has never been replaced.
	Rotation *Rotation `cbor:"9,keyasint,omitempty"`

	ca *x509.Certificate
}

// CA returns the issuing CA of an Issuer from a view.
func (i *Issuer) CA() *x509.Certificate { return i.ca }

func (*Issuer) kind() Kind      { return KindIssuer }
func (i *Issuer) topic() string { return string(i.Bundle) }

func (i *Issuer) check() (err error) {
	if err := i.Bundle.Check(); err != nil {
		return err
	}
	if i.Lifetime < MinLifetime {
		return fmt.Errorf("a certificate's lifetime must be at least %s", MinLifetime)
	}
	if len(i.AltNames)+len(i.AltAddresses) > MaxNames {
		return fmt.Errorf("a bundle has at most %d alternative names", MaxNames)
	}
	for _, name := range i.AltNames {
		if !name.Valid() {
			return fmt.Errorf("%.80q is %w", name, hostname.ErrInvalid)
		}
	}
	for _, address := range i.AltAddresses {
		if !hostname.IdentifiesHost(address) {
			return fmt.Errorf("address %.80q %w", address, ErrAddress)
		}
	}
	i.ca, err = parseCA(i.Certificate)
	return err
}

func parseCA(der []byte) (*x509.Certificate, error) {
	ca, err := x509.ParseCertificate(der)
	if err == nil && !cacert.Is(ca) {
		err = errors.New("the certificate is not a CA's")
	}
	return ca, err
}

// IssuerOf returns a bundle's issuer, or an error if it has none.
func (v *View) IssuerOf(bundle BundleName) (*Issuer, error) {
	if issuer := v.Issuers[bundle]; issuer != nil {
		return issuer, nil
	}
	return nil, hint.With(fmt.Errorf("bundle %.80q has no issuer", bundle), `run "trustctl ca init %.80s" on a signer`, bundle)
}

// AltSANs returns the alternative names, and then the addresses.
func (i *Issuer) AltSANs() []string {
	return append(phrase.Each(i.AltNames), phrase.Each(i.AltAddresses)...)
}

// A KeyHash names the public key of a certificate.
type KeyHash [sha256.Size]byte

// UnmarshalBinary refuses a hash of the wrong length.
func (h *KeyHash) UnmarshalBinary(data []byte) error { return fill(h[:], data) }

// Issued lists the unexpired certificates that an issuer gave a node, and those that
// the node replaced with them, so that any signer can revoke them.
type Issued struct {
	Bundle BundleName `cbor:"1,keyasint"`
	Leaves []Leaf     `cbor:"2,keyasint"`
	// FullNames has each role that the node was issued for, and whether its CN
	// there holds its full name.
	FullNames map[string]bool `cbor:"3,keyasint,omitempty"`
	// ForGrant is set where the list last changed for a grant, which says nothing of the node's etcd
	// cluster. EtcdSequence is then that of the last list that did not, or 0 if there was none.
	ForGrant     bool   `cbor:"4,keyasint,omitempty"`
	EtcdSequence uint64 `cbor:"5,keyasint,omitempty"`
}

// IssuedForGrant returns the list that follows held, which may be nil, when a grant's certificate is issued.
func IssuedForGrant(held *Statement, bundle BundleName, leaves []Leaf) *Issued {
	list := &Issued{Bundle: bundle, Leaves: leaves, ForGrant: true}
	if held != nil {
		if last, ok := held.body.(*Issued); ok {
			list.FullNames, list.EtcdSequence = last.FullNames, etcdSequence(held)
		}
	}
	return list
}

func etcdSequence(s *Statement) uint64 {
	if list := s.body.(*Issued); list.ForGrant {
		return list.EtcdSequence
	}
	return s.sequence
}

// A Leaf is what revoking one certificate takes.
type Leaf struct {
	Key    KeyHash `cbor:"1,keyasint"`
	Serial []byte  `cbor:"2,keyasint"`
	// NotAfter is in Unix seconds.
	NotAfter int64 `cbor:"3,keyasint"`
	// Replaced marks one that the node had before trustctl took its files over.
	Replaced bool `cbor:"4,keyasint,omitempty"`
	// Grant is empty for one of etcd's own.
	Grant GrantName `cbor:"5,keyasint,omitempty"`
}

// LeafOf describes a certificate.
func LeafOf(certificate *x509.Certificate) Leaf {
	return Leaf{Key: sha256.Sum256(certificate.RawSubjectPublicKeyInfo), Serial: certificate.SerialNumber.Bytes(), NotAfter: certificate.NotAfter.Unix()}
}

// Unexpired returns the leaves that someone may still accept.
func Unexpired(leaves []Leaf, now time.Time) []Leaf {
	return slices.DeleteFunc(slices.Clone(leaves), func(leaf Leaf) bool { return leaf.NotAfter < now.Add(-clockMargin).Unix() })
}

func (*Issued) kind() Kind      { return KindIssued }
func (i *Issued) topic() string { return string(i.Bundle) }
func (i *Issued) check() error  { return i.Bundle.Check() }

// IssuedSlot returns where a signer lists what it issued to a node.
func IssuedSlot(signer, node Key, bundle BundleName) Slot {
	return Slot{KindIssued, Subject{node, string(bundle)}, signer}
}

// An EtcdSetup is a node's own word on its etcd files and ports.
type EtcdSetup struct {
	Bundle     BundleName `cbor:"1,keyasint"`
	Layout     string     `cbor:"2,keyasint"`
	ClientPort uint16     `cbor:"3,keyasint"`
	PeerPort   uint16     `cbor:"4,keyasint"`
	// Name is the member's name in etcd, where that is not the node's.
	Name string `cbor:"8,keyasint,omitempty"`
	// The rest read like "etcd:etcd 0600", as found on disk, and are empty until
	// there is a file.
	CertAccess   string `cbor:"5,keyasint,omitempty"`
	KeyAccess    string `cbor:"6,keyasint,omitempty"`
	FolderAccess string `cbor:"7,keyasint,omitempty"`
}
