package issuer

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/trust"
)

const sourceVersion = 1

type sourceFile struct {
	Version int        `json:"version"`
	Source  pki.Source `json:"source"`
}

// sourcePath is by CA, so that one CA's key never overwrites another's.
func (s *Service) sourcePath(bundle trust.BundleName, ca []byte) string {
	sum := sha256.Sum256(ca)
	return s.Dir.Private(fmt.Sprintf("issuer-%s-%x.json", bundle, sum[:8]))
}

func (s *Service) writeSource(bundle trust.BundleName, source pki.Source) error {
	data, err := json.MarshalIndent(sourceFile{sourceVersion, source}, "", "  ")
	if err != nil {
		return err
	}
	return datadir.WritePrivate(s.sourcePath(bundle, source.Certificate), append(data, '\n'))
}

func (s *Service) readSource(bundle trust.BundleName, ca []byte) (pki.Source, error) {
	path := s.sourcePath(bundle, ca)
	var file sourceFile
	data, err := os.ReadFile(path)
	if err == nil && json.Unmarshal(data, &file) != nil {
		err = errors.New("the file is damaged") // The parser's message could quote the key.
	}
	if err != nil {
		return pki.Source{}, hint.With(fmt.Errorf("the issuer cannot read its CA for bundle %s: %w", bundle, err),
			`on the issuer, restore %s, or give the CA to "trustctl ca init" again`, path)
	}
	if file.Version > sourceVersion {
		return pki.Source{}, hint.With(fmt.Errorf("%s has format version %d, and this trustctl reads version %d", path, file.Version, sourceVersion),
			"run the newer trustctl that wrote it")
	}
	return file.Source, nil
}
