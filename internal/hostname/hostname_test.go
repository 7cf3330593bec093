package hostname_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/internal/hostname"
)

func TestParseNormalises(t *testing.T) {
	for text, want := range map[string]hostname.Name{
		"Web-1.Example.ORG.": "web-1.example.org", "Web": "web", "db_1": "db_1", "10.example.org": "10.example.org", "cafe": "cafe",
	} {
		got, err := hostname.Parse(text)
		if got != want || err != nil || !got.Valid() {
			t.Errorf("Parse(%q) = %q, %v", text, got, err)
		}
		if hostname.Name(text).Valid() != (text == string(want)) {
			t.Errorf("Valid is wrong about %q", text)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, text := range []string{
		"", ".", "*", "a?", "!a", "a,b", "a b", "a\nb", "|1|a", "@revoked", "#a", "[a]:22", "a..b", "a..", "-oProxyCommand",
		"192.0.2.1", "127.1", "2130706433", "0x7F000001", "::1", "LocalHost.", "a.localhost", "ip6-localhost",
		"\u212aelvin", strings.Repeat("a", 64), strings.Repeat("a.", 127) + "a",
	} {
		if _, err := hostname.Parse(text); !errors.Is(err, hostname.ErrInvalid) || hostname.Name(text).Valid() {
			t.Errorf("%q passes: %v", text, err)
		}
	}
}

func TestShortAndDomain(t *testing.T) {
	for name, want := range map[hostname.Name][2]string{"a.b.c": {"a", "b.c"}, "a": {"a", ""}} {
		if got := [2]string{name.Short(), name.Domain()}; got != want {
			t.Errorf("%s splits into %q", name, got)
		}
	}
}

func TestIdentifiesHost(t *testing.T) {
	for text, want := range map[string]bool{
		"192.0.2.1": true, "10.0.0.1": true, "fd00::1": true, "127.0.0.2": true,
		"127.0.0.1": false, "127.0.1.1": false, "::1": false, "::ffff:127.0.0.1": false, "0.0.0.0": false, "::": false,
		"169.254.0.7": false, "fe80::1": false, "2001:db8::1%eth0": false, "224.0.0.1": false, "255.255.255.255": false,
	} {
		if got := hostname.IdentifiesHost(netip.MustParseAddr(text)); got != want {
			t.Errorf("IdentifiesHost(%s) = %t", text, got)
		}
	}
	if hostname.IdentifiesHost(netip.Addr{}) {
		t.Error("the zero address passes")
	}
}
