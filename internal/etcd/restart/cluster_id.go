package restart

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/trust"
)

// A clusterID is empty for an etcd that did not give one.
type clusterID string

// compareClusterIDs returns a fault for each labelled member whose etcd is in another cluster.
// Their member lists may be alike, as after one member was restored or set up again by itself.
func (c *realCluster) compareClusterIDs(ctx context.Context) map[*trust.Node]error {
	members := etcd.Members(c.View, c.BundleName())
	ids := make([]clusterID, len(members))
	var own clusterID
	var asking sync.WaitGroup
	asking.Go(func() { own = c.clusterIDAt(ctx, c.PeerURL, c.Node) })
	for i, member := range members {
		if member != c.Node {
			asking.Go(func() { ids[i] = c.clusterIDAt(ctx, c.PeerURLOf(member), member) })
		}
	}
	asking.Wait()
	faults := map[*trust.Node]error{}
	for i, id := range ids {
		if own != "" && id != "" && id != own {
			faults[members[i]] = CodeMembers.Mark(string(members[i].Name), hint.With(
				errors.New(named(c.Config, fmt.Sprintf("the etcd on %s is in the cluster with ID %.40q, but that on %s is in %.40q", members[i].Name, id, c.Node.Name, own))),
				`take the one with the wrong data out with "etcdctl member remove", move its data directory aside, and add it again; docs/runbooks.md has the steps`))
		}
	}
	return faults
}

// clusterIDAt asks the peer port, since an etcd that has never had a quorum answers on no other.
func (c *realCluster) clusterIDAt(ctx context.Context, peerURL string, member *trust.Node) clusterID {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, peerURL+"/members", nil)
	if err != nil {
		return ""
	}
	settings := c.tlsFor(c.peer)
	settings.ServerName = string(member.Name)
	client := http.Client{
		Transport: &http.Transport{TLSClientConfig: settings, DisableKeepAlives: true}, Timeout: requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return "" // That member's own checks say why.
	}
	response.Body.Close()
	return clusterID(response.Header.Get("X-Etcd-Cluster-ID"))
}
