// Package hostkeys replaces this machine's SSH host keys: it makes new ones,
// moves them in and out of sshd's files, and checks what sshd serves. Every
// change can be repeated after a crash. It knows nothing of other nodes.
package hostkeys

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/install"
	"github.com/trustctl/trustctl/internal/rotation"
)

const (
	stateName    = "hostkey-rotation.json"
	stateVersion = 1
)

type stateFile struct {
	Version int `json:"version"`
	rotation.HostKeys
}

// Load returns the latest rotation, or the zero one if there has been none.
func Load(dir datadir.Dir) (*rotation.HostKeys, error) {
	var file stateFile
	data, err := os.ReadFile(dir.Private(stateName))
	if errors.Is(err, fs.ErrNotExist) {
		return &file.HostKeys, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err == nil && (file.Version != stateVersion || !file.Phase.IsKnown()) {
		err = fmt.Errorf("this trustctl does not know version %d with phase %q", file.Version, file.Phase)
	}
	if err != nil {
		return nil, hint.With(fmt.Errorf("cannot read %s: %w", dir.Private(stateName), err),
			"run the trustctl that wrote it; or reload sshd, so that it serves the keys in its files, and delete this file")
	}
	return &file.HostKeys, nil
}

// Save stores a rotation, even while the agent is stopping.
func Save(ctx context.Context, dir datadir.Dir, state *rotation.HostKeys) error {
	data, err := json.MarshalIndent(stateFile{stateVersion, *state}, "", "  ")
	if err == nil {
		_, err = install.Write(context.WithoutCancel(ctx), install.Target{Path: dir.Private(stateName), Mode: 0o600}, append(data, '\n'))
	}
	return err
}
