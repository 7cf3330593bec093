package render_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/render"
)

var (
	key     = ssh.Marshal(struct{ Type, Key string }{"ssh-ed25519", strings.Repeat("k", 32)})
	keys    = [][]byte{key}
	keyText = " ssh-ed25519 " + base64.StdEncoding.EncodeToString(key) + "\n"
)

func TestKnownHosts(t *testing.T) {
	got, err := render.KnownHosts([]render.Host{
		{Names: []string{"b", "2001:db8::1"}, Ports: []uint16{22, 2222}, Keys: keys},
		{Names: []string{"keyless"}},
		{Keys: keys},
		{Names: []string{"a", "localhost"}, Keys: keys},
	})
	if want := "b,2001:db8::1,[b]:2222,[2001:db8::1]:2222" + keyText + "a,localhost" + keyText; err != nil || string(got) != want {
		t.Errorf("got %v and\n%swant\n%s", err, got, want)
	}
}

func TestUnsafeHostCostsOnlyItself(t *testing.T) {
	good := render.Host{Names: []string{"good"}, Keys: keys}
	unsafe := []render.Host{
		{Names: []string{"a"}, Keys: [][]byte{key, []byte("junk")}},
		{Names: []string{"a"}, Keys: keys, Ports: []uint16{0}},
	}
	for _, name := range []string{"", "*", "a,b", "a\nb", "Upper", "2001:DB8::1", "fe80::1%*", "@revoked"} {
		unsafe = append(unsafe, render.Host{Names: []string{"a", name}, Keys: keys})
	}
	for _, host := range unsafe {
		got, err := render.KnownHosts([]render.Host{good, host, good})
		if err == nil || string(got) != "good"+keyText+"good"+keyText {
			t.Errorf("%q: got %v and\n%s", host.Names, err, got)
		}
	}
}

func TestOpenSSHFindsEveryNameOfASplitHost(t *testing.T) {
	host := render.Host{Ports: []uint16{22, 2222}, Keys: keys}
	for i := range 3000 {
		host.Names = append(host.Names, fmt.Sprintf("name-%d.example.org", i))
	}
	lines, err := render.KnownHosts([]render.Host{host})
	if err != nil {
		t.Fatal(err)
	}
	names := map[string]bool{}
	for line := range strings.Lines(string(lines)) {
		if len(line) > 5000 {
			t.Fatalf("a line has %d bytes", len(line))
		}
		for name := range strings.SplitSeq(strings.TrimSuffix(line, keyText), ",") {
			names[name] = true
		}
	}
	if len(names) != 6000 {
		t.Errorf("%d names are written, want 6000", len(names))
	}

	file, err := render.ReplaceBlock([]byte("old"+strings.TrimSuffix(keyText, "\n")), lines)
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "known_hosts")
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{
		"old": true, "name-0.example.org": true, "[name-2999.example.org]:2222": true, "[name-0.example.org]:23": false,
	} {
		out, err := exec.Command("ssh-keygen", "-l", "-F", name, "-f", path).CombinedOutput()
		if bytes.Contains(out, []byte("ED25519 SHA256:")) != want {
			t.Errorf("ssh-keygen -F %s: %v\n%s", name, err, out)
		}
	}
}

const begin, end = "# BEGIN trustctl\n", "# END trustctl\n"

func TestReplaceBlock(t *testing.T) {
	const block = begin + "new\n" + end
	for existing, want := range map[string]string{
		"":                                     block,
		"mine":                                 "mine\n" + block,
		"a\r\n\xff\r\n":                        "a\r\n\xff\r\n" + block,
		"a\n" + begin + "old\n" + end + "\n b": "a\n" + block + "\n b",
		"a\r\n# BEGIN trustctl\r\nold\r\n # END trustctl \r\nb\r\n": "a\r\n" + block + "b\r\n",
		"\uFEFF" + begin + "old\n# END trustctl":                    block,
		"a key # END trustctl\n":                                    "a key # END trustctl\n" + block,
	} {
		for _, input := range []string{existing, want} {
			if got, err := render.ReplaceBlock([]byte(input), []byte("new")); err != nil || string(got) != want {
				t.Errorf("ReplaceBlock(%q) = %q, %v; want %q", input, got, err, want)
			}
		}
	}
}

func TestDamagedMarkersAreRefused(t *testing.T) {
	for existing, line := range map[string]string{
		"a\n" + begin + "mine\n":             "line 2 ",
		"a\nb\n" + end:                       "line 3 ",
		end + begin:                          "line 1 ",
		begin + "mine\n" + begin + end:       "line 3 ",
		begin + end + "mine\n" + end:         "line 4 ",
		begin + end + "mine\n" + begin + end: "line 4 ",
	} {
		if _, err := render.ReplaceBlock([]byte(existing), nil); err == nil || !strings.HasPrefix(err.Error(), line) || hint.Of(err) == "" {
			t.Errorf("%q: %v, want %s", existing, err, line)
		}
	}
	if _, err := render.ReplaceBlock(nil, []byte(end)); err == nil {
		t.Error("a marker got into the block")
	}
}

func certificate(t *testing.T, name string, isCA bool) *x509.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: isCA, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return cert
}

func TestCABundle(t *testing.T) {
	a, renewed, b := certificate(t, "a", true), certificate(t, "a", true), certificate(t, "b", true)
	first, err := render.CABundle([]*x509.Certificate{a, renewed, b})
	if err != nil {
		t.Fatal(err)
	}
	if second, err := render.CABundle([]*x509.Certificate{b, renewed, a, b}); err != nil || !bytes.Equal(first, second) {
		t.Errorf("order or repeats changed the bundle: %v", err)
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(first)
	want := x509.NewCertPool()
	for _, cert := range []*x509.Certificate{a, renewed, b} {
		want.AddCert(cert)
	}
	if !pool.Equal(want) {
		t.Errorf("the bundle does not hold the three CAs:\n%s", first)
	}
	for name, certs := range map[string][]*x509.Certificate{"none": nil, "nil": {a, nil}, "leaf": {a, certificate(t, "leaf", false)}} {
		if _, err := render.CABundle(certs); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
