package pki

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"

	"github.com/trustctl/trustctl/internal/hint"
)

// CFSSL says how to reach a cfssl server. It never prints its auth key.
type CFSSL struct {
	// URLs are tried in turn.
	URLs    []string `json:"urls" cbor:"1,keyasint"`
	Profile string   `json:"profile,omitempty" cbor:"2,keyasint,omitempty"`
	// ClientProfile, if set, replaces Profile for leaves that are not servers.
	ClientProfile string `json:"client_profile,omitempty" cbor:"3,keyasint,omitempty"`
	Label         string `json:"label,omitempty" cbor:"4,keyasint,omitempty"`
	// AuthKey is as ReadAuthKey returns it, no longer in hex.
	AuthKey []byte `json:"auth_key,omitempty" cbor:"5,keyasint,omitempty"`
	// ServerCAs, in DER, replace the system's roots for https.
	ServerCAs [][]byte `json:"server_cas,omitempty" cbor:"6,keyasint,omitempty"`
}

func (c CFSSL) Format(f fmt.State, _ rune) { fmt.Fprint(f, "cfssl at ", strings.Join(c.URLs, ", ")) }
func (c CFSSL) LogValue() slog.Value       { return slog.StringValue(fmt.Sprint(c)) }

// ReadAuthKey returns the key that a file holds in hex, as cfssl's config has it.
func ReadAuthKey(path string) ([]byte, error) {
	const next = `give a file that holds only the hex digits of "key", from auth_keys in cfssl's config`
	data, err := readFile(path)
	if _, notHex := hex.DecodeString(path); notHex == nil && errors.Is(err, fs.ErrNotExist) {
		return nil, hint.With(errors.New("the auth key's file does not exist, and its name looks like the key itself"), next)
	}
	if err != nil {
		return nil, err
	}
	key, err := hex.DecodeString(strings.TrimSpace(string(data)))
	if err != nil || len(key) == 0 {
		// The decoder's error would quote the file.
		return nil, hint.With(fmt.Errorf("%s: the auth key is not an even number of hex digits", path), next)
	}
	return key, nil
}

type cfsslSigner struct {
	Profile string `json:"profile,omitempty"`
	Label   string `json:"label,omitempty"`
}

type cfsslSignRequest struct {
	cfsslSigner
	Request string `json:"certificate_request"`
	// Hosts replaces the request's SANs, unless it is null.
	Hosts   []string `json:"hosts"`
	Subject struct {
		CN string
	} `json:"subject"`
}

func (c CFSSL) sign(ctx context.Context, request []byte, p Profile, check func(*x509.Certificate) error) (*x509.Certificate, error) {
	message := cfsslSignRequest{
		cfsslSigner: cfsslSigner{c.Profile, c.Label},
		Request:     string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request})),
		Hosts:       append([]string{}, p.DNSNames...),
	}
	message.Subject.CN = p.CommonName
	for _, ip := range p.ips() {
		message.Hosts = append(message.Hosts, ip.String())
	}
	if !p.Server {
		message.Profile = cmp.Or(c.ClientProfile, c.Profile)
	}
	body, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	route := "sign"
	if len(c.AuthKey) > 0 {
		mac := hmac.New(sha256.New, c.AuthKey)
		mac.Write(body)
		route = "authsign"
		if body, err = json.Marshal(map[string][]byte{"token": mac.Sum(nil), "request": body}); err != nil {
			return nil, err
		}
	}
	return c.ask(ctx, route, body, func(leaf *x509.Certificate) error {
		return hint.With(check(leaf), "check cfssl's CA, and the usages and expiry of its profile %q; cfssl takes an unknown profile for its default one",
			cmp.Or(message.Profile, "default"))
	})
}
