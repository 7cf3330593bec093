// Package preflight finds what would break if a bundle's CA were replaced. Each node
// looks at itself, and the issuer puts the answers together. It changes nothing.
package preflight

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/trust"
)

// checkCall is what a signer asks of a node.
var checkCall = rpc.Method[request, answer]{Name: "rotation-check"}

type request struct {
	Bundle trust.BundleName `cbor:"1,keyasint"`
	// CA is the one to be retired, in DER.
	CA []byte `cbor:"2,keyasint"`
	// OnlyUnmanaged leaves out every other check.
	OnlyUnmanaged bool `cbor:"3,keyasint,omitempty"`
	// NewCA is in DER, and empty for one that trustctl is yet to make.
	NewCA   []byte      `cbor:"4,keyasint,omitempty"`
	Skipped []trust.Key `cbor:"5,keyasint,omitempty"`
}

type answer struct {
	Stops     []Finding `cbor:"1,keyasint,omitempty"`
	Unchecked []Finding `cbor:"2,keyasint,omitempty"`
	Restarts  []string  `cbor:"3,keyasint,omitempty"`
	// Leases are the addresses of the API servers that use this member's etcd, if SawLeases.
	Leases    []netip.Addr `cbor:"4,keyasint,omitempty"`
	SawLeases bool         `cbor:"5,keyasint,omitempty"`
	// Covered are the node's addresses, if it restarts an API server.
	Covered []netip.Addr `cbor:"6,keyasint,omitempty"`
}

// A Check names what a finding is about. The values are in calls and in JSON.
type Check string

const (
	// CheckRequest is for what the issuer refuses without asking any node.
	CheckRequest    Check = "request"
	checkAgent      Check = "agent"
	checkFiles      Check = "files"
	checkCommand    Check = "command"
	checkReady      Check = "ready"
	checkEtcd       Check = "etcd"
	checkLeftBehind Check = "left-behind"
	checkUnmanaged  Check = "unmanaged"
)

// A Finding may be a node's own word, and must be escaped wherever it is shown.
type Finding struct {
	// Node is set by the issuer, and is empty for the whole cluster.
	Node    string `cbor:"1,keyasint,omitempty" json:"node,omitempty"`
	Check   Check  `cbor:"2,keyasint"           json:"check"`
	Message string `cbor:"3,keyasint"           json:"message"`
	Remedy  string `cbor:"4,keyasint,omitempty" json:"remedy,omitempty"`
}

// Findings describes those of errs that are not nil, with their hints as remedies.
func (c Check) Findings(errs ...error) (found []Finding) {
	for _, err := range errs {
		if err != nil {
			found = append(found, Finding{Check: c, Message: err.Error(), Remedy: hint.Of(err)})
		}
	}
	return found
}

func (f Finding) String() string {
	if f.Node == "" {
		return f.Message
	}
	return f.Node + ": " + f.Message
}

// A Report is what "ca rotate --dry-run --json" prints, so fields may be added and never changed.
type Report struct {
	Steps []string   `json:"steps"`
	Nodes []NodePlan `json:"nodes"`
	// Stops keep the rotation from starting. Warnings do not.
	Stops     []Finding `json:"stops"`
	Warnings  []Finding `json:"warnings"`
	Unchecked []Finding `json:"unchecked"`
	// Notes are for after the rotation.
	Notes []string `json:"notes"`
}

// A NodePlan is one affected node's part.
type NodePlan struct {
	Node  string    `json:"node"`
	State NodeState `json:"state"`
	// Restarts names etcd, its further instances, its clients and on_change.
	Restarts []string `json:"restarts"`
}

// A NodeState says whether a node could do its part.
type NodeState string

const (
	ready     NodeState = "ready"
	failed    NodeState = "failed"
	skipped   NodeState = "skipped"
	unchecked NodeState = "unchecked"
)

// Err returns why the rotation must not start, or nil.
func (r Report) Err() error {
	if len(r.Stops) == 0 {
		return nil
	}
	const most = 10
	lines := []string{"the rotation would not work, so nothing is changed:"}
	for _, stop := range r.Stops[:min(len(r.Stops), most)] {
		lines = append(lines, "  "+stop.String())
		if stop.Remedy != "" {
			lines = append(lines, "    remedy: "+stop.Remedy)
		}
	}
	if len(r.Stops) > most {
		lines = append(lines, fmt.Sprintf("  and %d more", len(r.Stops)-most))
	}
	return hint.With(errors.New(strings.Join(lines, "\n")), "fix each of these; --dry-run checks again, and shows the whole plan")
}
