package bench

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"fmt"
	"math/big"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/trustctl/trustctl/test/rig"
)

// startAgents returns a running fleet whose nodes have the three keys of a
// stock sshd, once every file has every key by name and by address.
func startAgents(b *testing.B, size int) *rig.Fleet {
	f := rig.NewFleet(b)
	for i, rsaKey := range rsaKeys(b, size) {
		n := f.Node(fmt.Sprintf("node-%d", i))
		ecdsaKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		noError(b, err)
		writeHostKey(b, n.HostKeyPath("ecdsa"), ecdsaKey)
		writeHostKey(b, n.HostKeyPath("rsa"), rsaKey)
	}
	signer, others := f.Nodes[0], f.Nodes[1:]
	signer.Init()
	signer.Start()
	// With all enrolled before any starts, fewer agents hear of each join.
	for _, n := range others {
		n.Join(signer.Token(n.Name)).OK()
	}
	for _, n := range others {
		n.Start()
	}
	awaitFiles(f)
	return f
}

// awaitFiles waits until the first node's file is right and all others equal
// it. That reads each file once, where Converge reads it for every peer.
func awaitFiles(f *rig.Fleet) {
	first := f.Nodes[0]
	for _, peer := range f.Nodes {
		keys := peer.HostKeys()
		first.WaitToList(peer.Name, keys...)
		first.WaitToList(peer.Addr.String(), keys...)
	}
	want := first.KnownHosts()
	for _, n := range f.Nodes {
		n.Agent.Await(func() error {
			got, err := os.ReadFile(n.KnownHostsPath)
			if err == nil && string(got) != want {
				return fmt.Errorf("the files of %s and %s differ", n.Name, first.Name)
			}
			return err
		})
	}
}

// rsaKeys returns distinct 3072-bit keys. They share primes, so that 15 searches
// give 105 keys, and are worthless as secrets.
func rsaKeys(b *testing.B, count int) (keys []*rsa.PrivateKey) {
	const exponent = 65537
	one, e := big.NewInt(1), big.NewInt(exponent)
	var primes []*big.Int
	for len(keys) < count {
		p, err := rand.Prime(rand.Reader, 1536)
		noError(b, err)
		for _, q := range primes {
			totient := new(big.Int).Mul(new(big.Int).Sub(p, one), new(big.Int).Sub(q, one))
			if d := new(big.Int).ModInverse(e, totient); d != nil {
				key := &rsa.PrivateKey{PublicKey: rsa.PublicKey{N: new(big.Int).Mul(p, q), E: exponent}, D: d, Primes: []*big.Int{p, q}}
				key.Precompute()
				keys = append(keys, key)
			}
		}
		primes = append(primes, p)
	}
	return keys[:count]
}

func writeHostKey(b *testing.B, path string, key crypto.Signer) {
	block, err := ssh.MarshalPrivateKey(key, "")
	noError(b, err)
	noError(b, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	rig.WriteFile(b, path+".pub", keyLine(b, key.Public())+"\n")
}

func keyLine(b *testing.B, key crypto.PublicKey) string {
	public, err := ssh.NewPublicKey(key)
	noError(b, err)
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public)))
}

func agentsCPU(f *rig.Fleet) (total time.Duration) {
	for _, n := range f.Nodes {
		total += n.Agent.CPUTime()
	}
	return total
}

func noError(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
