package test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/trustctl/trustctl/test/rig"
)

// launchNotifying starts a waiting agent as systemd would. hear reads its
// notifications up to one that holds text.
func launchNotifying(t *testing.T, n *rig.Node) (hear func(text string)) {
	t.Helper()
	path := filepath.Join(rig.Dir(t), "notify")
	socket, err := net.ListenPacket("unixgram", path)
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	messages := make(chan string, 1<<12)
	go func() {
		for buffer := make([]byte, 4096); ; {
			size, _, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			messages <- string(buffer[:size])
		}
	}()
	cmd := n.Command("agent", "--wait")
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+path, "WATCHDOG_USEC=600000")
	n.Agent = rig.Start(t, "the agent", cmd)
	return func(text string) {
		t.Helper()
		for deadline := time.After(rig.Patience); ; {
			select {
			case message := <-messages:
				if strings.Contains(message, text) {
					return
				}
			case <-deadline:
				t.Fatalf("systemd was never told %q", text)
			}
		}
	}
}

func TestServiceFromInstallToStop(t *testing.T) {
	t.Parallel()
	n := rig.NewFleet(t).Node("signer")
	hear := launchNotifying(t, n)
	hear("READY=1\nSTATUS=in no fleet")
	hear("WATCHDOG=1")
	n.Run("status").Fails(1, "in no fleet", "trustctl init", "trustctl join")
	n.Run("agent", "--wait").Fails(1, "another agent")

	environment := n.Path("environment")
	n.Set("known_hosts.on_change", []string{"sh", "-c", `env >"$0.new" && mv "$0.new" "$0"`, environment})
	n.Reload()
	hear("RELOADING=1\nMONOTONIC_USEC=")
	hear("READY=1")

	n.Init()
	n.Token("web-1." + rig.Domain)
	hear("READY=1\nSTATUS=")
	hear("WATCHDOG=1\nSTATUS=1 of 1 members alive")
	rig.WaitForText(t, environment, "PATH=")
	if text := rig.ReadFile(t, environment); strings.Contains(text, "NOTIFY_SOCKET") || strings.Contains(text, "WATCHDOG") {
		t.Errorf("on_change inherited systemd's variables:\n%s", text)
	}

	n.Set("known_hosts.path", n.Path("unused"))
	n.Set("metrics.listen", "nonsense")
	n.Reload()
	hear("RELOADING=1")
	hear("READY=1")
	n.Agent.WaitForLog("keeping the old settings")
	n.WaitForProblem("reload", `"nonsense" is not an IP address and a port`)
	hear(`WATCHDOG=1` + "\nSTATUS=1 of 1 members alive; needs attention")
	n.WaitToList(n.Name, n.ReplaceHostKey())

	n.Set("metrics.listen", "")
	n.Reload()
	n.WaitForNoProblem("reload")
	n.Stop()
	hear("STOPPING=1")
}

func TestWaitingAgentOutlastsBadTokens(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer := f.Node("signer")
	f.Start()
	web := f.Node("web-1")
	file := web.Path("token")
	web.Launch("--wait", "--token-file", file)
	web.Agent.WaitForLog("waiting for a fleet")

	other := "other." + rig.Domain
	for _, bad := range []struct{ text, cause string }{{"not a token", file}, {signer.Token(other), web.Name}} {
		rig.WriteFile(t, file, bad.text)
		web.Agent.WaitForLog(bad.cause)
		web.Run("status").Fails(1, "in no fleet", "; token: ", bad.cause)
	}
	rig.WriteFile(t, file, signer.Token(web.Name))
	f.Converge()
}

func TestWaitingAgentTakesUpARestore(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	lost := f.Node("signer")
	f.Start()
	file := lost.Path("backup.age")
	identity, recipient := ageKey(t)
	lost.Run("backup", "--output", file, "--recipient", recipient).OK()
	lost.Stop()

	// The new data_dir comes by a reload, as when the settings follow the install.
	restored := f.Node("signer")
	restored.Set("data_dir", restored.Path("earlier"))
	restored.Launch("--wait")
	restored.Agent.WaitForLog("waiting for a fleet")
	restored.Set("data_dir", restored.DataDir)
	restored.Reload()
	restored.Agent.Await(func() error {
		if result := restored.Run("status"); !strings.Contains(result.Stderr, "waiting") {
			return result.Err()
		}
		return nil
	})
	restored.Run("restore", file, "--identity", identity).OK()
	restored.Token("web-1." + rig.Domain)
}

func TestAgentRunsWithoutRoot(t *testing.T) {
	t.Parallel()
	n := rig.NewFleet(t).Node("signer")
	_, uid, gid := rig.Unprivileged(t)
	binary := n.Path("trustctl")
	rig.Run(t, rig.Command(t, "install", "-m", "755", rig.Binary(t), binary)).OK()
	n.Binary = binary
	founding, agent := n.Command("init"), n.Command("agent", "--wait")
	if os.Geteuid() == 0 {
		must(t, filepath.WalkDir(n.Path(""), func(path string, _ os.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return os.Lchown(path, int(uid), int(gid))
		}))
		user := &syscall.Credential{Uid: uid, Gid: gid}
		founding.SysProcAttr.Credential, agent.SysProcAttr.Credential = user, user
	}
	n.Agent = rig.Start(t, "the agent", agent)
	n.Agent.WaitForLog("waiting for a fleet")
	rig.Run(t, founding).OK()
	n.WaitToTrust(n)
	info, err := os.Stat(n.KnownHostsPath)
	must(t, err)
	if owner := info.Sys().(*syscall.Stat_t).Uid; owner != uid || owner == 0 {
		t.Errorf("known_hosts belongs to user %d, want %d", owner, uid)
	}
}
