// Package doctor checks this node and its fleet, and gives each fault that it
// finds a remedy. It changes nothing and prints nothing.
//
// A check is a function of a run, in a file for its subject and listed in
// checks. What a check cannot look at, it says with skip.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/control"
	"github.com/trustctl/trustctl/internal/control/nodeview"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/phrase"
	"github.com/trustctl/trustctl/internal/problem"
	"github.com/trustctl/trustctl/internal/ssh/hosts"
)

// checks run side by side, since several wait for the network.
var checks = []func(context.Context, *run){
	checkOwnServer, checkPeerServers, checkPubFiles, checkSharedKeys,
	checkGrants, checkDerivedNames,
	checkLines, checkClient,
	checkPorts, checkRootKey, checkLeftCAKeys,
	checkSSHCA, checkOwnCertificate,
	checkExpiry, checkIssuers, checkEtcdLabels, checkEtcdRoots, checkEtcdAccess, checkEtcdFiles, checkEtcdReaders, checkLiveEtcd,
	checkLeftBehind, checkInstallerKey, checkEtcdUnit,
}

// A Finding is one fault.
type Finding struct {
	Check problem.Code `json:"check"`
	// Code is Check or, for a problem that is passed on from the agent, that problem's.
	Code problem.Code `json:"code"`
	// Nodes are those that it is about. A finding about a bundle, for one, has none.
	Nodes   []hostname.Name `json:"nodes"`
	Message string          `json:"message"`
	Remedy  string          `json:"remedy"`
}

// A Gap is something that could not be checked. It is not a fault.
type Gap struct {
	Checks []problem.Code `json:"checks"`
	Reason string         `json:"reason"`
}

// A Report is what "doctor --json" prints, so fields may be added and never changed.
type Report struct {
	Findings  []Finding `json:"findings"`
	Unchecked []Gap     `json:"unchecked"`
	// Advice is what works but is unwise. It is apart, since scripts take any of Findings for a failure.
	Advice []Finding `json:"advice"`
	// Ignored is what doctor.ignore has taken out of Findings and Advice.
	Ignored []Finding `json:"ignored"`
	// Warnings are about the settings, and are for people.
	Warnings []string `json:"-"`
	// Endings are what the findings on expiry are about, ignored or not.
	Endings []Ending `json:"-"`
}

// A run holds what the checks look at, and what they have found.
type run struct {
	settings *config.Config
	status   control.Status
	running  bool            // whether the agent answered, and status is set
	fleet    *nodeview.State // nil if it could not be loaded
	hosts    *hosts.Result   // what known_hosts should hold; nil if disabled, or without fleet
	self     hostname.Name   // this node's, if that is known
	ignore   map[ignored]bool

	mu      sync.Mutex
	report  Report
	covered map[topic]bool
}

// A topic tells one of the agent's problems from the others.
type topic struct {
	code    problem.Code
	subject string
}

// Run makes every check that it can. It fails only if ctx ends.
func Run(ctx context.Context, settings *config.Config) (Report, error) {
	return runChecks(ctx, settings, checks...), ctx.Err()
}

func runChecks(ctx context.Context, settings *config.Config, checks ...func(context.Context, *run)) Report {
	r := &run{settings: settings, report: Report{Unchecked: []Gap{}, Ignored: []Finding{}}, covered: map[topic]bool{}, ignore: map[ignored]bool{}}
	for _, entry := range settings.Doctor.Ignore {
		r.ignore[parseIgnored(entry)] = true
	}
	r.load(ctx)
	var running sync.WaitGroup
	for _, check := range checks {
		running.Go(func() { check(ctx, r) })
	}
	running.Wait()
	r.addAgentProblems()

	slices.SortStableFunc(r.report.Findings, func(a, b Finding) int { return cmp.Compare(a.Check, b.Check) })
	slices.SortStableFunc(r.report.Unchecked, func(a, b Gap) int { return slices.Compare(a.Checks, b.Checks) })
	r.report.Findings, r.report.Advice = r.setAside(r.report.Findings), r.setAside(r.report.Advice)
	r.warnOfSettings()
	return r.report
}

// A scope takes findings about some nodes.
type scope struct {
	run   *run
	nodes []hostname.Name
}

func (r *run) on(nodes ...hostname.Name) scope {
	nodes = slices.DeleteFunc(append([]hostname.Name{}, nodes...), func(name hostname.Name) bool { return name == "" })
	slices.Sort(nodes)
	return scope{r, slices.Compact(nodes)}
}

func (s scope) find(check problem.Code, message, remedy string) {
	s.add(&s.run.report.Findings, check, check, message, remedy)
}

func (s scope) add(list *[]Finding, check, code problem.Code, message, remedy string) {
	s.run.mu.Lock()
	defer s.run.mu.Unlock()
	*list = append(*list, Finding{check, code, s.nodes, message, remedy})
}

// find is for a fault on this node.
func (r *run) find(check problem.Code, message, remedy string) {
	r.on(r.self).find(check, message, remedy)
}

func (r *run) skip(reason string, checks ...problem.Code) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report.Unchecked = append(r.report.Unchecked, Gap{checks, reason})
}

// findAbout is find for a fault that the agent reports too, with the same code and
// this subject. The agent's problem is then left out.
func (s scope) findAbout(check problem.Code, subject, message, remedy string) {
	s.find(check, message, remedy)
	s.run.mu.Lock()
	defer s.run.mu.Unlock()
	s.run.covered[topic{check, subject}] = true
}

func withHint(err error) string {
	if next := hint.Of(err); next != "" {
		return err.Error() + "; " + next
	}
	return err.Error()
}

// some lists the first few items, so that a large fleet's finding stays readable.
func some[Item any](items []Item) string {
	const most = 8
	texts := phrase.Each(items[:min(len(items), most)])
	if len(items) > most {
		texts = append(texts, fmt.Sprintf("%d more", len(items)-most))
	}
	last := len(texts) - 1
	if last < 1 {
		return strings.Join(texts, "")
	}
	return strings.Join(texts[:last], ", ") + " and " + texts[last]
}
