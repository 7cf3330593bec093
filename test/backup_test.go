package test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/trustctl/trustctl/test/rig"
)

// ageKey returns a private key's file, and the public key.
func ageKey(t *testing.T) (identityFile, recipient string) {
	t.Helper()
	key, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	identityFile = rig.Dir(t) + "/backup.key"
	rig.WriteFile(t, identityFile, "# a comment\r\n"+key.String()+"\r\n")
	return identityFile, key.Recipient().String()
}

func TestARestoredSignerAdmitsAndIssuesAgain(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	lost, web := f.Node("admin"), f.Node("web-1")
	f.Start()
	lost.Run("ca", "init", "etcd").OK()
	oldToken := lost.Token("*")
	folder := rig.Dir(t)
	file, passphrase := folder+"/signer.age", folder+"/passphrase"
	rig.WriteFile(t, passphrase, "correct horse\n")
	web.Run("backup", "--passphrase-file", passphrase).Fails(1, "not a signer")
	lost.Run("backup", "--output", file).Fails(2, "no terminal", "--passphrase-file")
	lost.Run("backup", "--output", file, "--passphrase-file", passphrase).OK()
	if got, err := accessOf(file); err != nil || got.mode != 0o600 {
		t.Errorf("the backup has mode %v, %v", got.mode, err)
	}
	// The backup knows nothing of this node.
	later := f.Node("web-2")
	f.Admit(later)
	f.Converge()
	lost.Kill()
	web.Stop()
	later.Stop()

	restored := f.Node("admin")
	rig.WriteFile(t, folder+"/wrong", "wrong horse\n")
	restored.Run("restore", file, "--passphrase-file", folder+"/wrong").Fails(1, "passphrase or identity is wrong")
	if _, err := os.Stat(restored.DataDir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("a wrong passphrase touched data_dir: %v", err)
	}
	rig.WriteFile(t, passphrase, "\ufeffcorrect horse\r\n")
	restored.Run("restore", file, "--passphrase-file", passphrase).OK()
	restored.Start()
	restored.Run("token", "create", "--name", later.Name).Fails(1, "first sync")

	web.Start()
	later.Start()
	f.Converge()
	web.WaitToList(restored.Addr.String(), restored.HostKeys()...)
	if tokens := restored.Run("token", "list", "--json").OK(); strings.TrimSpace(tokens) != "[]" {
		t.Errorf("tokens came back: %s", tokens)
	}
	member := f.Node("etcd-1")
	member.UseEtcd("kubespray")
	member.Join(oldToken).Fails(1)
	member.Join(restored.Token(member.Name, "--label", "etcd=member")).OK()
	member.Start()
	f.Converge()
	rig.WaitForText(t, member.EtcdPath("member-HOST.pem"), "CERTIFICATE")
	rig.WriteFile(t, folder+"/ca.pem", lost.Run("render", "ca-bundle", "etcd").OK())
	rig.Run(t, rig.Command(t, "openssl", "verify", "-CAfile", folder+"/ca.pem", member.EtcdPath("member-HOST.pem"))).OK()
	restored.Run("signer", "add", web.Name).OK()
}

func TestRestoreMendsALoneFounderAndNothingElse(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	founder := f.Node("admin")
	f.Start()
	founder.Run("node", "set", founder.Name, "--label", "role=admin").OK()
	identity, recipient := ageKey(t)
	founder.Stop()
	founder.Run("backup", "--recipient", "age1nonsense").Fails(2, "not an age public key")
	sealed, file := founder.Run("backup", "--recipient", recipient).OK(), founder.Path("signer.age")

	stranger := f.Node("stranger")
	for _, damaged := range []string{"", "text\n", sealed[:len(sealed)-1], sealed + "x", sealed[:len(sealed)-40] + strings.Repeat("x", 40)} {
		rig.WriteFile(t, file, damaged)
		stranger.Run("restore", file, "--identity", identity).Fails(1, file, "damaged")
	}
	if _, err := os.Stat(stranger.DataDir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("a damaged backup touched data_dir: %v", err)
	}
	rig.WriteFile(t, file, sealed)
	stranger.Init()
	key := rig.ReadFile(t, stranger.DataDir+"/private/node.key")
	stranger.Run("restore", file, "--identity", identity).Fails(1, "never overwrites")
	if rig.ReadFile(t, stranger.DataDir+"/private/node.key") != key {
		t.Error("restore replaced another node's key")
	}

	rig.WriteFile(t, founder.DataDir+"/private/store.db", strings.Repeat("rubbish", 5000))
	founder.Start()
	founder.Run("token", "create", "--name", "x").Fails(1, "first sync")
	founder.Run("restore", file, "--identity", identity).Fails(1, "stop the agent")
	founder.Stop()
	founder.Run("restore", file, "--identity", identity).OK()
	founder.Start()
	waitForRole(founder, founder, "admin")
	f.Admit(f.Node("web-1"))
	f.Converge()

	// An older backup does not roll a sound store back.
	founder.Stop()
	mustSay(t, founder.Run("restore", file, "--identity", identity).Stderr, "is sound, and is kept")
	if members := founder.Members(); len(members) != 2 {
		t.Errorf("after a needless restore the founder knows %v", members)
	}
}
