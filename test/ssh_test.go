package test

import (
	"slices"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

func TestSSHAcceptsEachNodeAndNoImpostor(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, db := f.Node("signer"), f.Node("web-1"), f.Node("db-1")
	alias := map[*rig.Node]string{signer: "ca.fleet.test", web: "www.fleet.test", db: "sql.fleet.test"}
	f.DNS.Set(alias[signer], 3600, "A "+signer.Addr.String())
	f.DNS.Set(alias[web], 3600, "CNAME "+web.Name+".")
	f.DNS.Set(alias[db], 3600, "CNAME primary.fleet.test.")
	f.DNS.Set("primary.fleet.test", 3600, "CNAME "+db.Name+".")
	f.Set("known_hosts.aliases", []string{alias[signer], alias[web], alias[db]})
	for _, n := range f.Nodes {
		n.StartSSHD()
	}
	f.Start()

	for i, client := range f.Nodes {
		for _, server := range f.Nodes {
			for _, name := range []string{server.Name, server.Addr.String(), alias[server]} {
				client.WaitToList(name, server.HostKeys()...)
				client.SSH(name, server).OK()
			}
		}
		victim, impostor := f.Nodes[(i+1)%3], f.Nodes[(i+2)%3]
		for _, name := range []string{victim.Name, victim.Addr.String(), alias[victim]} {
			client.SSH(name, impostor).HostKeyRefused()
		}
	}
	signer.SSH("stranger.fleet.test", web).HostKeyRefused()
}

func TestSSHAcceptsEveryKeyType(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web := f.Node("signer"), f.Node("web-1")
	web.AddHostKey("rsa")
	f.Start()
	web.AddHostKey("ecdsa") // a file that appears while the agent runs
	web.StartSSHD()
	f.Converge()

	listed := signer.Members()[web.Name].HostKeys
	for keyType, algorithm := range map[string]string{"ed25519": "ssh-ed25519", "ecdsa": "ecdsa-sha2-nistp256", "rsa": "rsa-sha2-512"} {
		signer.SSH(web.Name, web, "HostKeyAlgorithms="+algorithm).OK()
		if want := rig.Fingerprint(t, web.HostKeyPath(keyType)); !slices.Contains(listed, want) {
			t.Errorf("nodes lists %q, without the %s key %s", listed, keyType, want)
		}
	}
}
