package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/trustctl/trustctl/internal/hint"
)

// maxFileSize is many times the size of a system's whole CA store.
const maxFileSize = 4 << 20

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: it is larger than %d MiB, too large for a certificate file", path, maxFileSize>>20)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// A block is one PEM block, still encoded, or a whole DER certificate.
type block struct {
	place string // "FILE:LINE", for messages
	kind  string
	text  []byte
	der   *x509.Certificate
}

var (
	beginLine = regexp.MustCompile(`-----BEGIN ([A-Z0-9 ]*)`)
	lineBreak = regexp.MustCompile(`\s*[\r\n]\s*`)
)

// split finds the blocks itself because pem.Decode passes over a damaged one in
// silence, which would lose a CA.
func split(path string, data []byte) []block {
	var blocks []block
	if certs, err := x509.ParseCertificates(data); err == nil {
		for _, cert := range certs {
			blocks = append(blocks, block{place: path, kind: "CERTIFICATE", der: cert})
		}
		return blocks
	}
	starts := beginLine.FindAllSubmatchIndex(data, -1)
	line, counted := 1, 0
	for i, start := range starts {
		end := len(data)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		line += bytes.Count(data[counted:start[0]], []byte("\n"))
		counted = start[0]
		blocks = append(blocks, block{
			place: fmt.Sprintf("%s:%d", path, line),
			kind:  string(data[start[2]:start[3]]),
			text:  data[start[0]:end],
		})
	}
	return blocks
}

func (b block) isPrivateKey() bool { return strings.Contains(b.kind, "PRIVATE KEY") }

func (b block) isCertificate() bool { return b.kind == "CERTIFICATE" || b.kind == "X509 CERTIFICATE" }

func (b block) certificate() (*x509.Certificate, error) {
	if b.der != nil {
		return b.der, nil
	}
	decoded, _ := pem.Decode(lineBreak.ReplaceAll(b.text, []byte("\n")))
	if decoded == nil {
		return nil, hint.With(fmt.Errorf("%s: the certificate is damaged or cut short", b.place),
			"copy it again, from its BEGIN line to its END line")
	}
	cert, err := x509.ParseCertificate(decoded.Bytes)
	if err != nil {
		return nil, hint.With(fmt.Errorf("%s: %w", b.place, err), "check it with `openssl x509 -noout -text`")
	}
	return cert, nil
}
