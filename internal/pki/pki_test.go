package pki

import (
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func makeCertificates(t *testing.T) {
	t.Chdir(t.TempDir())
	shell(t, `new() { openssl req -x509 -newkey ed25519 -nodes -subj /CN=$1 -addext basicConstraints=CA:$2 -config /dev/null -keyout $1-key.pem -out $1.pem; }
		new ca TRUE; new leaf FALSE; openssl x509 -in ca.pem -outform DER -out ca.der`)
}

func TestReadCAs(t *testing.T) {
	makeCertificates(t)
	want, err := ParseFingerprint(shell(t, "openssl x509 -in ca.pem -noout -fingerprint -sha256"))
	if err != nil {
		t.Fatal(err)
	}
	for script, count := range map[string]int{
		"cat ca.der":                              1,
		"openssl x509 -text -in ca.pem":           1,
		`printf '\357\273\277'; cat ca.pem`:       1,
		"iconv -t UTF-16 ca.pem":                  1,
		`sed 's/^/  /; s/$/ \r/' ca.pem`:          1,
		`printf %s "$(cat ca.pem)"; cat ./ca.pem`: 2,
	} {
		shell(t, "("+script+") >f")
		if cas, err := ReadCAs("f"); err != nil || len(cas) != count || Fingerprint(cas[0].Raw) != want {
			t.Errorf("%s: %d certificates, %v", script, len(cas), err)
		}
	}
	for script, cause := range map[string]string{
		"true":                                "holds no certificate",
		"cat leaf.pem ca-key.pem":             "holds a private key",
		"cat ca.pem; head -1 ca-key.pem":      "holds a private key",
		"cat ca.pem leaf.pem":                 `"CN=leaf" is not a CA`,
		"echo; head -3 ca.pem; cat ca.pem":    "f:2: the certificate is damaged",
		"openssl pkey -pubout -in ca-key.pem": `"PUBLIC KEY" block`,
		"head -c 5000000 /dev/zero":           "larger than",
	} {
		shell(t, "("+script+") >f")
		if cas, err := ReadCAs("f"); cas != nil || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v; want %s", script, err, cause)
		}
	}
}

func TestParseFingerprint(t *testing.T) {
	want := Fingerprint(nil)
	for _, text := range []string{want, strings.ToUpper(want), " " + want[7:] + "\n"} {
		if got, err := ParseFingerprint(text); got != want {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"", want[:47], want + "00", "SHA1:" + want[7:]} {
		if _, err := ParseFingerprint(text); err == nil {
			t.Errorf("%q passed", text)
		}
	}
}

func TestSummarizeX509(t *testing.T) {
	makeCertificates(t)
	shell(t, "cat leaf-key.pem leaf.pem ca.pem >combined; mkfifo pipe; head -3 ca.pem >cut")
	found, problems := Summarize([]string{"absent", "cut", "combined", "ca*", "./ca.der", "none*", "pipe", "ca-key.pem"})
	var got []string
	for _, s := range found {
		got = append(got, s.Path+" "+s.Subject)
		if s.Type != TypeX509 || s.Issuer != s.Subject || !s.NotAfter.After(time.Now()) {
			t.Errorf("summary = %+v", s)
		}
	}
	if want := "combined CN=leaf, combined CN=ca, ca.der CN=ca, ca.pem CN=ca"; strings.Join(got, ", ") != want {
		t.Errorf("found %q, want %s", got, want)
	}
	if len(problems) != 4 || !errors.Is(problems[3], ErrNoCertificate) {
		t.Errorf("problems = %v", problems)
	}
}

func TestSummarizeSSH(t *testing.T) {
	t.Chdir(t.TempDir())
	shell(t, `for k in ca a b; do ssh-keygen -q -t ed25519 -N '' -f $k; done
		ssh-keygen -s ca -h -I web-1 a.pub; TZ=UTC ssh-keygen -s ca -h -I web-2 -V always:20400102 b.pub`)
	fingerprint := func(path string) string { return strings.Fields(shell(t, "ssh-keygen -l -f "+path))[1] }
	found, problems := Summarize([]string{"*"})
	if len(found) != 2 || problems != nil {
		t.Fatalf("Summarize = %v, %v", found, problems)
	}
	if want := (Summary{"a-cert.pub", TypeSSH, fingerprint("a-cert.pub"), "web-1", fingerprint("ca.pub"), time.Time{}}); found[0] != want {
		t.Errorf("got %+v, want %+v", found[0], want)
	}
	if got := found[1].NotAfter.Format(time.RFC3339); got != "2040-01-02T00:00:00Z" {
		t.Errorf("expiry = %s", got)
	}
}
