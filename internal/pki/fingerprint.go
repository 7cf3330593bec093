// Package pki reads, identifies, issues and checks X.509 certificates. It does not
// know which of them a fleet trusts, or who may have one: callers say that with a Profile.
package pki

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/trustctl/trustctl/internal/hint"
)

const fingerprintPrefix = "SHA256:"

// Fingerprint returns "SHA256:" and the hash of a DER certificate in lower-case hex.
func Fingerprint(der []byte) string {
	sum := sha256.Sum256(der)
	return fingerprintPrefix + hex.EncodeToString(sum[:])
}

// ParseFingerprint returns s in the form of Fingerprint. It takes either case,
// with or without colons and the prefix, and openssl's whole line of output.
func ParseFingerprint(s string) (string, error) {
	digits := strings.ToLower(strings.TrimSpace(s))
	for _, prefix := range []string{"sha256:", "sha256 fingerprint=", "sha2-256 fingerprint="} {
		digits = strings.TrimPrefix(digits, prefix)
	}
	sum, err := hex.DecodeString(strings.ReplaceAll(digits, ":", ""))
	if err != nil || len(sum) != sha256.Size {
		return "", hint.With(fmt.Errorf("%.120q is not a SHA-256 fingerprint of 64 hex digits", s),
			"copy it from `trustctl ca list` or `openssl x509 -noout -fingerprint -sha256 -in FILE`")
	}
	return fingerprintPrefix + hex.EncodeToString(sum), nil
}
