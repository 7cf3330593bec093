package signer

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/replica"
	"github.com/trustctl/trustctl/internal/slice"
	"github.com/trustctl/trustctl/internal/trust"
)

// A NodeChange is an operator's edit of one node. It is made whole or not at all,
// and repeating it is harmless.
type NodeChange struct {
	Node            string
	Labels          trust.Labels
	RemoveLabels    []string
	AddNames        []hostname.Name
	RemoveNames     []hostname.Name
	AddAddresses    []netip.Addr
	RemoveAddresses []netip.Addr
	NoSync          bool

	AddSharedNames, RemoveSharedNames []hostname.HostPort
}

// SetNode changes a node's labels, names and addresses. It returns a
// warning for each thing to remove that the node does not have.
func (s *Signer) SetNode(ctx context.Context, change NodeChange) (warnings []string, err error) {
	before, err := s.SyncedView(ctx, change.NoSync)
	if err != nil {
		return nil, err
	}
	err = s.SignAndAdd(ctx, func(view *trust.View) ([]trust.Draft, error) {
		node, err := view.FindNodeToChange(change.Node)
		if err != nil {
			return nil, err
		}
		if view.IsDisplaced(node) {
			return nil, hint.With(fmt.Errorf("node %s lost the name %s to another node", node.Key, node.Name),
				`give it another with "trustctl node rename", or remove one of the two`)
		}
		admission, err := change.admission(view, node)
		if err != nil {
			return nil, err
		}
		drafts, sharing, err := change.share(view, node, admission)
		if err != nil {
			return nil, err
		}
		lost := view.LostEdits(node.Key)
		if len(lost) > 0 || !maps.Equal(admission.Labels, node.Admission.Labels) || !slices.Equal(admission.Names, node.Admission.Names) {
			drafts = append(drafts, trust.Draft{Node: node.Key, Body: admission})
		}
		for _, address := range change.AddAddresses {
			if slices.Contains(change.RemoveAddresses, address) {
				return nil, fmt.Errorf("%s is to be both added and removed", address)
			}
			if node.GrantState(address) != trust.GrantNamed || view.NodeByAddress(address) != node {
				drafts = append(drafts, moveAddress(view, node, address, trust.GrantNamed)...)
			}
		}
		for _, address := range change.RemoveAddresses {
			if node.GrantState(address) != trust.GrantBarred {
				drafts = append(drafts, grant(node, address, trust.GrantBarred))
			}
		}
		warnings = slices.Concat(targetWarnings(view, node, admission), change.warnings(view, node), sharing, lost)
		return drafts, nil
	})
	if replica.IsMade(err) {
		s.Log.Info("node changed", "node", change.Node)
		warnings = append(warnings, outlivedWarnings(before, s.Replica.Now().View)...)
	}
	return warnings, err
}

// outlivedWarnings names what a change took from nodes whose SSH certificates still say it.
func outlivedWarnings(before, after *trust.View) (warnings []string) {
	known, lost := before.LostPrincipals(time.Now()), after.LostPrincipals(time.Now())
	for _, node := range after.Nodes {
		for _, name := range lost[node.Key] {
			if !slices.Contains(known[node.Key], name) {
				warnings = append(warnings, fmt.Sprintf(`the SSH certificate that %s has for %s passes until it expires; to end it now, run "trustctl hostkey rotate" there`, node.Name, name))
			}
		}
	}
	return warnings
}

func (c NodeChange) admission(view *trust.View, node *trust.Node) (*trust.Admission, error) {
	admission := *node.Admission
	admission.Labels = trust.Labels{}
	maps.Copy(admission.Labels, node.Admission.Labels)
	for _, key := range c.RemoveLabels {
		delete(admission.Labels, key)
	}
	maps.Copy(admission.Labels, c.Labels)

	if slices.Contains(c.RemoveNames, node.Name) {
		return nil, hint.With(fmt.Errorf("%s is the node's own name", node.Name), `change it with "trustctl node rename"`)
	}
	// Names that the node lost in a contest are left out, or this edit would win them back.
	admission.Names = slice.Without(node.Names, c.RemoveNames)
	for _, name := range c.AddNames {
		if holder := view.NodeByName(name); holder != nil && holder != node {
			return nil, nameTaken(name, holder)
		}
		if name != node.Name && !slices.Contains(admission.Names, name) {
			if err := checkNotShared(view, node.Key, name); err != nil {
				return nil, err
			}
			admission.Names = append(admission.Names, name)
		}
	}
	return &admission, nil
}

func (c NodeChange) warnings(view *trust.View, node *trust.Node) (warnings []string) {
	for _, key := range c.RemoveLabels {
		if _, ok := node.Admission.Labels[key]; !ok {
			warnings = append(warnings, fmt.Sprintf("%s had no label %q", node.Name, key))
		}
	}
	for _, name := range c.RemoveNames {
		if !slices.Contains(node.Admission.Names, name) {
			warnings = append(warnings, fmt.Sprintf("%s did not have the name %s", node.Name, name))
		}
	}
	for _, address := range c.RemoveAddresses {
		if !slices.Contains(node.Addresses, address) {
			warnings = append(warnings, fmt.Sprintf("%s had no grant for %s; an address that comes from DNS must be changed there", node.Name, address))
		}
	}
	for _, address := range c.AddAddresses {
		if holder := view.NodeByAddress(address); holder != nil && holder != node {
			warnings = append(warnings, fmt.Sprintf("%s is taken from %s", address, holder.Name))
		}
	}
	return warnings
}

// Removed tells of a node that is out.
type Removed struct {
	Name hostname.Name
	Node trust.Key
	// Warnings name what passes to another node.
	Warnings []string
}

func removalOf(view *trust.View, node *trust.Node) Removed {
	removed := Removed{Name: node.Name, Node: node.Key}
	for _, other := range slices.Concat(view.Nodes, view.Displaced) {
		passes := func(what any) {
			removed.Warnings = append(removed.Warnings, fmt.Sprintf("%v was contested, and passes to %s (key %s); remove that node too unless it is the right one", what, other.Name, other.Key))
		}
		for _, name := range append([]hostname.Name{other.Name}, other.Admission.Names...) {
			if other != node && view.NodeByName(name) == node {
				passes(name)
			}
		}
		for _, grant := range other.Grants {
			if other != node && grant.State.Holds() && view.NodeByAddress(grant.Address) == node {
				passes(grant.Address)
			}
		}
	}
	return removed
}

// RemoveNode drops a retired node for good.
func (s *Signer) RemoveNode(ctx context.Context, reference string) (removed Removed, err error) {
	err = s.SignAndAdd(ctx, func(view *trust.View) ([]trust.Draft, error) {
		node, err := view.FindNodeToChange(reference)
		if err != nil {
			return nil, err
		}
		if node.Signer {
			return nil, StillSigner(view, node)
		}
		if removed = removalOf(view, node); node.Admission.Ephemeral > 0 {
			removed.Warnings = append(removed.Warnings, fmt.Sprintf(`%s is ephemeral: if its agent runs, it joins again while its token or rule allows`, node.Name))
		}
		return []trust.Draft{{Node: node.Key, Body: &trust.Removal{}}}, nil
	})
	if replica.IsMade(err) {
		s.Log.Info("node removed", "node", removed.Name)
	}
	return removed, err
}

// StillSigner refuses to take a signer out of the fleet.
func StillSigner(view *trust.View, node *trust.Node) error {
	return hint.With(fmt.Errorf("%s is a signer", node.Name), "first %s", howToDismiss(view, node))
}

func howToDismiss(view *trust.View, node *trust.Node) string {
	if len(view.Signers) == 1 {
		return fmt.Sprintf(`appoint another with "trustctl signer add NAME", and then run "trustctl signer remove %s"; both take a root key`, node.Name)
	}
	return fmt.Sprintf(`run "trustctl signer remove %s", which takes a root key`, node.Name)
}
