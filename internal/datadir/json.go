package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/trustctl/trustctl/internal/hint"
)

// ReadJSON reads a private file whose "version" is at most newest. A missing file
// is an error that wraps [os.ErrNotExist]. ifDamaged is the hint for one that
// does not parse.
func ReadJSON[File any](path string, newest int, into *File, ifDamaged string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// A later version may give any other field another type.
	var head struct {
		Version int `json:"version"`
	}
	if err = json.Unmarshal(data, &head); err == nil && head.Version > newest {
		return hint.With(fmt.Errorf("%s has format version %d, and this trustctl reads version %d", path, head.Version, newest),
			"run the newer trustctl that wrote it")
	}
	// The parser's message is left out, as it could quote a key.
	if errors.Join(err, json.Unmarshal(data, into)) != nil {
		return hint.With(fmt.Errorf("%s is damaged", path), "%s", ifDamaged)
	}
	return nil
}

// WriteJSON installs a file that only its owner may read.
func WriteJSON[File any](path string, file File) error {
	data, err := json.MarshalIndent(file, "", "  ")
	if err != nil {
		return err
	}
	return WritePrivate(path, append(data, '\n'))
}
