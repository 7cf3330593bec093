package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/yamlfile"
)

const (
	defaultPath = "/etc/trustctl/config.yaml"
	maxFileMiB  = 16
)

// Load reads and validates a settings file of at most 16 MiB. An empty path
// means $TRUSTCTL_CONFIG, or else /etc/trustctl/config.yaml; only that last file
// may be missing, which gives the defaults.
//
// Relative paths in the file start from the file's own folder, so that the agent
// and the commands agree on them wherever they run.
func Load(path string) (*Config, error) {
	if path == "" {
		path = os.Getenv("TRUSTCTL_CONFIG")
	}
	return load(path, defaultPath)
}

func load(path, fallback string) (*Config, error) {
	optional := path == ""
	if optional {
		path = fallback
	}
	text, err := yamlfile.ReadText(path, maxFileMiB)
	if errors.Is(err, fs.ErrNotExist) {
		if optional {
			return Default(), nil
		}
		return nil, hint.With(err, "check --config and $TRUSTCTL_CONFIG")
	}
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse is Load for text that is already in memory. The path is not read: it
// names the text in errors, and is where relative paths start.
func Parse(path string, text []byte) (*Config, error) {
	root, err := yamlfile.Parse(path, text, maxFileMiB)
	if err != nil {
		return nil, err
	}
	folder, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	d := decoder{config: Default(), folder: folder}
	if err := d.sections().Decode(root); err != nil {
		return nil, err
	}
	// Unlike any other, this section means something even when it is empty.
	if section := root.Find("etcd"); section != root && d.config.Etcd == nil {
		d.config.Etcd = DefaultEtcd()
	}
	if f := d.config.firstFault(); f != nil {
		return nil, f.locate(root)
	}
	return d.config, nil
}

// locate turns a fault into an error that names its line.
func (f *fault) locate(root yamlfile.Value) error {
	setting := root.Find(f.setting...)
	lines, _ := setting.Lines() // A mapping has none, and is itself the place.
	for _, line := range lines {
		if text, _ := line.Text(); text == strings.TrimSpace(f.item) {
			return line.Wrap(f.err)
		}
	}
	return setting.Wrap(f.err)
}
