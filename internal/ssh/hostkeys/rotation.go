package hostkeys

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/rotation"
	"github.com/trustctl/trustctl/internal/ssh/sshkey"
	"github.com/trustctl/trustctl/internal/trust"
)

// A Phase is what a host key rotation does next. Each can be repeated safely.
type Phase string

// The phases, in order. Holding leads back to Announcing, and Restoring from Swapping or Draining.
const (
	Staging     Phase = "staging"
	Announcing  Phase = "announcing"
	Holding     Phase = "holding"
	Swapping    Phase = "swapping"
	Restoring   Phase = "restoring"
	Draining    Phase = "draining"
	Revoking    Phase = "revoking"
	Withdrawing Phase = "withdrawing"
	Over        Phase = "over"
)

var phases = map[Phase]struct {
	step  int
	doing string
}{
	Staging:     {1, "make new keys"},
	Announcing:  {1, "publish the new keys beside the old"},
	Holding:     {1, "hold both sets of keys for followers"},
	Swapping:    {2, "have sshd serve the new keys"},
	Restoring:   {2, "put the old keys back"},
	Draining:    {3, "let connections in flight finish"},
	Revoking:    {3, "wait for a signer to revoke the old keys"},
	Withdrawing: {3, "withdraw the keys that sshd does not serve"},
	Over:        {},
}

// IsKnown reports whether p is one of the phases.
func (p Phase) IsKnown() bool {
	_, ok := phases[p]
	return ok
}

// Rotation is the state of a node's latest host key rotation. Its JSON is stored.
type Rotation struct {
	ID    trust.RotationID `json:"id"`
	Phase Phase            `json:"phase"`
	Keys  []Replacement    `json:"keys"`
	// Server is the HOST:PORT at which sshd was found.
	Server    string      `json:"server"`
	RevokeOld bool        `json:"revoke_old,omitempty"`
	Skipped   []trust.Key `json:"skipped,omitempty"`
	Aborted   bool        `json:"aborted,omitempty"`
	// Failure is why the rotation turned back by itself.
	Failure Fault `json:"failure,omitzero"`
	// Trouble is why the present phase has to be tried again.
	Trouble Fault `json:"trouble,omitzero"`
	// Unrevoked names each old key that is left to the operator, and why.
	Unrevoked []string `json:"unrevoked,omitempty"`
	// Hold is how long both sets of keys are to be published before the swap, and zero
	// once they have been. HoldUntil is set when the hold begins.
	Hold      time.Duration `json:"hold_ns,omitempty"`
	HoldUntil time.Time     `json:"hold_until,omitzero"`
}

// A Replacement is one private key file, and the public keys before and after.
type Replacement struct {
	Path string  `json:"path"`
	Old  KeyText `json:"old"`
	New  KeyText `json:"new,omitzero"`
	// Served is set if a handshake showed Old, so that one must show New.
	Served bool `json:"served,omitempty"`
}

// A KeyText is a key that is stored as on a known_hosts line.
type KeyText struct{ sshkey.Key }

// MarshalText writes the type and the base64.
func (k KeyText) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText refuses all but a plain public key.
func (k *KeyText) UnmarshalText(text []byte) (err error) {
	k.Key, err = sshkey.Parse(string(text))
	return err
}

// A Fault is an error that outlives the process.
type Fault struct {
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

// IsActive reports whether the rotation has phases left. The zero one has none.
func (h *Rotation) IsActive() bool { return h.ID != "" && h.Phase != Over }

// ListsBoth reports whether the node's record must have the old and new keys.
func (h *Rotation) ListsBoth() bool {
	return h.IsActive() && h.Phase != Staging && h.Phase != Withdrawing
}

// IsGoingBack reports whether the rotation will end with the old keys.
func (h *Rotation) IsGoingBack() bool { return h.Aborted || h.Failure != Fault{} }

// Advance ends the present phase.
func (h *Rotation) Advance() {
	switch {
	case h.Phase == Announcing && h.Hold > 0:
		h.startHold(time.Now())
		return
	case h.Phase == Holding:
		h.leaveHold()
		return
	}
	next := map[Phase]Phase{
		Staging: Announcing, Announcing: Swapping, Swapping: Draining, Restoring: Draining,
		Draining: Withdrawing, Revoking: Withdrawing, Withdrawing: Over,
	}[h.Phase]
	if h.Phase == Draining && h.RevokeOld && !h.IsGoingBack() {
		next = Revoking
	}
	h.Phase, h.Trouble = next, Fault{}
}

// Fail turns the rotation back or, if there is no way back, notes the trouble.
func (h *Rotation) Fail(err error) {
	fault := Fault{err.Error(), hint.Of(err)}
	if h.turnBack() {
		h.Failure = fault
	} else {
		h.Trouble = fault
	}
}

// Abort turns the rotation back, unless the old keys may be past use.
func (h *Rotation) Abort() error {
	switch {
	case !h.IsActive():
		return hint.With(errors.New("no host key rotation is running on this node"), "see how the last one ended with --status")
	case h.IsGoingBack():
		h.Trouble = Fault{}
	case h.turnBack():
		h.Aborted = true
	default:
		return hint.With(errors.New("it is too late to abort: sshd serves the new keys, and the old ones may be revoked or withdrawn"),
			"let it finish; to finish without a signer, give --skip for each signer")
	}
	return nil
}

func (h *Rotation) turnBack() bool {
	switch {
	case h.IsGoingBack():
		return false
	case h.Phase == Staging, h.Phase == Announcing, h.Phase == Holding:
		h.Phase = Withdrawing
	case h.Phase == Swapping, h.Phase == Draining:
		h.Phase = Restoring
	default:
		return false
	}
	return true
}

// Peers is what a node knows of who can be reached.
type Peers struct {
	Self  trust.Key
	Alive func(trust.Key) bool
	// Settled is false while Alive may lack nodes only because the agent is new.
	Settled bool
}

// IsCutOff reports whether there are peers to hear from, and none is heard.
// Their silence then says more about this node than about them.
func (h *Rotation) IsCutOff(view *trust.View, peers Peers) bool {
	others := slices.DeleteFunc(slices.Clone(view.Nodes), func(n *trust.Node) bool { return n.Key == peers.Self })
	return !slices.ContainsFunc(others, func(n *trust.Node) bool { return peers.Alive(n.Key) }) &&
		slices.ContainsFunc(others, func(n *trust.Node) bool { return !slices.Contains(h.Skipped, n.Key) })
}

// Installers says which nodes have the new keys in their known_hosts.
func (h *Rotation) Installers(view *trust.View, peers Peers) (states []rotation.NodeState) {
	mark, cutOff := trust.HostKeyMark(peers.Self, h.ID), h.IsCutOff(view, peers)
	for _, node := range view.Nodes {
		state := rotation.NodeState{Node: string(node.Name), State: rotation.Waiting}
		switch {
		case node.Progress.Has(mark):
			state.State = rotation.Done
		case slices.Contains(h.Skipped, node.Key):
			state.State = rotation.Skipped
		case peers.Alive(node.Key):
		case !peers.Settled:
			state.Detail = "not heard from since this agent started"
		case cutOff:
			state.Detail = "this node is cut off from every peer"
		default:
			state.State, state.Detail = rotation.Skipped, "unreachable; it gets the new keys when it is back"
		}
		states = append(states, state)
	}
	return states
}

// Revokers returns the signers that may be asked to revoke the old keys.
func (h *Rotation) Revokers(view *trust.View) (signers []*trust.Node) {
	for _, key := range view.Signers {
		if node := view.NodeByKey(key); node != nil && !slices.Contains(h.Skipped, key) {
			signers = append(signers, node)
		}
	}
	return signers
}

// WhyNotRevoke says why a node may not have one of its own keys revoked, or "".
func WhyNotRevoke(view *trust.View, self trust.Key, key sshkey.Key) string {
	proved := false
	for _, node := range slices.Concat(view.Nodes, view.Displaced) {
		for _, listed := range node.Record.HostKeys {
			if listed.Key != key || !view.Fleet.ID().Proved(node.Key, listed) {
				continue // Anyone can list a public key.
			}
			if proved = true; node.Key != self {
				return string(node.Name) + " has it too"
			}
		}
	}
	if !proved {
		return "this node cannot prove that it holds it"
	}
	return ""
}

// Report says where the rotation stands.
func (h *Rotation) Report(view *trust.View, peers Peers) rotation.Report {
	phase := phases[h.Phase]
	report := rotation.Report{Title: h.title(), Active: h.IsActive(), Step: phase.step, Steps: 3, Doing: phase.doing}
	switch {
	case h.Trouble != Fault{}:
		report.Fault = fmt.Sprintf("cannot %s: %s", phase.doing, h.Trouble.Message)
		if h.Failure != (Fault{}) {
			report.Fault = h.Failure.Message + "; and " + report.Fault
		}
		report.Hint = "fix the cause; the agent keeps trying, and sshd's keys stay published"
	case h.Phase == Over && h.Failure != Fault{}:
		report.Fault, report.Hint = "the host keys were not rotated: "+h.Failure.Message, h.Failure.Hint
		if report.Hint == "" {
			report.Hint = "fix the cause, and rotate again"
		}
	case h.Phase == Announcing:
		report.Nodes = h.Installers(view, peers)
		if h.Hold > 0 {
			report.Doing += ", and then hold both"
		}
	case h.Phase == Over && h.RevokeOld && !h.Aborted:
		report.Notes = []string{"ssh with VerifyHostKeyDNS takes an SSHFP record before @revoked, so delete any records of the old keys"}
	case h.Phase == Holding:
		report.HoldUntil = h.HoldUntil
	case h.Phase == Revoking:
		for _, signer := range h.Revokers(view) {
			report.Nodes = append(report.Nodes, rotation.NodeState{Node: string(signer.Name), State: rotation.Waiting, Detail: "this signer has not answered"})
		}
	}
	return report
}

func (h *Rotation) title() string {
	switch {
	case h.ID == "":
		return "this node's host keys have never been rotated"
	case h.IsActive() && h.IsGoingBack():
		return "undoing the host key rotation"
	case h.IsActive():
		return "rotating the host keys"
	case h.Aborted:
		return "the rotation was aborted: the old host keys stay"
	case h.IsGoingBack():
		return "the rotation failed: the old host keys stay"
	}
	var keys []string
	for _, key := range h.Keys {
		keys = append(keys, key.New.Fingerprint())
	}
	title := "the rotation is done: the host keys are now " + strings.Join(keys, ", ")
	switch {
	case len(h.Unrevoked) > 0:
		title += `; not revoked, and left for "trustctl key revoke" on a signer: ` + strings.Join(h.Unrevoked, ", ")
	case h.RevokeOld:
		title += "; the old ones are revoked"
	}
	return title
}
