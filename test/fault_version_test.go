package test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/trustctl/trustctl/internal/codec"
	"github.com/trustctl/trustctl/internal/control"
	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/test/rig"
)

// withNewField returns body with a field that this version does not know.
func withNewField(t *testing.T, body trust.Body) map[int]codec.Raw {
	var fields map[int]codec.Raw
	must(t, codec.Unmarshal(sure(codec.Marshal(body)), &fields))
	fields[99] = sure(codec.Marshal("from a newer version"))
	return fields
}

func statementsAt(t *testing.T, n *rig.Node) [][]byte {
	state, err := control.Call(t.Context(), datadir.Dir(n.DataDir), control.GetState, rpc.None{})
	must(t, err)
	slices.SortFunc(state.Statements, bytes.Compare)
	return state.Statements
}

func TestFaultNewerVersionConverges(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, relay, sleeper, upgraded := f.Node("signer"), f.Node("relay"), f.Node("sleeper"), f.Node("upgraded")
	f.Start()
	awaitSameFiles(t, f.Nodes)
	newer := takeOver(t, upgraded)
	newerSigner := takeOver(t, signer)
	sleeper.Stop()

	self, now := newer.identity.Self(), uint64(time.Now().UnixMilli())
	key := upgraded.ReplaceHostKey()
	admission := &trust.Admission{Name: "upgraded.fleet.test", Labels: trust.Labels{"version": "next"}}
	news := [][]byte{
		newer.sign(forgery{Kind: trust.KindRecord, Node: self, Sequence: now, Body: withNewField(t, recordOf(key))}),
		newer.sign(forgery{Kind: 67, Node: self, Sequence: now, Body: []int{1, 2, 3}}),
		newerSigner.sign(forgery{Kind: trust.KindAdmission, Node: self, Sequence: now, Body: withNewField(t, admission)}),
		newerSigner.sign(forgery{Kind: 63, Node: self, Topic: "about a node", Sequence: now, Body: "new"}),
		newerSigner.sign(forgery{Kind: 62, Topic: "about the fleet", Sequence: now, Body: map[string]int{"new": 1}}),
	}
	holdsNews := func(t *testing.T, n *rig.Node) {
		rig.Eventually(t, func() error {
			held := statementsAt(t, n)
			for i, item := range news {
				if _, found := slices.BinarySearchFunc(held, item, bytes.Compare); !found {
					return fmt.Errorf("%s lacks statement %d of the newer version", n.Name, i)
				}
			}
			return nil
		})
	}
	// The newer peer ends with the subtest, so the others can hear only from the relay's disk.
	t.Run("offer", func(offering *testing.T) {
		newer.t = offering
		newer.offer(upgraded, relay, news...)
		holdsNews(offering, relay)
	})
	relay.Kill()
	for _, n := range []*rig.Node{relay, sleeper, signer} {
		n.Start()
		holdsNews(t, n)
		n.WaitToList(upgraded.Name, key)
		if labels := n.Members()[upgraded.Name].Labels; labels["version"] != "next" {
			t.Errorf("%s has the labels %v", n.Name, labels)
		}
	}
	checkPromises(t, f)
	for _, n := range f.Running() {
		holdsNews(t, n)
		rig.Eventually(t, func() error {
			if !slices.EqualFunc(statementsAt(t, n), statementsAt(t, signer), bytes.Equal) {
				return fmt.Errorf("%s and the signer hold different sets", n.Name)
			}
			return nil
		})
	}
}
