package rig

import (
	"crypto/rand"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"testing"
)

// CFSSLProfile is the profile that a [CFSSL] has for etcd.
const CFSSLProfile = "etcd"

// CFSSL is a real cfssl server, which signs only for those who have its auth key.
type CFSSL struct {
	*Process
	URL         string
	CA          Certificate
	AuthKeyPath string
}

// StartCFSSL runs cfssl with a new CA, on an address of its own.
func StartCFSSL(t testing.TB) *CFSSL {
	t.Helper()
	dir, addr := Dir(t), Address(t)
	c := &CFSSL{URL: "http://" + hostPort(addr, cfsslPort), CA: NewCA(t, "cfssl"), AuthKeyPath: filepath.Join(dir, "auth.key")}
	key := fmt.Sprintf("%x", rand.Text()[:16])
	WriteFile(t, c.AuthKeyPath, key+"\n")
	config := filepath.Join(dir, "config.json")
	// The default profile is of no use to etcd, so a request must name the other.
	WriteFile(t, config, fmt.Sprintf(`{
		"auth_keys": {"fleet": {"type": "standard", "key": %q}},
		"signing": {
			"default": {"auth_key": "fleet", "expiry": "24h", "usages": ["signing", "email protection"]},
			"profiles": {%q: {"auth_key": "fleet", "expiry": "24h",
				"usages": ["signing", "key encipherment", "server auth", "client auth"]}}
		}
	}`, key, CFSSLProfile))
	c.Process = Start(t, "cfssl", Command(t, "cfssl", "serve", "-address", addr.String(), "-port", strconv.Itoa(cfsslPort),
		"-ca", c.CA.CertPath, "-ca-key", c.CA.KeyPath, "-config", config, "-disable", "newcert"))
	c.Await(func() error {
		conn, err := net.Dial("tcp", hostPort(addr, cfsslPort))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return c
}

// InitFlags returns the flags that make `ca init` use this server.
func (c *CFSSL) InitFlags() []string {
	return []string{"--cfssl", c.URL, "--cfssl-ca", c.CA.CertPath, "--cfssl-auth-key", c.AuthKeyPath, "--cfssl-profile", CFSSLProfile}
}
