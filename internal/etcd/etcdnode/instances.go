package etcdnode

import (
	"net"
	"strconv"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/trust"
)

// AllInstances returns a Config for each etcd process of a member, with its own URLs and
// restart command. The main one is first. Other nodes have none.
func (s Config) AllInstances() []Config {
	if s.Role != etcd.Member {
		return nil
	}
	main := s.WithURLs(s.ClientURL, s.PeerURL)
	// kubeadm has no default, as its etcd is a static pod.
	if unit := map[etcd.Layout]string{etcd.Kubespray: "etcd", etcd.CoreOS: "etcd-member"}[etcd.Layout(s.Layout)]; len(s.Restart) == 0 && unit != "" {
		main.Restart = []string{"systemctl", "restart", unit}
	}
	all := []Config{main}
	for _, instance := range s.Instances {
		other := s.WithURLs(instance.ClientURL, instance.PeerURL)
		other.Instance, other.Restart = instance.Name, instance.Restart
		all = append(all, other)
	}
	return all
}

// WithURLs returns a copy that has settings of its own.
func (s Config) WithURLs(client, peer string) Config {
	s.Etcd = new(*s.Etcd)
	s.ClientURL, s.PeerURL = client, peer
	return s
}

// ClusterURLs returns where the labelled members serve this etcd's clients. An instance
// is taken to have one port on all of them.
func (s Config) ClusterURLs() (urls []string) {
	for _, member := range etcd.Members(s.View, s.BundleName()) {
		client, _ := URLsOf(member)
		if s.Instance != "" {
			client = samePortOn(member, s.ClientAddress())
		}
		urls = append(urls, client)
	}
	return urls
}

// PeerURLOf returns where a labelled member serves this etcd's peers.
func (s Config) PeerURLOf(member *trust.Node) string {
	if s.Instance != "" {
		return samePortOn(member, s.PeerAddress())
	}
	_, peer := URLsOf(member)
	return peer
}

func samePortOn(member *trust.Node, address string) string {
	return "https://" + net.JoinHostPort(HostOf(member), strconv.Itoa(int(portOf(address))))
}
