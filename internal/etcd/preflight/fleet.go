package preflight

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/node"
	"github.com/trustctl/trustctl/internal/rotation"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/internal/wait"
)

const (
	// askTimeout is for all nodes together. It leaves half of the socket's minute for the new CA's trial.
	askTimeout = 28 * time.Second
	maxAsking  = 512
	// A node may be moments behind the command that came before.
	catchUpTime, catchUpPoll = 3 * time.Second, 500 * time.Millisecond
)

// A Survey asks the nodes about one rotation, which need not have started.
type Survey struct {
	// Outside are the certificates from the old CA that machines with no agent still use, oldest first.
	Outside []trust.OutsideCertificate

	view     *trust.View
	issuer   *trust.Issuer
	rotation trust.Rotation
	old      *x509.Certificate
	call     func(context.Context, *trust.Node, request) (answer, error)
}

// NewSurvey returns one that n makes, for the rotation r of issuer's bundle.
func NewSurvey(n *node.Node, view *trust.View, issuer *trust.Issuer, r trust.Rotation) (Survey, error) {
	old, err := x509.ParseCertificate(r.From.Issuing)
	return Survey{view: view, issuer: issuer, rotation: r, old: old, call: func(ctx context.Context, peer *trust.Node, asked request) (answer, error) {
		return node.Call(ctx, n, peer, checkCall, asked)
	}}, err
}

type reply struct {
	answer
	node *trust.Node
	// affected is false for a node that only publishes a certificate.
	affected, skipped bool
	err               error
}

// concerned lists the affected nodes, and those that may publish a certificate from the old CA.
func (s Survey) concerned() (replies []reply) {
	affected := map[trust.Key]bool{}
	for _, n := range rotation.Affected(s.view, s.issuer.Bundle) {
		affected[n.Key] = true
	}
	for _, n := range s.view.Nodes {
		if affected[n.Key] || len(publishedBy(s.view, n, s.old)) > 0 {
			replies = append(replies, reply{node: n, affected: affected[n.Key], skipped: slices.Contains(s.rotation.Skipped, n.Key)})
		}
	}
	return replies
}

// ask fills in replies. For a node that gives none, its record stands in.
func (s Survey) ask(ctx context.Context, replies []reply, onlyUnmanaged bool) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var asking sync.WaitGroup
	slots, began := make(chan struct{}, maxAsking), time.Now()
	for i := range replies {
		r := &replies[i]
		if r.skipped {
			continue
		}
		slots <- struct{}{}
		asking.Go(func() {
			defer func() { <-slots }()
			for {
				r.answer, r.err = s.call(ctx, r.node, request{s.issuer.Bundle, s.old.Raw, onlyUnmanaged || !r.affected, s.rotation.To.Issuing, s.rotation.Skipped})
				if !r.isBehind() || time.Since(began) > catchUpTime || !wait.Sleep(ctx, catchUpPoll) {
					break
				}
			}
			if r.err != nil {
				r.answer = answer{Stops: checkUnmanaged.Findings(publishedBy(s.view, r.node, s.old)...)}
			}
		})
	}
	asking.Wait()
}

func (r reply) isBehind() bool {
	refusal, refused := errors.AsType[*rpc.Refusal](r.err)
	return refused && refusal.Temporary || slices.ContainsFunc(r.Stops, func(f Finding) bool { return f.Check == checkFiles })
}

// Hold returns why the old CA must not be retired yet, or nil.
func (s Survey) Hold(ctx context.Context) *trust.Hold {
	if s.rotation.AllowUnmanaged {
		return nil
	}
	if hold := s.outsideHold(); hold != nil {
		return hold
	}
	first := func(replies []reply) *trust.Hold {
		s.ask(ctx, replies, true)
		for _, r := range replies {
			// Silence does not show that a certificate has gone. An older agent's record does.
			if held := s.rotation.Held; held != nil && held.Node == r.node.Key && r.err != nil && !rpc.IsUnknownCall(r.err) {
				return held
			}
			if len(r.Stops) > 0 {
				return &trust.Hold{Node: r.node.Key, Reason: fmt.Sprintf("%.500s", r.Stops[0].Message)}
			}
		}
		return nil
	}
	// A hold may last for days, and meanwhile only its node is asked.
	if held := s.rotation.Held; held != nil {
		if hold := first(slices.DeleteFunc(s.concerned(), func(r reply) bool { return r.node.Key != held.Node })); hold != nil {
			return hold
		}
	}
	return first(s.concerned())
}

// Report returns the plan, and what would stop it.
func (s Survey) Report(ctx context.Context) Report {
	report := Report{Notes: rotation.Afterwards(s.view, s.issuer.Bundle), Warnings: s.outsideWarnings()}
	for step := s.rotation.Step; step < trust.StepDone; step++ {
		report.Steps = append(report.Steps, rotation.Doing(step, false))
	}
	if s.rotation.Step != trust.StepTrust {
		report.Unchecked = checkEtcd.Findings(errors.New("the CA has expired, so neither etcd nor its clients can be asked"))
	}
	replies := s.concerned()
	s.ask(ctx, replies, false)
	s.findAPIServers(replies, &report)
	for _, r := range replies {
		plan := NodePlan{Node: string(r.node.Name), State: ready, Restarts: append([]string{}, r.Restarts...)}
		switch {
		case r.skipped:
			plan.State = skipped
		case !r.affected:
		case rpc.IsUnknownCall(r.err):
			plan.State = unchecked
			r.Unchecked = checkAgent.Findings(hint.With(errors.New("its agent is too old to check anything, or to restart etcd's clients and further instances"), "upgrade trustctl there"))
		case r.err != nil:
			r.Stops = append(r.Stops, checkAgent.Findings(hint.With(fmt.Errorf("its agent cannot be asked: %w", r.err),
				"start it; or add --skip %s, and it loses etcd until it is back", r.node.Name))...)
		}
		for _, stop := range r.Stops {
			if stop.Node = plan.Node; s.goesOnDespite(stop.Check) {
				report.Warnings = append(report.Warnings, stop)
			} else {
				report.Stops, plan.State = append(report.Stops, stop), failed
			}
		}
		for _, gap := range r.Unchecked {
			gap.Node = plan.Node
			report.Unchecked = append(report.Unchecked, gap)
		}
		if r.affected {
			report.Nodes = append(report.Nodes, plan)
		}
	}
	return report
}

func (s Survey) goesOnDespite(check Check) bool {
	// With the issuer gone or the CA expired, only the rotation can bring certificates back.
	rescue := !slices.Contains(s.view.Signers, s.issuer.Signer) || s.rotation.Step != trust.StepTrust
	return check == checkUnmanaged && s.rotation.AllowUnmanaged || rescue && (check == checkFiles || check == checkEtcd || check == checkReady)
}

// findAPIServers adds a stop for each API server that etcd knows and no node restarts.
func (s Survey) findAPIServers(replies []reply, report *Report) {
	var leases, covered []netip.Addr
	var seen, wanted bool
	for _, r := range replies {
		if r.affected && etcd.RoleOf(s.view, r.node) == etcd.Member {
			leases, seen = append(leases, r.Leases...), seen || r.SawLeases
			wanted = wanted || layoutOf(r.node) == etcd.Kubeadm || layoutOf(r.node) == etcd.Kubespray
		}
		covered = append(covered, r.Covered...)
	}
	if wanted && !seen {
		report.Unchecked = append(report.Unchecked, checkLeftBehind.Findings(errors.New("no member has listed the API servers that use etcd, so one may be left behind"))...)
		for i, r := range replies {
			// kubeadm's layout is there for an API server. kubespray's is the default, and shows nothing.
			if rpc.IsUnknownCall(r.err) && r.affected && layoutOf(r.node) == etcd.Kubeadm {
				replies[i].Stops = append(replies[i].Stops, checkLeftBehind.Findings(hint.With(errors.New("it has kubeadm's layout, and its agent is too old to restart an API server"), upgradeRemedy))...)
			}
		}
	}
	slices.SortFunc(leases, netip.Addr.Compare)
	for _, address := range slices.Compact(leases) {
		holds := func(n *trust.Node) bool {
			return slices.Contains(n.Addresses, address) || n.Record.API.Addr() == address
		}
		if slices.Contains(covered, address) || slices.ContainsFunc(s.view.Nodes, func(n *trust.Node) bool { return holds(n) && slices.Contains(s.rotation.Skipped, n.Key) }) {
			continue
		}
		err := fmt.Errorf("the API server at %s uses etcd, and no agent would restart it", address)
		switch i := slices.IndexFunc(replies, func(r reply) bool { return r.affected && holds(r.node) }); {
		case i < 0:
			report.Stops = append(report.Stops, checkLeftBehind.Findings(hint.With(err,
				"give its machine an agent, the label etcd=client and an entry in etcd.clients, as in docs/kubernetes.md; or stop it"))...)
		case rpc.IsUnknownCall(replies[i].err):
			replies[i].Stops = append(replies[i].Stops, checkLeftBehind.Findings(hint.With(err, upgradeRemedy))...)
		case replies[i].err == nil:
			replies[i].Stops = append(replies[i].Stops, checkLeftBehind.Findings(hint.With(err, clientRemedy))...)
		}
	}
}

const upgradeRemedy = "upgrade trustctl there, and add the API server to etcd.clients; docs/kubernetes.md has recipes"

func layoutOf(n *trust.Node) etcd.Layout {
	if n.Record.Etcd == nil {
		return ""
	}
	return etcd.Layout(n.Record.Etcd.Layout)
}
