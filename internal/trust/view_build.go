package trust

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/problem"
)

// View works out what the set says.
func (s *Set) View() *View {
	b := viewBuilder{View: &View{
		Fleet:     s.fleet,
		Bundles:   map[BundleName][]*x509.Certificate{},
		Issuers:   map[BundleName]*Issuer{},
		byKey:     make(map[Key]place, len(s.about)),
		byName:    make(map[hostname.Name]place, len(s.about)),
		byAddress: make(map[netip.Addr]place, len(s.about)),
		family:    new(family),
		removed:   map[Key]bool{},
		others:    map[Key][]Body{},
		revoked:   revocationsIn(s),
	}}
	for key, statements := range s.about {
		switch {
		case key == Key{}:
			b.addFleetWide(statements)
		case s.IsRemoved(key):
			b.removed[key] = true
		default:
			b.addNode(key, statements, s.IsSigner(key))
		}
	}
	b.assignNames()
	b.assignAddresses()
	b.assignSharedNames()
	b.settleOutsideHosts()
	slices.SortFunc(b.Signers, Key.Compare)
	slices.SortFunc(b.Faults, func(x, y Fault) int { return cmp.Or(x.Node.Compare(y.Node), cmp.Compare(x.Problem, y.Problem)) })
	return b.View
}

// ViewOf returns the view of a set that holds these statements.
func ViewOf(fleet Fleet, statements []*Statement) *View {
	set := NewSet(fleet)
	set.Merge(statements, nil)
	return set.View()
}

type viewBuilder struct {
	*View
	admissions []claim
	grants     []claim
}

// A claim is a statement by which a node may hold a name or an address.
type claim struct {
	*Statement
	node *Node
}

func strongestFirst(a, b claim) int {
	return cmp.Or(cmp.Compare(b.generation, a.generation), a.hash.Compare(b.hash))
}

func (b *viewBuilder) fault(code problem.Code, node Key, subject, format string, args ...any) {
	b.Faults = append(b.Faults, Fault{node, code, subject, fmt.Sprintf(format, args...)})
}

// eachWinner calls use with the winning usable statement on each subject.
func (b *viewBuilder) eachWinner(statements []*Statement, use func(*Statement)) {
	for len(statements) > 0 {
		first, rivals := statements[0].slot, 1
		for rivals < len(statements) && statements[rivals].slot.Kind == first.Kind && statements[rivals].slot.Subject == first.Subject {
			rivals++
		}
		if winner := b.winner(statements[:rivals]); winner != nil {
			use(winner)
		}
		statements = statements[rivals:]
	}
}

func (b *viewBuilder) winner(rivals []*Statement) (winner *Statement) {
	for _, s := range rivals {
		if s.fault != nil {
			b.fault(CodeUnusable, s.slot.Subject.Node, "", "the %s by %s is unusable: %.200v", s.slot.Kind, s.slot.Author, s.fault)
		}
		if s.body != nil && s.outranks(winner) {
			winner = s
		}
	}
	for _, s := range rivals {
		if s != winner && s.body != nil && s.slot.Kind.isExclusive() && winner.overlooks(s) && !reflect.DeepEqual(s.body, winner.body) {
			b.fault(CodeLostEdit, s.slot.Subject.Node, subjectOf(s.body), "signers %s and %s changed one %s at the same time, and the first won%s",
				winner.slot.Author, s.slot.Author, s.slot.Kind, describeLoss(s.body, winner.body))
		}
	}
	return winner
}

func (b *viewBuilder) addFleetWide(statements []*Statement) {
	b.GossipKey = latestGossipKey(statements)
	for _, s := range statements {
		if _, ok := s.body.(*Certified); ok { // All signers' lists add up.
			b.certified = append(b.certified, s)
		}
	}
	b.eachWinner(statements, func(s *Statement) {
		switch body := s.body.(type) {
		case *Certified:
		case *SSHCA:
			b.SSHCA = body
		case *Authority:
			if !body.Retired {
				b.Bundles[body.Bundle] = append(b.Bundles[body.Bundle], body.parsed)
			}
			if !body.Retired && body.Chosen {
				b.chosen = append(b.chosen, body)
			}
		case *Issuer:
			b.Issuers[body.Bundle] = body
		default:
			b.others[Key{}] = append(b.others[Key{}], body)
		}
	})
}

var emptyRecord = new(Record)

func (b *viewBuilder) addNode(key Key, statements []*Statement, signer bool) {
	if signer {
		b.Signers = append(b.Signers, key)
	}
	node := &Node{Key: key, Signer: signer, Record: emptyRecord}
	b.eachWinner(statements, func(s *Statement) {
		switch body := s.body.(type) {
		case *Admission:
			node.Name, node.Admission = body.Name, body
			b.members = append(b.members, node)
			node.place = place(len(b.members))
			b.byKey[key] = node.place
			b.admissions = append(b.admissions, claim{s, node})
		case *Grant:
			node.Grants = append(node.Grants, body)
			if body.State.Holds() {
				b.grants = append(b.grants, claim{s, node})
			}
		case *Progress:
			node.Progress = body
		case *Record:
			node.Record = body
			if body.unusableKeys > 0 {
				b.fault(CodeUnusable, key, "", "its record has %d host keys that are not valid", body.unusableKeys)
			}
		default:
			b.others[key] = append(b.others[key], body)
		}
	})
}

// assignNames gives each name to one node. A node's own name beats another's
// additional name, whatever their generations, as losing it costs every line.
func (b *viewBuilder) assignNames() {
	slices.SortFunc(b.admissions, func(x, y claim) int {
		return cmp.Or(cmp.Compare(x.node.Name, y.node.Name), strongestFirst(x, y))
	})
	var withFurtherNames []claim
	for _, c := range b.admissions {
		if !b.takeName(c.node, c.node.Name) {
			b.Displaced = append(b.Displaced, c.node)
			continue
		}
		b.Nodes = append(b.Nodes, c.node)
		if len(c.node.Admission.Names) > 0 {
			withFurtherNames = append(withFurtherNames, c)
		}
	}
	slices.SortFunc(withFurtherNames, strongestFirst)
	for _, c := range withFurtherNames {
		for _, name := range c.node.Admission.Names {
			if b.NodeByName(name) != c.node && b.takeName(c.node, name) {
				c.node.Names = append(c.node.Names, name)
			}
		}
	}
}

func (b *viewBuilder) takeName(node *Node, name hostname.Name) bool {
	if holder := b.NodeByName(name); holder != nil {
		b.fault(problem.ContestedName, node.Key, string(name), "the name %s is contested: it went to node %s, not to node %s", name, holder.Key, node.Key)
		return false
	}
	b.byName[name] = node.place
	return true
}

func (b *viewBuilder) assignAddresses() {
	// A signer may grant a request before it hears what an operator told another.
	asked := func(c claim) int {
		if c.body.(*Grant).State == GrantNamed {
			return 0
		}
		return 1
	}
	slices.SortFunc(b.grants, func(x, y claim) int { return cmp.Or(asked(x)-asked(y), strongestFirst(x, y)) })
	for _, c := range b.grants {
		if c.node.Admission == nil || b.IsDisplaced(c.node) {
			continue
		}
		address := c.body.(*Grant).Address
		if holder := b.NodeByAddress(address); holder != nil {
			b.fault(problem.ContestedAddress, c.node.Key, address.String(), "the address %s is contested: it went to %s, not to %s", address, holder.Name, c.node.Name)
			continue
		}
		b.byAddress[address] = c.node.place
		c.node.Addresses = append(c.node.Addresses, address)
	}
	for _, node := range b.Nodes {
		slices.SortFunc(node.Addresses, netip.Addr.Compare)
	}
}
