package datadir

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	"github.com/trustctl/trustctl/internal/hint"
)

// EncodeKey returns a key as PKCS #8 in PEM, which openssl reads too.
func EncodeKey(key ed25519.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// ReadKey reads a file written from EncodeKey.
func ReadKey(path string) (ed25519.PrivateKey, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(data); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, hint.With(fmt.Errorf("%s is not an Ed25519 private key in PEM", path), "use the file as trustctl wrote it")
}

// EnsureNodeKey returns the node's key, and first makes one if there is none.
// It is saved before it is used, so that an interrupted join can be repeated
// without costing the token another use.
func (d Dir) EnsureNodeKey() (ed25519.PrivateKey, error) {
	key, err := ReadKey(d.NodeKey())
	if !errors.Is(err, os.ErrNotExist) {
		return key, err
	}
	if _, key, err = ed25519.GenerateKey(nil); err != nil {
		return nil, err
	}
	return key, WriteKey(d.NodeKey(), key)
}

// WriteKey saves a key that only its owner may read.
func WriteKey(path string, key ed25519.PrivateKey) error {
	data, err := EncodeKey(key)
	if err != nil {
		return err
	}
	return WritePrivate(path, data)
}
