package rig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Key is a public SSH key as known_hosts has it: the type, a space, the base64.
type Key string

// NewKey has ssh-keygen write a key pair to path and path.pub.
func NewKey(t testing.TB, keyType, path string) Key {
	t.Helper()
	Run(t, Command(t, "ssh-keygen", "-q", "-t", keyType, "-N", "", "-C", "rig", "-f", path)).OK()
	return readKey(t, path)
}

func readKey(t testing.TB, path string) Key {
	t.Helper()
	return Key(strings.Join(strings.Fields(ReadFile(t, path+".pub"))[:2], " "))
}

// Fingerprint returns what `ssh-keygen -l` prints for a key or certificate file.
func Fingerprint(t testing.TB, path string) string {
	t.Helper()
	return strings.Fields(Run(t, Command(t, "ssh-keygen", "-l", "-f", path)).OK())[1]
}

// HostKeyPath returns the path of the private host key of a type.
func (n *Node) HostKeyPath(keyType string) string {
	return n.Path("ssh/ssh_host_" + keyType + "_key")
}

func (n *Node) hostKeyPaths() []string {
	n.t.Helper()
	paths, err := filepath.Glob(n.HostKeyPath("*"))
	check(n.t, err)
	return paths
}

// HostKeys returns the node's present public host keys.
func (n *Node) HostKeys() (keys []Key) {
	n.t.Helper()
	for _, path := range n.hostKeyPaths() {
		keys = append(keys, readKey(n.t, path))
	}
	return keys
}

// AddHostKey gives the node a key of a type, such as "ecdsa", in place of any
// that it had of that type.
func (n *Node) AddHostKey(keyType string) Key {
	n.t.Helper()
	key, install := n.StageHostKey(keyType)
	install()
	return key
}

// ReplaceHostKey gives the node a new Ed25519 key.
func (n *Node) ReplaceHostKey() Key {
	n.t.Helper()
	return n.AddHostKey("ed25519")
}

// StageHostKey makes a key out of the agent's sight. install renames it into
// place, and restarts the node's sshd if there is one.
func (n *Node) StageHostKey(keyType string) (key Key, install func()) {
	n.t.Helper()
	staged, path := filepath.Join(Dir(n.t), "key"), n.HostKeyPath(keyType)
	return NewKey(n.t, keyType, staged), func() {
		n.t.Helper()
		check(n.t, os.Rename(staged, path))
		check(n.t, os.Rename(staged+".pub", path+".pub"))
		if n.sshd != nil {
			n.sshd.Kill()
			n.StartSSHD()
		}
	}
}
