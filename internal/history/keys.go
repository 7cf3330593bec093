package history

import (
	"fmt"
	"slices"
	"time"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/slice"
	"github.com/trustctl/trustctl/internal/ssh/sshkey"
	"github.com/trustctl/trustctl/internal/trust"
)

// followName compares the host keys under a name with the last that were there. It goes by name,
// as ssh does, so another machine under that name is a change too. The event may be zero.
func (r *Recorder) followName(set *trust.Set, name hostname.Name, now time.Time) (event Event) {
	holder := set.NameHolder(r.claims[name])
	statement := set.Get(trust.RecordSlot(holder))
	if statement == nil {
		return event
	}
	record := statement.Record()
	if record == nil {
		record = new(trust.Record) // The view takes no key from an unusable one.
	}
	was, known := r.names[name]
	row := nameRow{Node: holder, Keys: []string{}, Rotation: record.HostKeyRotation, Changed: was.Changed}
	for _, key := range record.HostKeys {
		row.Keys = append(row.Keys, key.Key.Fingerprint())
	}
	slices.Sort(row.Keys)
	row.Keys = slices.Compact(row.Keys)
	if was.Node == holder && was.Rotation == row.Rotation {
		row.Announced = slice.Without(was.Announced, slice.Without(was.Announced, row.Keys))
	}
	switch same := slices.Equal(was.Keys, row.Keys); {
	case same && was.Node == holder && was.Rotation == row.Rotation, len(row.Keys) == 0 && was.Node != holder:
		return event
	case same && was.Node == holder && len(was.Announced) > 0:
		row.Announced = was.Announced // Only the mark has changed, and the rotation has not ended.
	case same:
	case !known:
		event = Event{Type: HostKeysPublished, New: row.Keys, Detail: join(row.Keys)}
	case was.Node != holder:
		event = keysChanged(was.Keys, row.Keys, false, fmt.Sprintf("another machine took the name from node %s", was.Node))
		event.Replaces, event.Token, event.Rule = was.Node, r.nodes[holder].Token, r.nodes[holder].Rule
		statement = set.AdmissionOf(holder) // The signer made this change, and not the node.
	default:
		event = r.judge(was, &row, record)
	}
	if event.Type == HostKeysChanged {
		row.Changed = now.UnixMilli()
	}
	r.putName(name, row)
	return r.attribute(event, statement)
}

// judge says what a node's change of its own keys is, and notes in row what it announces.
// The mark of a rotation is the node's own word, so it never makes a change planned by itself.
func (r *Recorder) judge(was nameRow, row *nameRow, record *trust.Record) Event {
	added, removed := slice.Without(row.Keys, was.Keys), slice.Without(was.Keys, row.Keys)
	inUse := slice.Without(was.Keys, was.Announced)
	newMark := row.Rotation != "" && row.Rotation != was.Rotation
	// An ending lists no key that was not there before, and leaves some.
	ends := (was.Rotation != "" || len(was.Announced) > 0) && (row.Rotation == "" || newMark) && len(added) == 0 && len(row.Keys) > 0
	if ends {
		row.Announced = nil
	}
	switch {
	case newMark && len(added) > 0 && len(inUse) > 0 && len(slice.Without(inUse, row.Keys)) == 0:
		row.Announced = slice.Without(row.Keys, inUse)
		return Event{Type: HostKeysAnnounced, Old: was.Keys, New: row.Keys, Detail: "a rotation adds " + join(added)}
	case ends && slices.Equal(row.Keys, inUse):
		return Event{Type: HostKeysWithdrawn, Old: was.Keys, New: row.Keys, Detail: "a rotation turned back, and drops " + join(removed)}
	case ends:
		return keysChanged(inUse, row.Keys, true, "")
	case len(added) > 0 && r.fleet.ID().HandedOver(row.Node, record, func(key sshkey.Key) bool { return slices.Contains(was.Keys, key.Fingerprint()) }):
		return keysChanged(inUse, row.Keys, true, "this node missed the rotation, but an old key signed for the new")
	}
	return keysChanged(was.Keys, row.Keys, false, "")
}

func keysChanged(old, now []string, planned bool, remark string) Event {
	detail := fmt.Sprintf("%s to %s", join(slice.Without(old, now)), join(slice.Without(now, old)))
	if remark != "" {
		detail = remark + "; " + detail
	}
	if planned {
		detail = "planned: " + detail
	} else {
		detail = "UNPLANNED: " + detail
	}
	return Event{Type: HostKeysChanged, Old: append([]string{}, old...), New: now, Planned: &planned, Detail: detail}
}
