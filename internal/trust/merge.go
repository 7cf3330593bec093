package trust

import (
	"cmp"
	"slices"
)

// A Change is what one Merge did to a set.
type Change struct {
	Added   []*Statement
	Dropped []*Statement
	// Shelved statements were overruled: a signer replaced them or removed their
	// node, or a dismissal voided them. A root can undo each of these, so the
	// caller keeps them for a while, outside the set.
	Shelved []*Statement
	// Unauthorized counts the statements whose author has no role, as yet.
	Unauthorized int
}

// Merge offers statements to the set. The outcome does not depend on their order
// or on how they are split into batches. recall returns the statements shelved
// earlier; it is called only when the signers change, and may be nil.
func (s *Set) Merge(batch []*Statement, recall func() []*Statement) Change {
	m := merger{Set: s, before: map[Slot]*Statement{}}
	var rest []*Statement
	for _, statement := range batch {
		if !statement.slot.Kind.byRoot() {
			rest = append(rest, statement)
		} else if statement.Supersedes(s.Get(statement.slot)) {
			m.replace(statement.slot, statement)
		}
	}
	offered := rest
	var withdrawn []*Statement
	if len(m.before) > 0 {
		// The signers have changed, so everything is judged afresh.
		withdrawn = m.withdrawAll()
		rest = slices.Concat(rest, withdrawn, s.waiting.takeAll())
		if recall != nil {
			rest = append(rest, recall()...)
		}
	}
	rest = slices.Clone(rest)
	slices.SortStableFunc(rest, func(a, b *Statement) int { return cmp.Compare(phase(a), phase(b)) })
	for _, statement := range rest {
		m.offer(statement)
	}
	// Every node drops these at once, so repair could not bring them back if the
	// root then upheld them after all.
	for _, statement := range withdrawn {
		if !m.authorHasRole(statement) {
			m.shelved = append(m.shelved, statement)
		}
	}
	return m.outcome(offered)
}

// phase orders a batch so that whatever decides an author's role comes first.
func phase(s *Statement) int {
	switch {
	case s.slot.Kind == KindRemoval:
		return 0
	case s.slot.Kind.bySigner():
		return 1
	}
	return 2
}

type merger struct {
	*Set
	// before remembers what each touched slot held when the merge began.
	before  map[Slot]*Statement
	shelved []*Statement
}

func (m *merger) replace(slot Slot, statement *Statement) {
	if _, touched := m.before[slot]; !touched {
		m.before[slot] = m.Get(slot)
	}
	m.put(slot, statement)
}

func (m *merger) withdrawAll() []*Statement {
	withdrawn := slices.DeleteFunc(slices.Collect(m.All()), func(s *Statement) bool { return s.slot.Kind.byRoot() })
	for _, statement := range slices.Backward(withdrawn) {
		m.replace(statement.slot, nil)
	}
	return withdrawn
}

// authorHasRole is true of a removed node too, whose statements are shelved.
func (m *merger) authorHasRole(s *Statement) bool {
	if s.slot.Kind.bySigner() {
		return m.signerMaySay(s)
	}
	return m.IsMember(s.slot.Author) || m.IsRemoved(s.slot.Author)
}

func (m *merger) offer(s *Statement) {
	kind, node := s.slot.Kind, s.slot.Subject.Node
	if !m.authorHasRole(s) {
		m.waiting.add(s)
		return
	}
	if kind != KindRemoval && m.IsRemoved(node) {
		m.shelved = append(m.shelved, s)
		return
	}
	held := m.Get(s.slot)
	if held != nil && held.hash == s.hash {
		return
	}
	loser := s
	if s.Supersedes(held) {
		m.replace(s.slot, s)
		loser = held
	}
	if loser != nil && kind.bySigner() {
		m.shelved = append(m.shelved, loser)
	}
	if kind == KindRemoval && m.IsRemoved(node) {
		m.shelveAllAbout(node)
	}
	if kind == KindAdmission || kind == KindRemoval {
		for _, early := range m.waiting.takeOwnStatementsOf(node) {
			m.offer(early)
		}
	}
}

func (m *merger) shelveAllAbout(node Key) {
	for _, held := range slices.Clone(m.about[node]) {
		if !held.slot.Kind.byRoot() && held.slot.Kind != KindRemoval {
			m.replace(held.slot, nil)
			m.shelved = append(m.shelved, held)
		}
	}
}

func (m *merger) outcome(offered []*Statement) Change {
	change := Change{Shelved: m.shelved}
	for slot, before := range m.before {
		after := m.Get(slot)
		if before != nil && after != nil && before.hash == after.hash {
			m.put(slot, before) // Callers share the bytes of the first copy.
			continue
		}
		if before != nil {
			change.Dropped = append(change.Dropped, before)
		}
		if after != nil {
			change.Added = append(change.Added, after)
		}
	}
	for _, statement := range offered {
		if !m.authorHasRole(statement) {
			change.Unauthorized++
		}
	}
	return change
}
