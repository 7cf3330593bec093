package cfsslfront

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/time/rate"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/pki/issuer"
	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/internal/trust/trusttest"
)

const (
	secret   = "5ec2e75ec2e75ec2e75ec2e75ec2e700"
	goodFile = `{
"auth_keys": {"k": {"type": "standard", "key": "` + secret + `"}},
"signing": {
 "default": {"auth_key": "k", "expiry": "24h", "usages": ["client auth"]},
 "profiles": {
  "open": {"expiry": "1h", "usages": ["signing"], "ocsp_no_check": false, "ca_constraint": {"is_ca": false}},
  "narrow": {"auth_key": "k", "expiry": "2h", "usages": ["server auth"], "name_whitelist": "^ok$"}}}}`
)

func read(t testing.TB, text string) (*policy, error) {
	path := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	p, _, err := readPolicy(path)
	return p, err
}

func TestNoSettingIsIgnored(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{`"is_ca": false`, `"is_ca": true`, ":6: signing.profiles.open.ca_constraint.is_ca: trustctl cannot honour"},
		{`"expiry": "2h"`, `"expiry": "2h", "crl_url": "x"`, ":7: signing.profiles.narrow.crl_url: trustctl cannot honour"},
		{`"signing": {`, `"remotes": {"a": "b"}, "signing": {`, ":3: remotes: trustctl cannot honour"},
		{`"client auth"`, `"cert sign"`, `:4: signing.default.usages: "cert sign"`},
		{`["client auth"]`, `"client auth"`, "usages: its value is of the wrong type"},
		{`["server auth"]`, `[]`, "narrow: it has no usages"},
		{`"24h"`, `"1d"`, `expiry: "1d" is not a length`},
		{`"24h"`, `"4m"`, "expiry: it is no longer than the backdate"},
		{`"24h"`, `"24h", "Expiry": "1h"`, "Expiry: it is given twice"},
		{`"narrow"`, `"open"`, "profiles.open: it is given twice"},
		{`"^ok$"`, `"("`, "name_whitelist: error parsing"},
		{`"auth_key": "k"`, `"auth_key": "` + secret + `"`, "auth_key: it names no entry"},
		{`"auth_key": "k",`, ``, "no profile has an auth_key"},
		{`"auth_key"`, `"prev_auth_key"`, "there is no auth_key beside it"},
		{`"standard"`, `"standard-ip"`, ":2: auth_keys.k.type"},
		{secret, secret + "z", "auth_keys.k.key: the key is empty, or not hex"},
		{secret, "env:TRUSTCTL_TEST_UNSET", "auth_keys.k.key: the key is empty"},
		{secret, "file:" + filepath.Join(t.TempDir(), "gone"), "gone: no such file"},
		{`"profiles": {`, `"profiles" {`, ":5: this is not valid JSON"},
		{goodFile, ``, "no profile has an auth_key"},
	} {
		_, err := read(t, strings.ReplaceAll(goodFile, c.old, c.new))
		if err == nil || !strings.Contains(err.Error(), c.want) || hint.Of(err) == "" || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %s with a hint and no key", c.new, err, c.want)
		}
	}
}

func TestKeyFromTheEnvironment(t *testing.T) {
	t.Setenv("TRUSTCTL_TEST_KEY", secret)
	p := trusttest.Must(read(t, strings.Replace(goodFile, secret, "env:TRUSTCTL_TEST_KEY", 1)))
	if _, refused := p.parse(signed(secret, asking("a"))); refused != nil {
		t.Error(refused)
	}
	if len(p.keyless) != 1 || !strings.Contains(p.keyless[0].Error(), "profiles.open") {
		t.Errorf("profiles with no key: %v", p.keyless)
	}
}

var clientKey = trusttest.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))

func csrOf(template x509.CertificateRequest) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: trusttest.Must(x509.CreateCertificateRequest(rand.Reader, &template, clientKey))}))
}

func asking(commonName string, hosts ...string) signRequest {
	return signRequest{CSR: csrOf(x509.CertificateRequest{Subject: pkix.Name{CommonName: commonName}}), Hosts: hosts}
}

func (r signRequest) under(profile string) signRequest {
	r.Profile = profile
	return r
}

func signed(key string, request signRequest) []byte {
	return seal(key, trusttest.Must(json.Marshal(request)))
}

func seal(key string, request []byte) []byte {
	mac := hmac.New(sha256.New, trusttest.Must(hex.DecodeString(key)))
	mac.Write(request)
	return trusttest.Must(json.Marshal(map[string][]byte{"token": mac.Sum(nil), "request": request}))
}

// newFront has the etcd member db.example.org at 192.0.2.1, and web.example.org at 192.0.2.2.
func newFront(t *testing.T, log io.Writer) *Front {
	const signer, db, web trusttest.Actor = "signer", "db", "web"
	view := trust.ViewOf(trusttest.Fleet, []*trust.Statement{
		trusttest.Root.Appoints(signer), signer.Admits(signer, 1, "ca.example.net"),
		signer.Says(db, 1, &trust.Admission{Name: "db.example.org", Labels: map[string]string{"etcd": "member"}}).Statement(),
		signer.Admits(web, 1, "web.example.org", "www.example.com"),
		signer.Grants(db, 1, "192.0.2.1", trust.GrantNamed), signer.Grants(web, 1, "192.0.2.2", trust.GrantNamed),
		signer.Says(web, 1, &trust.CertGrant{Name: "p", Bundle: "etcd", CommonName: "patroni", Usage: trust.UsageServer, Names: []hostname.Name{"vip.example.edu"}}).Statement(),
		signer.Says(web, 1, &trust.CertGrant{Name: "w", Bundle: "etcd", CommonName: "withdrawn", Usage: trust.UsageClient, Withdrawn: true}).Statement(),
		signer.Says(web, 1, &trust.CertGrant{Name: "l", Bundle: "etcd", CommonName: "lingers", Usage: trust.UsageClient, Withdrawn: true}).Statement(),
		signer.Says(web, 1, &trust.Issued{Bundle: "etcd", Leaves: []trust.Leaf{{Serial: []byte{1}, NotAfter: 1 << 33, Grant: "l"}}}).Statement(),
		signer.Says(db, 1, &trust.CertGrant{Name: "s", Bundle: "etcd", CommonName: "s1", Usage: trust.UsageServer, Names: []hostname.Name{"a.svc.test", "vip.both.test"}}).Statement(),
		signer.Says(web, 1, &trust.CertGrant{Name: "s", Bundle: "etcd", CommonName: "s2", Usage: trust.UsageServer, Names: []hostname.Name{"b.svc.test", "vip.both.test"}}).Statement(),
		signer.Says(trusttest.Nobody, 1, &trust.Issuer{
			Bundle: "etcd", Signer: signer.Key(), Certificate: signer.Certificate(true), Lifetime: 1 << 50, AltNames: []hostname.Name{"lb.example.info"},
		}).Statement(),
	})
	f := &Front{
		self: signer.Key(), view: func() *trust.View { return view }, log: slog.New(slog.NewTextHandler(log, nil)), logLimit: rate.NewLimiter(rate.Inf, 0),
		issue: func(context.Context, issuer.Outside) (*x509.Certificate, error) { return new(x509.Certificate), nil },
	}
	f.state.Store(&state{policy: trusttest.Must(read(t, goodFile))})
	return f
}

// codeOf returns 0 for a success.
func codeOf(t *testing.T, response *http.Response) code {
	t.Helper()
	var got struct {
		Success bool
		Errors  []refusal
	}
	if err := json.NewDecoder(response.Body).Decode(&got); err != nil || got.Success != (response.StatusCode == http.StatusOK) || got.Success != (len(got.Errors) == 0) {
		t.Fatalf("%s: %+v, %v", response.Status, got, err)
	}
	return append(got.Errors, refusal{})[0].Code
}

func post(t *testing.T, f *Front, caller, route string, body []byte) code {
	t.Helper()
	request, recorder := httptest.NewRequest(http.MethodPost, routePrefix+route, bytes.NewReader(body)), httptest.NewRecorder()
	request.RemoteAddr = net.JoinHostPort(caller, "1")
	f.serveHTTP(recorder, request)
	return codeOf(t, recorder.Result())
}

func TestOnlyANodeGetsItsNames(t *testing.T) {
	const db, web, stranger = "192.0.2.1", "192.0.2.2", "192.0.2.9"
	f := newFront(t, io.Discard)
	overlaid := asking("a")
	overlaid.Subject = &subject{CN: "etcd-admin-db"}
	for i, c := range []struct {
		request signRequest
		// owner is the one caller that may have it, or "all".
		owner string
	}{
		{asking("a", "other.example.org", "localhost", "127.0.0.1", "*.db.example.org"), "all"},
		{asking("a", "DB.example.org."), db},
		{asking("a", "::ffff:192.0.2.1"), db},
		{asking("a", "www.example.com"), web},
		{asking("a", "*.example.com"), web},
		{asking("a", "*.example.org"), ""},
		{asking("a", db, web), ""},
		{asking("a", "lb.example.info"), db},
		{asking("web.example.org"), web},
		{asking("etcd-member-db"), db},
		{asking("etcd-node-web.example.org"), web},
		{overlaid, db},
		{asking("patroni"), web},
		{asking("patroni@db.example.org"), db},
		{asking("ann@example.org"), "all"},
		{asking("etcd-member-future"), "all"},
		{asking("a", "*.example.edu"), web},
		{asking("a", "*.svc.test"), ""},
		{asking("a", "a.svc.test", "*.both.test"), db},
		{asking("d*.example.org"), db},
		{asking("*b.example.org"), ""},
		{asking("v*.example.edu"), web},
		{asking("withdrawn"), "all"},
		{asking("lingers"), web},
		{signRequest{CSR: csrOf(x509.CertificateRequest{DNSNames: []string{"db.example.org"}})}, db},
		{asking("root"), ""},
		{asking("root\x00"), ""},
	} {
		for _, caller := range []string{db, web, stranger} {
			want := codePolicy
			if c.owner == caller || c.owner == "all" {
				want = 0
			}
			if got := post(t, f, caller, "authsign", signed(secret, c.request)); got != want {
				t.Errorf("case %d from %s: got %d, want %d", i, caller, got, want)
			}
		}
	}
	f.state.Load().AllowRoot = true
	if got := post(t, f, stranger, "authsign", signed(secret, asking("root"))); got != 0 {
		t.Errorf("root with allow_root: %d", got)
	}
}

func TestBadRequests(t *testing.T) {
	var log strings.Builder
	f := newFront(t, &log)
	f.issue = func(context.Context, issuer.Outside) (*x509.Certificate, error) {
		t.Error("a certificate was issued")
		return new(x509.Certificate), nil
	}
	ca := csrOf(x509.CertificateRequest{ExtraExtensions: []pkix.Extension{{Id: oidBasicConstraints, Value: []byte{0x30, 3, 1, 1, 0xff}}}})
	for name, c := range map[string]struct {
		route string
		body  []byte
		want  code
	}{
		"wrong key":       {"", signed("00ff", asking("a")), codeBadRequest},
		"no key":          {"", signed("", asking("a").under("open")), codeBadRequest},
		"sign":            {"sign", trusttest.Must(json.Marshal(asking("a").under("open"))), codeBadRequest},
		"newcert":         {"newcert", nil, codeNotFound},
		"wrong method":    {"health", nil, codeMethod},
		"not JSON":        {"", []byte("{"), codeBadRequest},
		"deep":            {"info", bytes.Repeat([]byte("["), 60_000), codeBadRequest},
		"oversized":       {"", make([]byte, 1<<20), codeTooLarge},
		"unknown profile": {"", signed(secret, asking("a").under("x")), codeUnknownProfile},
		"whitelist":       {"", signed(secret, asking("ok", "no").under("narrow")), codeWhitelist},
		"junk name":       {"", signed(secret, asking("a", "a b")), codePolicy},
		"no CSR":          {"", signed(secret, signRequest{CSR: "x"}), codeCSRDecode},
		"CA":              {"", signed(secret, signRequest{CSR: ca}), codePolicy},
	} {
		if got := post(t, f, "192.0.2.9", cmp.Or(c.route, "authsign"), c.body); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
	if !strings.Contains(log.String(), "invalid token") || strings.Contains(log.String(), secret) {
		t.Errorf("the log must have refusals, and no key:\n%s", &log)
	}
}

func TestFloodIsRefusedAndOthersAreServed(t *testing.T) {
	f := newFront(t, io.Discard)
	entered, release := make(chan struct{}, maxRequestsEach), make(chan struct{})
	f.issue = func(_ context.Context, order issuer.Outside) (*x509.Certificate, error) {
		if order.Caller == netip.MustParseAddr("127.0.0.1") {
			entered <- struct{}{}
			<-release
		}
		return new(x509.Certificate), nil
	}
	listener := trusttest.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer f.serve(listener, false)()
	body := signed(secret, asking("a"))
	call := func() (await func() code) {
		conn := trusttest.Must(net.Dial("tcp", listener.Addr().String()))
		fmt.Fprintf(conn, "POST %sauthsign HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", routePrefix, len(body), body)
		return func() code {
			defer conn.Close()
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			return codeOf(t, response)
		}
	}
	var held []func() code
	for range maxRequestsEach {
		held = append(held, call())
		<-entered
	}
	for range 2 * maxConnections {
		if got := call()(); got != codeBusy {
			t.Fatalf("beyond the limit: %d", got)
		}
	}
	if got := post(t, f, "192.0.2.9", "authsign", body); got != 0 {
		t.Errorf("another caller: %d", got)
	}
	close(release)
	for _, await := range append(held, func() code { return call()() }) {
		if got := await(); got != 0 {
			t.Errorf("within the limit: %d", got)
		}
	}
}

func TestConnectionsAndHeadersAreBounded(t *testing.T) {
	listener := trusttest.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer newFront(t, io.Discard).serve(listener, false)()
	dial := func() net.Conn {
		conn := trusttest.Must(net.Dial("tcp", listener.Addr().String()))
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	ask := func(conn net.Conn, padding int) string {
		fmt.Fprintf(conn, "GET %shealth HTTP/1.1\r\nHost: a\r\nPadding: %s\r\n\r\n", routePrefix, strings.Repeat("x", padding))
		line, _ := bufio.NewReader(conn).ReadString('\n')
		return strings.TrimSpace(line)
	}
	first := dial()
	for range maxConnectionsEach - 1 {
		dial()
	}
	if got := ask(dial(), 0); got != "" {
		t.Errorf("one connection too many got %q", got)
	}
	if got := ask(first, 2*maxHeaderBytes); !strings.Contains(got, " 431 ") {
		t.Errorf("oversized headers got %q", got)
	}
}

func FuzzRequest(f *testing.F) {
	p := trusttest.Must(read(f, goodFile))
	request := asking("ok", "ok", "192.0.2.1").under("narrow")
	block, _ := pem.Decode([]byte(request.CSR))
	f.Add(trusttest.Must(json.Marshal(request)), block.Bytes)
	f.Add([]byte(`{"hostname": "a,,b", "subject": {"CN": "c", "names": [{"O": "d"}]}}`), block.Bytes)
	f.Add(signed("00", request), []byte{})
	f.Fuzz(func(t *testing.T, text, der []byte) {
		if _, refused := p.parse(seal("00", text)); refused == nil {
			t.Fatal("a wrong key was accepted")
		}
		p.parse(text)
		p.parse(seal(secret, text))
		var request signRequest
		_ = json.Unmarshal(text, &request) // What it leaves is as good an input.
		request.CSR = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
		order, refused := p.parse(signed(secret, request))
		for _, name := range order.DNSNames {
			if refused == nil && (request.Profile == "narrow" && name != "ok" || strings.ContainsAny(name, "\x00\n @:/")) {
				t.Fatalf("%q was accepted", name)
			}
		}
	})
}
