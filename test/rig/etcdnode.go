package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// UseEtcd gives the node an etcd section, with its own folder and address.
func (n *Node) UseEtcd(layout string) {
	n.t.Helper()
	n.Set("etcd.layout", layout)
	n.Set("etcd.dir", n.EtcdPath(""))
	n.Set("etcd.client_url", "https://"+n.HostPort(EtcdClientPort))
	n.Set("etcd.peer_url", "https://"+n.HostPort(EtcdPeerPort))
	// The default would reach the service manager of the machine that runs the tests.
	n.Set("etcd.restart", []string{"false"})
}

// EtcdPath returns the path of a file in the folder that [Node.UseEtcd] sets.
// HOST in name stands for the node's name.
func (n *Node) EtcdPath(name string) string {
	return filepath.Join(n.Path("etcd-tls"), strings.ReplaceAll(name, "HOST", n.Name))
}

// LabelEtcd gives nodes the role "member" or "client". It waits until they and
// the signer know their addresses, so that a first certificate is complete.
func (f *Fleet) LabelEtcd(role string, nodes ...*Node) {
	f.t.Helper()
	for _, n := range nodes {
		f.Nodes[0].WaitToList(n.Addr.String(), n.HostKeys()...)
		n.WaitToList(n.Addr.String(), n.HostKeys()...)
		f.Nodes[0].Run("node", "set", n.Name, "--label", "etcd="+role).OK()
	}
}

// EtcdVariables waits until the node's rendered drop-in names these members and
// only files that exist, and returns its variables as NAME=VALUE.
func (n *Node) EtcdVariables(members ...*Node) (variables []string) {
	n.t.Helper()
	n.Agent.Await(func() error {
		result := n.Run("render", "etcd-dropin")
		if err := result.Err(); err != nil {
			return err
		}
		variables = nil
		for line := range strings.Lines(result.Stdout) {
			if quoted, ok := strings.CutPrefix(strings.TrimSpace(line), "Environment="); ok {
				variable, err := strconv.Unquote(quoted)
				check(n.t, err)
				variables = append(variables, strings.ReplaceAll(variable, "%%", "%"))
			}
		}
		for _, member := range members {
			url := "=https://" + member.HostPort(EtcdPeerPort)
			if !slices.ContainsFunc(variables, func(v string) bool {
				return strings.HasPrefix(v, "ETCD_INITIAL_CLUSTER=") && strings.Contains(v, url)
			}) {
				return fmt.Errorf("the drop-in of %s lacks %s:\n%s", n.Name, member.Name, result.Stdout)
			}
		}
		for _, variable := range variables {
			if _, path, ok := strings.Cut(variable, "_FILE="); ok {
				if _, err := os.Stat(path); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return variables
}

// Etcdctl runs etcdctl from a shell that has read the node's rendered exports,
// and nothing else. If rendering fails, it returns that result.
func (n *Node) Etcdctl(version EtcdVersion, args ...string) Result {
	n.t.Helper()
	exports := n.Run("render", "etcdctl-env")
	if exports.Status != 0 {
		return exports
	}
	script := exports.Stdout + "\nexec \"$0\" \"$@\""
	return Run(n.t, Command(n.t, "sh", append([]string{"-c", script, version.program("etcdctl")}, args...)...))
}

// Problems returns the messages, each with its hint, that `status` gives about
// one part of the agent's work.
func (n *Node) Problems(about string) string {
	n.t.Helper()
	var status struct {
		Problems []struct{ About, Message, Hint string }
	}
	n.JSON(&status, "status")
	var text strings.Builder
	for _, problem := range status.Problems {
		if problem.About == about {
			fmt.Fprintf(&text, "%s\nhint: %s\n", problem.Message, problem.Hint)
		}
	}
	return text.String()
}

// WaitForProblem waits until [Node.Problems] has this text.
func (n *Node) WaitForProblem(about, text string) {
	n.t.Helper()
	n.Agent.Await(func() error {
		if got := n.Problems(about); !strings.Contains(got, text) || got == "" {
			return fmt.Errorf("%s reports %q about %s, want %q", n.Name, got, about, text)
		}
		return nil
	})
}

// WaitForNoProblem waits until [Node.Problems] is empty.
func (n *Node) WaitForNoProblem(about string) {
	n.t.Helper()
	n.Agent.Await(func() error {
		if got := n.Problems(about); got != "" {
			return fmt.Errorf("%s reports: %s", n.Name, got)
		}
		return nil
	})
}
