package restart

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/etcd/etcdnode"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/problem"
	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/internal/wait"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// The problems that Check finds.
const (
	CodeUnreachable problem.Code = "etcd-unreachable"
	// CodeMembers has the member's name for its subject.
	CodeMembers problem.Code = "etcd-members"
	CodeLock    problem.Code = "etcd-lock"
)

// Check returns what would keep this node from taking its turn in a rotation that skips
// these nodes, and what it could not look at. It changes nothing.
func Check(ctx context.Context, s etcdnode.Config, skipped ...trust.Key) (stops, unchecked []error) {
	for _, instance := range s.AllInstances() {
		found, gaps := checkInstance(ctx, Locate(ctx, instance), skipped)
		stops, unchecked = append(stops, found...), append(unchecked, gaps...)
	}
	switch {
	case s.Role != etcd.Client || len(s.Clients)+len(s.OnChange) == 0:
	case len(s.ClusterURLs()) == 0:
		unchecked = append(unchecked, errors.New("no node is labelled a member of etcd, so there is no lock, and nodes do not take turns"))
	default:
		c, err := openCluster(s)
		if err == nil {
			err = c.checkLock(ctx, c.endpoints())
		}
		if err != nil {
			stops = append(stops, err)
		}
	}
	return stops, unchecked
}

func checkInstance(ctx context.Context, s etcdnode.Config, skipped []trust.Key) (stops, unchecked []error) {
	c, err := openCluster(s)
	if err != nil {
		return []error{err}, nil
	}
	var ids map[*trust.Node]clusterID
	var asking sync.WaitGroup
	asking.Go(func() { ids = c.clusterIDs(ctx) })
	stops, absent := c.checkCluster(ctx)
	asking.Wait()
	own := ids[s.Node]
	if own.err != nil && len(stops) == 0 {
		unchecked = append(unchecked, errors.New(named(s, "etcd does not give its cluster ID: "+own.err.Error())))
	}
	var compared []*trust.Node
	for _, member := range etcd.Members(s.View, s.BundleName()) {
		// An instance need not run on every member.
		isExpected, isListed := s.Instance == "" && !slices.Contains(skipped, member.Key), !slices.Contains(absent, member)
		switch id := ids[member]; {
		case own.err == nil && id.err == nil && (isListed || id != own):
			compared = append(compared, member) // even a skipped one, whose etcd could answer for the lock
		case !isExpected:
		case !isListed:
			stops = append(stops, CodeMembers.Mark(string(member.Name), hint.With(
				fmt.Errorf("%s is labelled etcd=member, but is not a member of the etcd on %s", member.Name, s.Node.Name),
				`add it with "etcdctl member add", or remove its label; an etcd that had a data directory before it was set up is a cluster of its own`)))
		case own.err == nil:
			unchecked = append(unchecked, fmt.Errorf("the etcd on %s does not give its cluster ID: %w", member.Name, id.err))
		}
	}
	if err := checkOneCluster(s, compared, ids); err != nil {
		stops = append(stops, err)
	}
	return stops, unchecked
}

// checkCluster also returns the labelled members that etcd does not list.
func (c *realCluster) checkCluster(ctx context.Context) (stops []error, absent []*trust.Node) {
	s := c.Config
	unreachable := func(format string, args ...any) ([]error, []*trust.Node) {
		return []error{CodeUnreachable.Mark(s.Instance, hint.With(errors.New(named(s, fmt.Sprintf(format, args...))),
			"start it; if it runs, check that it uses this node's files and asks for client certificates, and set its client_url and peer_url"))}, nil
	}
	switch found := c.inspect(ctx); {
	case found.condition == down, found.condition == unclear:
		return unreachable("%s", found.detail)
	case found.condition == noClientAuth:
		return unreachable("etcd asks for no certificate on either port, so nothing shows what it trusts")
	case !found.clientPortWorks:
		return unreachable("etcd refuses %s", s.Files.Client.Cert)
	}
	healthy, isLearner := c.examine(ctx, s.ClientURL)
	// An election, as after a skipped member was stopped, is no lost quorum.
	for began := time.Now(); !healthy && time.Since(began) < isolationTimeout && wait.Sleep(ctx, turnPoll); {
		healthy, isLearner = c.examine(ctx, s.ClientURL)
	}
	if !healthy {
		return []error{CodeUnreachable.Mark(s.Instance, hint.With(errors.New(named(s, "etcd is not in a healthy quorum")), "start the other members"))}, nil
	}
	// Others might be clusters of their own, so only a learner's node asks them.
	endpoints := []string{s.ClientURL}
	if isLearner {
		endpoints = s.ClusterURLs()
	}
	members, err := c.members(ctx, endpoints)
	if err != nil {
		return unreachable("etcd does not list its members: %v", err)
	}
	stops, absent = compareMembers(s, members)
	if err := c.checkLock(ctx, endpoints); err != nil {
		stops = append(stops, err)
	}
	return stops, absent
}

func compareMembers(s etcdnode.Config, members []*pb.Member) (stops []error, absent []*trust.Node) {
	labelled := etcd.Members(s.View, s.BundleName())
	for _, member := range members {
		i := slices.IndexFunc(labelled, func(node *trust.Node) bool { return isAt(member, node) })
		if i < 0 {
			i = slices.IndexFunc(labelled, func(node *trust.Node) bool { return isNamedFor(member, node) })
		}
		if i >= 0 {
			labelled = slices.Delete(labelled, i, i+1)
			continue
		}
		stops = append(stops, CodeMembers.Mark(member.Name, hint.With(
			errors.New(named(s, fmt.Sprintf("etcd has the member %.80q at %.200q, which is no node labelled etcd=member, and would never get a new CA", member.Name, member.PeerURLs))),
			`enrol and label that machine, or take it out with "etcdctl member remove"`)))
	}
	return stops, labelled
}

func isAt(member *pb.Member, node *trust.Node) bool {
	return slices.ContainsFunc(member.PeerURLs, func(text string) bool {
		u, err := url.Parse(text)
		if err != nil {
			return false
		}
		address, _ := netip.ParseAddr(u.Hostname())
		return slices.Contains(node.Addresses, address) || slices.Contains(node.AllNames(), hostname.Name(strings.ToLower(u.Hostname())))
	})
}

func isNamedFor(member *pb.Member, node *trust.Node) bool {
	own := cmp.Or(node.Record.Etcd, new(trust.EtcdSetup)).Name
	return member.Name != "" && slices.Contains([]string{own, string(node.Name), node.Name.Short()}, member.Name)
}

// checkLock makes a write that never happens. etcd checks the right to it all the same.
func (c *realCluster) checkLock(ctx context.Context, endpoints []string) error {
	err := c.call(ctx, endpoints, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Txn(ctx).If(clientv3.Compare(clientv3.Version(lockKey), "<", 0)).Then(clientv3.OpPut(lockKey, "")).Commit()
		return err
	})
	if err == nil {
		return nil
	}
	return CodeLock.Mark(c.Instance, hint.With(errors.New(named(c.Config, fmt.Sprintf("cannot take the lock %s in etcd: %v", lockKey, err))),
		"let this node reach etcd; with etcd's authentication on, let the user %s read and write that key", c.admin.Leaf.Subject.CommonName))
}

// Keys lists the keys under a prefix in the node's etcd.
func Keys(ctx context.Context, s etcdnode.Config, prefix string) (keys []string, err error) {
	const most = 1000
	c, err := openCluster(Locate(ctx, s))
	if err != nil {
		return nil, err
	}
	err = c.call(ctx, c.endpoints(), func(ctx context.Context, client *clientv3.Client) error {
		reply, err := client.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithLimit(most))
		if err != nil {
			return err
		}
		for _, pair := range reply.Kvs {
			keys = append(keys, string(pair.Key))
		}
		return nil
	})
	return keys, err
}
