package restart

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/etcd/etcdnode"
	"github.com/trustctl/trustctl/internal/etcd/handshake"
)

const requestTimeout = 3 * time.Second

// A cluster is all of etcd, as seen from one member's node.
type cluster interface {
	inspect(context.Context) finding
	isHealthy(ctx context.Context, endpoint string) bool
	// survey also returns the lock, to be reached through the healthy members.
	survey(ctx context.Context, ownPortWorks bool) (health, lock, error)
}

type realCluster struct {
	etcdnode.Config
	cas                 []*x509.Certificate
	admin, server, peer tls.Certificate
}

func clusterOf(s etcdnode.Config) (cluster, error) { return openCluster(s) }

func openCluster(s etcdnode.Config) (_ *realCluster, err error) {
	c := &realCluster{Config: s}
	if c.cas, err = s.View.CAs(s.BundleName()); err != nil {
		return nil, err
	}
	for into, pair := range map[*tls.Certificate]etcd.Pair{&c.admin: s.Files.Client, &c.server: s.Files.Server, &c.peer: s.Files.Peer} {
		if pair.Cert == "" {
			continue // A client has only one.
		}
		if *into, err = tls.LoadX509KeyPair(pair.Cert, pair.Key); err != nil {
			return nil, err
		}
	}
	return c, nil
}

type request func(context.Context, *clientv3.Client) error

func (c *realCluster) tlsFor(pair tls.Certificate) *tls.Config {
	roots := x509.NewCertPool()
	for _, ca := range c.cas {
		roots.AddCert(ca)
	}
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
}

// call makes a new client each time, as an open connection would outlive the
// trust that it was made with.
func (c *realCluster) call(ctx context.Context, endpoints []string, do request) error {
	settings := c.tlsFor(c.admin)
	if c.Role == etcd.Member && slices.Equal(endpoints, []string{c.ClientURL}) {
		settings.ServerName = string(c.Node.Name) // The certificate may not list the address at which etcd was found.
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: endpoints, TLS: settings, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithNoProxy()}})
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return do(ctx, client)
}

func (c *realCluster) isHealthy(ctx context.Context, endpoint string) bool {
	healthy, _ := c.examine(ctx, endpoint)
	return healthy
}

// examine takes a voter for healthy if a read through the quorum works there. A learner
// answers no such read, and is healthy if it has a leader.
func (c *realCluster) examine(ctx context.Context, endpoint string) (healthy, isLearner bool) {
	err := c.call(ctx, []string{endpoint}, func(ctx context.Context, client *clientv3.Client) error {
		// Not through client.Status, which would dial again with other TLS settings.
		status, err := pb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, new(pb.StatusRequest))
		if isLearner = err == nil && status.IsLearner; !isLearner {
			_, err = client.Get(ctx, lockKey)
		} else if status.Leader == 0 {
			err = rpctypes.ErrNoLeader
		}
		return err
	})
	// A user's rights are checked only after the quorum has answered.
	return err == nil || errors.Is(err, rpctypes.ErrPermissionDenied), isLearner
}

// members asks etcd, since labels may say otherwise.
func (c *realCluster) members(ctx context.Context, endpoints []string) (members []*pb.Member, err error) {
	err = c.call(ctx, endpoints, func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.MemberList(ctx)
		if err == nil {
			members = list.Members
		}
		return err
	})
	return members, err
}

// endpoints are all at which the cluster may answer.
func (c *realCluster) endpoints() []string {
	if c.Role == etcd.Member {
		return append([]string{c.ClientURL}, c.ClusterURLs()...)
	}
	return c.ClusterURLs()
}

// lockAt returns this node's lock, reached through those endpoints.
func (c *realCluster) lockAt(endpoints []string) lock {
	return lock{string(c.Node.Name), func(ctx context.Context, do request) error { return c.call(ctx, endpoints, do) }}
}

func (c *realCluster) survey(ctx context.Context, ownPortWorks bool) (h health, l lock, err error) {
	members, err := c.members(ctx, c.endpoints())
	if err != nil {
		return h, l, err
	}
	var endpoints []string
	var mu sync.Mutex
	var checks sync.WaitGroup
	for _, member := range members {
		if member.IsLearner {
			continue
		}
		h.Voters++
		checks.Go(func() {
			endpoint, isSelf := c.healthyEndpoint(ctx, member.ClientURLs)
			mu.Lock()
			defer mu.Unlock()
			if endpoint != "" {
				h.Others++
				endpoints = append(endpoints, endpoint)
			} else if !isSelf {
				h.Unhealthy = append(h.Unhealthy, member.Name)
			}
		})
	}
	if ownPortWorks {
		healthy, isLearner := c.examine(ctx, c.ClientURL)
		h.Self = healthy && !isLearner // The quorum does without a learner.
	}
	checks.Wait()
	if len(endpoints) == 0 && h.Self {
		endpoints = []string{c.ClientURL}
	}
	slices.Sort(h.Unhealthy)
	return h, c.lockAt(endpoints), nil
}

// healthyEndpoint tells this member from the others by the key that answers, so
// that it can never be counted among those who would be left.
func (c *realCluster) healthyEndpoint(ctx context.Context, clientURLs []string) (endpoint string, isSelf bool) {
	for _, clientURL := range clientURLs {
		u, err := url.Parse(clientURL)
		if err != nil || u.Scheme != "https" {
			continue
		}
		result, err := handshake.Try(ctx, u.Host, &c.admin)
		if err != nil {
			continue
		}
		if bytes.Equal(result.Served[0].RawSubjectPublicKeyInfo, c.server.Leaf.RawSubjectPublicKeyInfo) {
			isSelf = true
		} else if result.Refusal == nil && c.isHealthy(ctx, clientURL) {
			return clientURL, false
		}
	}
	return "", isSelf
}
