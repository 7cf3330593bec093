package preflight

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/control"
	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/etcd/certs"
	"github.com/trustctl/trustctl/internal/etcd/etcdnode"
	"github.com/trustctl/trustctl/internal/etcd/restart"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/install"
	"github.com/trustctl/trustctl/internal/machine"
	"github.com/trustctl/trustctl/internal/node"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/pki/tlsfiles"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/rpc/api"
	"github.com/trustctl/trustctl/internal/trust"
)

const (
	// A command gets 5 s more, and the answer must still be in before askTimeout.
	answerTimeout = 18 * time.Second
	// Each running API server keeps a key here, which is named for its address.
	leasePrefix = "/registry/masterleases/"
)

// A Checker is the feature that tells a signer whether this node could do its part.
type Checker struct {
	Node     *node.Node
	settings atomic.Pointer[config.Config]
}

func (c *Checker) Register(_ control.Mux, peers rpc.Mux[api.Caller]) {
	rpc.Handle(peers, checkCall, c.answer)
}

// Loops has none to give, and only notes the settings.
func (c *Checker) Loops(settings *config.Config) []node.Loop {
	c.settings.Store(settings)
	return nil
}

func (c *Checker) answer(ctx context.Context, caller api.Caller, asked request) (a answer, err error) {
	view, settings := c.Node.Replica.Now().View, c.settings.Load()
	if !slices.Contains(view.Signers, caller.Key) {
		return a, fmt.Errorf("it does not know the caller as a signer; %w", rpc.ErrTemporary)
	}
	if settings == nil {
		return a, fmt.Errorf("it is starting; %w", rpc.ErrTemporary)
	}
	old, err := x509.ParseCertificate(asked.CA)
	if err != nil {
		return a, err
	}
	var s etcdnode.Config
	if settings.Etcd != nil && settings.Etcd.Bundle == string(asked.Bundle) {
		s = etcdnode.Of(settings.Etcd, view, c.Node.Self())
	}
	running := findPrograms("/proc", s)
	var granted []trust.GrantName
	var managed []string
	for _, g := range trust.InForce[*trust.CertGrant](view, c.Node.Self()) {
		if files, ok := settings.TLS[string(g.Name)]; ok && !g.Withdrawn && g.Bundle == asked.Bundle {
			granted, managed = append(granted, g.Name), append(managed, files.Cert)
		}
	}
	a.add(checkUnmanaged)(findUnmanaged(s, managed, settings.Certificates, running.certificates(), old))
	if asked.OnlyUnmanaged {
		return a, nil
	}
	file, kept := settings.Bundles[string(asked.Bundle)]
	if kept && len(file.OnChange) > 0 {
		a.plan("the bundle's on_change", "bundles."+string(asked.Bundle)+".on_change", file.OnChange)
	}
	for _, name := range granted {
		c.planGrant(&a, name, settings.TLS[string(name)])
	}
	if s.Role != etcd.NoRole {
		a.Stops = append(a.Stops, checkFiles.Findings(c.checkInstalled(s, old))...)
		a.planRestarts(s)
		a.add(checkLeftBehind)(running.leftBehind(s))
		a.Stops = append(a.Stops, checkLeftBehind.Findings(running.checkHosts(asked.NewCA))...)
		if restartsAPIServer(s) {
			a.Covered = slices.Concat(s.Node.Addresses, machine.Addresses(settings.Network), running.advertised())
		}
		// Under an expired CA nothing can connect, and the rotation is the cure.
		if time.Now().Before(old.NotAfter) {
			a.tryPrograms(ctx, s, asked.Skipped)
		}
	} else if self := view.NodeByKey(c.Node.Self()); !kept && len(granted) == 0 || slices.Contains(etcd.Members(view, asked.Bundle), self) {
		a.Stops = append(a.Stops, checkFiles.Findings(hint.With(fmt.Errorf("its etcd label and its etcd section do not both name bundle %s", asked.Bundle),
			`run "trustctl doctor" there`))...)
	}
	c.Node.Log.Info("checked for a CA rotation", "bundle", asked.Bundle, "stops", len(a.Stops))
	return a, nil
}

func (c *Checker) planGrant(a *answer, name trust.GrantName, files config.TLS) {
	setting := "tls." + string(name) + ".on_change"
	a.Stops = append(a.Stops, checkFiles.Findings(tlsfiles.CheckInstalled(c.Node, name, files))...)
	if len(files.OnChange) > 0 {
		a.plan(setting, setting, files.OnChange)
		return
	}
	a.Unchecked = append(a.Unchecked, checkLeftBehind.Findings(hint.With(fmt.Errorf("%s is not set, so nothing makes a program load the new %s", setting, files.Cert),
		"set it, unless the program reads its files again by itself"))...)
}

func (a *answer) add(check Check) func(stops, gaps []error) {
	return func(stops, gaps []error) {
		a.Stops, a.Unchecked = append(a.Stops, check.Findings(stops...)...), append(a.Unchecked, check.Findings(gaps...)...)
	}
}

// checkInstalled asks the vault too, since files that were never taken over look as good.
func (c *Checker) checkInstalled(s etcdnode.Config, ca *x509.Certificate) error {
	const why = `"trustctl status" on that node says why`
	keeper, err := certs.Open(c.Node.Dir, nil, c.Node.Log)
	if err != nil {
		return err
	}
	if err := keeper.Check(s); err != nil {
		return err
	}
	for _, pair := range s.Files.Pairs {
		if !keeper.Holds(pair) {
			return hint.With(fmt.Errorf("it has not been issued %s", pair.Cert), why)
		}
		if _, err := pki.ReadLeaf(pair.Cert); err != nil {
			return hint.With(err, why)
		}
	}
	cas, err := pki.ReadCertificates(s.Files.CA)
	if err == nil && !slices.ContainsFunc(cas, ca.Equal) {
		err = fmt.Errorf("%s lacks the present CA", s.Files.CA)
	}
	return hint.With(err, why)
}

func (a *answer) planRestarts(s etcdnode.Config) {
	for _, instance := range s.AllInstances() {
		if instance.Instance == "" {
			a.plan("etcd", "etcd.restart", instance.Restart)
		} else {
			a.plan(instance.Instance, "the restart of "+instance.Instance+" in etcd.instances", instance.Restart)
		}
	}
	for _, client := range s.Clients {
		a.plan(client.Name, "the restart of "+client.Name+" in etcd.clients", client.Restart)
		if len(client.Ready) == 0 {
			a.Unchecked = append(a.Unchecked, checkReady.Findings(hint.With(fmt.Errorf("%s has no ready command, so nothing shows that it works", client.Name),
				"give it one in etcd.clients"))...)
		} else {
			a.requireProgram("the ready of "+client.Name+" in etcd.clients", client.Ready)
		}
	}
	if len(s.OnChange) > 0 {
		a.plan("on_change", "etcd.on_change", s.OnChange)
	}
}

func (a *answer) plan(name, setting string, command []string) {
	a.Restarts = append(a.Restarts, name)
	a.requireProgram(setting, command)
}

func (a *answer) requireProgram(setting string, command []string) {
	var err error
	if len(command) == 0 {
		err = hint.With(errors.New(setting+" is not set"), "set it, and send the agent SIGHUP; docs/kubernetes.md has one for a static pod")
	} else if _, err = exec.LookPath(command[0]); err != nil {
		err = hint.With(fmt.Errorf("%s cannot be run: %w", setting, err), "install the program, or correct the setting and send the agent SIGHUP")
	}
	a.Stops = append(a.Stops, checkCommand.Findings(err)...)
}

// tryPrograms asks etcd and its clients, side by side, whether they work.
func (a *answer) tryPrograms(ctx context.Context, s etcdnode.Config, skipped []trust.Key) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var trying sync.WaitGroup
	notReady := make([]error, len(s.Clients))
	for i, client := range s.Clients {
		if len(client.Ready) == 0 {
			continue
		}
		trying.Go(func() {
			if err := install.Run(ctx, client.Ready); err != nil && !errors.Is(err, exec.ErrNotFound) {
				notReady[i] = hint.With(fmt.Errorf("%s is not ready: %w", client.Name, err), "start it, or correct its ready in etcd.clients")
			}
		})
	}
	var leaseErr error
	if s.Role == etcd.Member && hasKubernetes(s) {
		trying.Go(func() { leaseErr = a.listLeases(ctx, s) })
	}
	stops, gaps := restart.Check(ctx, s, skipped...)
	trying.Wait()
	a.add(checkEtcd)(stops, gaps)
	a.Unchecked = append(a.Unchecked, checkLeftBehind.Findings(leaseErr)...)
	a.Stops = append(a.Stops, checkReady.Findings(notReady...)...)
}

func (a *answer) listLeases(ctx context.Context, s etcdnode.Config) error {
	keys, err := restart.Keys(ctx, s, leasePrefix)
	if err != nil {
		return fmt.Errorf("it cannot list the API servers under %s in etcd: %w", leasePrefix, err)
	}
	for _, key := range keys {
		if address, err := netip.ParseAddr(path.Base(key)); err == nil {
			a.Leases = append(a.Leases, address.Unmap())
		}
	}
	a.SawLeases = true
	return nil
}
