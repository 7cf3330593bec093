package test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/test/rig"
)

func TestOpenSSLSignsWithAnInventorysSANs(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"three-members", "access-addresses", "alt-names"} {
		stem, dir := filepath.Join("testdata/etcd_sans", name), rig.Dir(t)
		want := slices.Sorted(slices.Values(strings.Fields(rig.ReadFile(t, stem+".expected"))))
		inventory := filepath.Join(dir, "inventory.json")
		rig.WriteFile(t, inventory, "\ufeff"+rig.ReadFile(t, stem+".json"))
		for _, input := range []string{stem + ".json", inventory} {
			rig.Run(t, rig.Command(t, rig.Binary(t), "render", "openssl-conf", "--inventory", input, "-o", filepath.Join(dir, "conf"))).OK()
			checkOpenSSLSections(t, dir, want)
		}
	}
}

// checkOpenSSLSections uses each section of dir/conf, and wants these sorted SANs from each.
func checkOpenSSLSections(t *testing.T, dir string, want []string) {
	t.Helper()
	openssl := func(args string) string {
		cmd := rig.Command(t, "openssl", strings.Fields(args)...)
		cmd.Dir = dir
		return rig.Run(t, cmd).OK()
	}
	const newKey = " -config conf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
	const sign = "x509 -req -in csr -CA v3_ca -CAkey ca.key -extfile conf"
	openssl("req -x509 -extensions v3_ca -subj /CN=ca -keyout ca.key -out v3_ca" + newKey)
	openssl("req -new -subj /CN=member -keyout key -out csr" + newKey)
	openssl(sign + " -extensions ssl_client -out ssl_client")
	openssl(sign + " -extensions v3_req -out v3_req")
	openssl("x509 -req -in csr -key key -copy_extensions copy -out req")
	openssl("verify -CAfile v3_ca -purpose sslclient ssl_client")
	openssl("verify -CAfile v3_ca -purpose sslserver ssl_client")

	const usages = "Digital Signature, Non Repudiation, Key Encipherment"
	for section, texts := range map[string][]string{
		"req": {"CA:FALSE", usages}, "v3_req": {"CA:FALSE", usages}, "v3_ca": {"CA:TRUE"},
		"ssl_client": {"CA:FALSE", "Server Authentication", "Client Authentication", "Subject Key Identifier", "Authority Key Identifier"},
	} {
		description := openssl("x509 -noout -text -in " + section)
		for _, text := range texts {
			if !strings.Contains(description, text) {
				t.Errorf("%s lacks %s:\n%s", section, text, description)
			}
		}
		certificates, err := pki.ReadCertificates(filepath.Join(dir, section))
		must(t, err)
		var got []string
		for _, name := range certificates[0].DNSNames {
			got = append(got, "DNS:"+name)
		}
		for _, address := range certificates[0].IPAddresses {
			got = append(got, "IP:"+address.String())
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%s has SANs %v, want %v", section, got, want)
		}
	}
}
