package restart

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/etcd/etcdnode"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/trust"
)

// A clusterID is one etcd's answer. It tells clusters apart whose member lists are
// alike, as after one member was restored or set up again by itself.
type clusterID struct {
	text string
	err  error
}

// clusterIDs asks this node's etcd, and that of each other labelled member.
func (c *realCluster) clusterIDs(ctx context.Context) map[*trust.Node]clusterID {
	ids := map[*trust.Node]clusterID{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	ask := func(member *trust.Node, peerURL string) {
		asking.Go(func() {
			id := c.clusterIDAt(ctx, member, peerURL)
			mu.Lock()
			defer mu.Unlock()
			ids[member] = id
		})
	}
	ask(c.Node, c.PeerURL)
	for _, member := range etcd.Members(c.View, c.BundleName()) {
		if member != c.Node {
			ask(member, c.PeerURLOf(member))
		}
	}
	asking.Wait()
	return ids
}

// clusterIDAt asks the peer port, since an etcd that has never had a quorum answers on no other.
func (c *realCluster) clusterIDAt(ctx context.Context, member *trust.Node, peerURL string) clusterID {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, peerURL+"/members", nil)
	if err != nil {
		return clusterID{err: err}
	}
	settings := c.tlsFor(c.peer)
	settings.ServerName = string(member.Name)
	client := http.Client{
		Transport: &http.Transport{TLSClientConfig: settings, DisableKeepAlives: true}, Timeout: requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return clusterID{err: err}
	}
	response.Body.Close()
	if text := response.Header.Get("X-Etcd-Cluster-ID"); text != "" {
		return clusterID{text: text}
	}
	return clusterID{err: errors.New("its peer port answers without one")}
}

// checkOneCluster says the same on every member, and blames none: only the operator knows whose data counts.
func checkOneCluster(s etcdnode.Config, members []*trust.Node, ids map[*trust.Node]clusterID) error {
	names := map[string][]string{}
	for _, member := range members {
		names[ids[member].text] = append(names[ids[member].text], string(member.Name))
	}
	if len(names) < 2 {
		return nil
	}
	var clusters []string
	for id, in := range names {
		clusters = append(clusters, fmt.Sprintf("%s in cluster %.40q", strings.Join(in, " and "), id))
	}
	slices.Sort(clusters)
	return CodeMembers.Mark(s.Instance, hint.With(
		errors.New(named(s, fmt.Sprintf("the labelled members are in %d clusters: %s", len(clusters), strings.Join(clusters, "; ")))),
		`choose the cluster whose data you need, stop etcd on the other members, and bring them in as docs/runbooks.md says under "A member is in another cluster"`))
}
