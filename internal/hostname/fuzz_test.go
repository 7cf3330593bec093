package hostname_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/internal/hostname"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"Web-1.Example.org.", "*", "a,b", "127.1", "0x7f000001", "localhost", "a..b", "\u212a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		name, err := hostname.Parse(text)
		if err != nil {
			return
		}
		if _, err := netip.ParseAddr(string(name)); err == nil || !name.Valid() || strings.ContainsAny(string(name), "*?!,[]|@# \t\r\n") {
			t.Fatalf("%q is not safe in known_hosts", name)
		}
	})
}
