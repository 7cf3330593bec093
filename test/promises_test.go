package test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/ssh/knownhosts"
	"github.com/trustctl/trustctl/test/rig"
)

// checkPromises puts the six promises to a fleet that has been through a fault.
// The signer and at least one more node must run, with the same known_hosts
// settings. Nodes that the test removed are given, and must stay out. It uses only
// files and commands, so the nodes may be in any network namespace.
func checkPromises(t *testing.T, f *rig.Fleet, removed ...*rig.Node) {
	t.Helper()
	running := f.Running()
	if len(running) < 2 || running[0] != f.Nodes[0] {
		t.Fatal("the promises need the signer and one more node running")
	}
	signer, last := running[0], running[len(running)-1]
	f.Converge()
	awaitSameFiles(t, running)
	stopWatching := watchFiles(t, running...)

	// 2 and 3: without the signer a change spreads, and the signer keeps its lines.
	signer.Stop()
	last.ReplaceHostKey()
	foreign := foreignLine(t) // 4: it goes in while the agents rewrite.
	for _, n := range running {
		appendTo(t, n.KnownHostsPath, foreign)
	}
	f.Converge()
	for _, n := range running[1:] {
		must(t, n.Lists(signer.Name, signer.HostKeys()...))
	}
	signer.Start()
	f.Converge()

	// 1: a good token does not get a taken name.
	impostor, _ := joinBeside(t, last, last.Name, signer.Token("*"))
	impostor.Fails(1, "already admitted")

	// 5: a node that slept through a removal does not bring the removed one back.
	visitor := fmt.Sprintf("visitor-%d.%s", time.Now().UnixNano(), rig.Domain)
	joined, visitorKey := joinBeside(t, last, visitor, signer.Token(visitor))
	joined.OK()
	for _, n := range running {
		n.WaitToList(visitor, visitorKey)
	}
	last.Stop()
	signer.Run("node", "remove", visitor).OK()
	rig.WriteFile(t, signer.Path("visitor.pub"), string(visitorKey)+"\n")
	signer.Run("key", "revoke", signer.Path("visitor.pub")).OK()
	last.Start()
	for _, n := range running {
		n.WaitToList(visitor)
		rig.Eventually(t, func() error { return hasRevoked(n.KnownHosts(), visitorKey) })
		for _, gone := range removed {
			must(t, n.Lists(gone.Name))
		}
	}
	awaitSameFiles(t, running)

	stopWatching() // 4
	for _, n := range running {
		must(t, keysUnderOwnNames(n.KnownHosts(), f.Nodes)) // 1
		if !strings.Contains(n.KnownHosts(), foreign) {
			t.Errorf("%s has lost the line %q", n.Name, foreign)
		}
	}
	must(t, keysStayHome(t, f.Nodes)) // 6
}

// foreignLine returns a line such as a person or another tool would add.
func foreignLine(t *testing.T) string {
	return fmt.Sprintf("foreign-%d.example.org %s\n", time.Now().UnixNano(), rig.NewKey(t, "ed25519", filepath.Join(rig.Dir(t), "key")))
}

func appendTo(t *testing.T, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	_, err = file.WriteString(text)
	must(t, errors.Join(err, file.Close()))
}

// hasRevoked wants each key on a @revoked line, and under no name.
func hasRevoked(knownHosts string, revoked ...rig.Key) error {
	keys, err := keysByName(knownHosts)
	for _, key := range revoked {
		if !slices.Contains(keys["revoked*"], key) {
			return fmt.Errorf("%s is not revoked", key)
		}
		for name, listed := range keys {
			if name != "revoked*" && slices.Contains(listed, key) {
				return fmt.Errorf("the revoked key %s is trusted for %s", key, name)
			}
		}
	}
	return err
}

// joinBeside joins from host's network, with a data_dir and a host key of its own.
func joinBeside(t *testing.T, host *rig.Node, name, token string) (rig.Result, rig.Key) {
	t.Helper()
	dir := rig.Dir(t)
	key := rig.NewKey(t, "ed25519", filepath.Join(dir, "key"))
	rig.WriteFile(t, filepath.Join(dir, "config.yaml"), fmt.Sprintf(
		"data_dir: %[1]s/data\nnode: {name: %[2]s}\nnetwork: {bind: %[3]q, gossip_port: 17970, api_port: 17971}\n"+
			"ssh: {host_keys: [%[1]s/key], ports: [%[4]d]}\nknown_hosts: {path: %[1]s/known_hosts}\n",
		dir, name, host.Addr, rig.SSHPort))
	cmd := host.Command("join", "--token-file", "-")
	cmd.Env = append(cmd.Env, "TRUSTCTL_CONFIG="+filepath.Join(dir, "config.yaml"))
	cmd.Stdin = strings.NewReader(token + "\n")
	return rig.Run(t, cmd), key
}

// awaitSameFiles waits until all have one file, with every address in it.
func awaitSameFiles(t *testing.T, nodes []*rig.Node) {
	t.Helper()
	rig.Eventually(t, func() error {
		want := nodes[0].KnownHosts()
		for _, n := range nodes {
			if err := nodes[0].Lists(n.Addr.String(), n.HostKeys()...); err != nil {
				return err
			}
			if got := n.KnownHosts(); got != want {
				return fmt.Errorf("%s has\n%s\nand %s has\n%s", n.Name, got, nodes[0].Name, want)
			}
		}
		return nil
	})
}

// watchFiles reads each node's known_hosts over and over, until stop is called.
// The test fails if one is ever missing, partial, or without a name, a revocation
// or a foreign line that it has now.
func watchFiles(t *testing.T, nodes ...*rig.Node) (stop func()) {
	t.Helper()
	return watchFilesFor(t, func(first, _, now string) error { return wholeAndNoPoorer(first, now) }, nodes...)
}

// watchFilesFor checks each new version of a file against its first and its last.
func watchFilesFor(t *testing.T, check func(first, last, now string) error, nodes ...*rig.Node) (stop func()) {
	t.Helper()
	done := make(chan struct{})
	var watching sync.WaitGroup
	for _, n := range nodes {
		first := n.KnownHosts()
		last := first
		watching.Go(func() {
			for ended := false; !ended; {
				select {
				case <-done:
					ended = true
				case <-time.After(3 * time.Millisecond):
				}
				now, err := os.ReadFile(n.KnownHostsPath)
				if err == nil && string(now) != last {
					err, last = check(first, last, string(now)), string(now)
				}
				if err != nil {
					t.Errorf("known_hosts on %s: %v\n%s", n.Name, err, now)
					return
				}
			}
		})
	}
	stop = sync.OnceFunc(func() { close(done); watching.Wait() })
	t.Cleanup(stop)
	return stop
}

func wholeAndNoPoorer(before, now string) error {
	above, rest, _ := strings.Cut(before, knownhosts.BeginBlock)
	_, below, _ := strings.Cut(rest, knownhosts.EndBlock)
	for line := range strings.Lines(above + knownhosts.EndBlock + below) {
		if !strings.Contains(now, line) {
			return fmt.Errorf("it has lost the line %q", line)
		}
	}
	had, errBefore := keysByName(before)
	has, errNow := keysByName(now)
	if err := errors.Join(errBefore, errNow); err != nil {
		return err
	}
	for name := range had {
		if has[name] == nil {
			return fmt.Errorf("it has lost %s", name)
		}
	}
	return hasRevoked(now, had["revoked*"]...)
}

func keysByName(knownHosts string) (map[string][]rig.Key, error) {
	keys := map[string][]rig.Key{}
	for line := range strings.Lines(withoutComments(knownHosts)) {
		marker, names, key, _, _, err := ssh.ParseKnownHosts([]byte(line))
		if err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
		for _, name := range names {
			keys[marker+name] = append(keys[marker+name], rig.Key(bytes.TrimSpace(ssh.MarshalAuthorizedKey(key))))
		}
	}
	return keys, nil
}

// keysUnderOwnNames refuses a pattern, and one node's key under another's name or address.
func keysUnderOwnNames(knownHosts string, nodes []*rig.Node) error {
	keys, err := keysByName(knownHosts)
	for pattern, listed := range keys {
		if !strings.HasPrefix(pattern, "revoked") && strings.ContainsAny(pattern, "*?") {
			return fmt.Errorf("the pattern %s is trusted", pattern)
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(pattern, "["), "]")
		named := slices.IndexFunc(nodes, func(n *rig.Node) bool { return n.Name == name || n.Addr.String() == name })
		for _, other := range nodes {
			if named < 0 || other.Name == nodes[named].Name {
				continue
			}
			if slices.ContainsFunc(other.HostKeys(), func(key rig.Key) bool { return slices.Contains(listed, key) }) {
				return fmt.Errorf("a key of %s is listed for %s", other.Name, name)
			}
		}
	}
	return err
}

// keysStayHome looks for each node's private keys in every log, store and
// known_hosts, and anywhere in the data_dir of another node.
func keysStayHome(t *testing.T, nodes []*rig.Node) error {
	for _, holder := range nodes {
		places := map[string][]byte{"the log of " + holder.Name: []byte(holder.Logs())}
		places[holder.KnownHostsPath], _ = os.ReadFile(holder.KnownHostsPath) // a node that never ran has none
		err := filepath.WalkDir(holder.DataDir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				places[path], err = os.ReadFile(path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, owner := range nodes {
			for path, forms := range privateKeysOf(t, owner) {
				for place, content := range places {
					// A clone of a node is that node.
					atHome := holder.Name == owner.Name && filepath.Base(place) == filepath.Base(path)
					if !atHome && slices.ContainsFunc(forms, func(form []byte) bool { return bytes.Contains(content, form) }) {
						return fmt.Errorf("%s is in %s", path, place)
					}
				}
			}
		}
	}
	return nil
}

// privateKeysOf returns, by file, the forms in which a node's Ed25519 keys could leak.
func privateKeysOf(t *testing.T, n *rig.Node) map[string][][]byte {
	dir, forms := datadir.Dir(n.DataDir), map[string][][]byte{}
	for _, path := range []string{dir.NodeKey(), dir.RootKey(), n.HostKeyPath("ed25519")} {
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		key, err := ssh.ParseRawPrivateKey(text)
		must(t, err)
		if pointer, ok := key.(*ed25519.PrivateKey); ok {
			key = *pointer
		}
		seed := key.(ed25519.PrivateKey).Seed()
		forms[path] = [][]byte{seed, hex.AppendEncode(nil, seed), bytes.TrimSpace(text)}
		// Base64 gives other text at each of three offsets.
		for offset := range 3 {
			forms[path] = append(forms[path], base64.StdEncoding.AppendEncode(nil, seed[offset:offset+30]))
		}
	}
	return forms
}

func TestBrokenPromisesAreNoticed(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web")
	f.Start()
	checkPromises(t, f)

	good, webKey := web.KnownHosts(), string(web.HostKeys()[0])
	_, foreign, _ := strings.Cut(good, "foreign-")
	revoked, foreign := sure(keysByName(good))["revoked*"][0], "foreign-"+foreign
	broken := map[string]error{
		"a lost foreign line":  wholeAndNoPoorer(good+"# a note\n", good),
		"a lost foreign key":   wholeAndNoPoorer(good, strings.TrimSuffix(good, foreign)+"\n"),
		"a lost revocation":    wholeAndNoPoorer(good, strings.ReplaceAll(good, string(revoked), webKey)),
		"a revoked key in use": wholeAndNoPoorer(good, good+"other.example.org "+string(revoked)+"\n"),
		"an empty file":        wholeAndNoPoorer(good, ""),
		"a partial file":       wholeAndNoPoorer(good, good[:len(good)-5]),
		"a partial key":        wholeAndNoPoorer(good, strings.ReplaceAll(good, webKey, webKey[:40])),
		"a lost node":          wholeAndNoPoorer(good, strings.Join(linesWithout(good, signer.Name), "")),
		"a lost address":       wholeAndNoPoorer(good, strings.ReplaceAll(good, web.Addr.String(), "192.0.2.1")),
		"a misplaced key":      keysUnderOwnNames(good+signer.Name+" "+webKey+"\n", f.Nodes),
		"a pattern":            keysUnderOwnNames(good+"*.test "+webKey+"\n", f.Nodes),
	}
	for _, path := range []string{datadir.Dir(web.DataDir).NodeKey(), web.HostKeyPath("ed25519")} {
		rig.WriteFile(t, filepath.Join(signer.DataDir, "leak"), rig.ReadFile(t, path))
		broken["a copy of "+path] = keysStayHome(t, f.Nodes)
	}
	for what, err := range broken {
		if err == nil {
			t.Errorf("%s goes unnoticed", what)
		}
	}
}

const mergeLimit = 30 * time.Second

// timeMerge runs wait. Only a soak has the machine to itself, so only it is held to the limit.
func timeMerge(t *testing.T, what string, wait func()) {
	t.Helper()
	start := time.Now()
	wait()
	took := time.Since(start).Round(10 * time.Millisecond)
	t.Logf("%s took %v", what, took)
	if rig.Soak() && took > mergeLimit {
		t.Errorf("%s took more than %v", what, mergeLimit)
	}
}
