package restart

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/trust"
)

const journalVersion = 1

// A journal is what a follower must know after a crash. It is a stored format.
type journal struct {
	Version int `json:"version"`
	// Done is the last step that was done. Without it, a CA that is added by hand
	// long after a rotation would restart etcd unasked.
	Done string `json:"done,omitempty"`
	// Restarting is set from just before the restart command until etcd is back.
	Restarting bool `json:"restarting,omitempty"`

	path string
}

func readJournal(dir datadir.Dir) (*journal, error) {
	j := &journal{Version: journalVersion, path: dir.Private("etcd-rotation.json")}
	data, err := os.ReadFile(j.path)
	if errors.Is(err, os.ErrNotExist) {
		return j, nil
	}
	if err == nil {
		err = json.Unmarshal(data, j)
	}
	if err == nil && j.Version > journalVersion {
		err = fmt.Errorf("it has format version %d, and this trustctl reads version %d", j.Version, journalVersion)
	}
	if err != nil {
		return nil, hint.With(fmt.Errorf("%s: %w", j.path, err), "check that etcd is running, then delete the file")
	}
	return j, nil
}

func (j *journal) isDone(mark trust.Mark) bool { return j.Done == hex.EncodeToString(mark[:]) }

func (j *journal) noteDone(mark trust.Mark) error {
	j.Done = hex.EncodeToString(mark[:])
	return j.noteRestarting(false)
}

func (j *journal) noteRestarting(restarting bool) error {
	j.Restarting = restarting
	data, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return datadir.WritePrivate(j.path, append(data, '\n'))
}
