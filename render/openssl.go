package render

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/trustctl/trustctl/internal/hostname"
)

// Scripts pick these sections by name.
const openSSLSections = `[req]
distinguished_name = req_distinguished_name
req_extensions = v3_req

[req_distinguished_name]

[v3_req]
subjectAltName = @alt_names
basicConstraints = CA:FALSE
keyUsage = digitalSignature, nonRepudiation, keyEncipherment

[ssl_client]
subjectAltName = @alt_names
basicConstraints = CA:FALSE
extendedKeyUsage = serverAuth, clientAuth
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid, issuer

[v3_ca]
subjectAltName = @alt_names
basicConstraints = critical, CA:TRUE
keyUsage = digitalSignature, keyCertSign, cRLSign
subjectKeyIdentifier = hash

[alt_names]
`

// OpenSSLConfig returns an OpenSSL config whose sections v3_req, ssl_client and
// v3_ca have these SANs, each once, in the order given. A name is localhost, or
// a lower-case DNS name that may start with "*.".
func OpenSSLConfig(names []string, addresses []netip.Addr) ([]byte, error) {
	if len(names)+len(addresses) == 0 {
		return nil, errors.New("an OpenSSL config needs at least one name or address")
	}
	file := []byte(openSSLSections)
	counts, seen := map[string]int{}, map[string]bool{}
	add := func(kind, value string) {
		if !seen[value] {
			seen[value] = true
			counts[kind]++
			file = fmt.Appendf(file, "%s.%d = %s\n", kind, counts[kind], value)
		}
	}
	for _, name := range names {
		if name != "localhost" && !hostname.Name(strings.TrimPrefix(name, "*.")).Valid() {
			return nil, fmt.Errorf("%.80q is not a lower-case host name", name)
		}
		add("DNS", name)
	}
	for _, address := range addresses {
		if !address.IsValid() || address.Zone() != "" {
			return nil, fmt.Errorf("%.80q is not an address that a certificate can hold", address)
		}
		add("IP", address.Unmap().String())
	}
	return file, nil
}
