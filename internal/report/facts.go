// Package report makes one HTML page on a fleet's trust, for a person who has no access to it.
//
// It judges little: what is a fault comes from doctor, and where a rotation stands from its
// feature. [Gather] asks them, and [Render] only arranges the answers, with no I/O and no clock.
package report

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/user"
	"slices"
	"time"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/control"
	"github.com/trustctl/trustctl/internal/control/nodeview"
	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/doctor"
	"github.com/trustctl/trustctl/internal/gossipkey"
	"github.com/trustctl/trustctl/internal/history"
	"github.com/trustctl/trustctl/internal/pki/issuer"
	"github.com/trustctl/trustctl/internal/rotation"
	"github.com/trustctl/trustctl/internal/rpc"
	"github.com/trustctl/trustctl/internal/signer"
	"github.com/trustctl/trustctl/internal/ssh/hostkeys"
	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/internal/version"
)

// Facts are all that a page is made from.
type Facts struct {
	Made time.Time
	// User ran the command, and Version is the command's.
	User, Version string
	Fleet         *nodeview.State
	Doctor        doctor.Report
	// Rotations may hold some that are over. OwnRotationRead says that this node's host keys are among them.
	Rotations       []rotation.Report
	OwnRotationRead bool
	Removed         []trust.RemovedNode
	// Tokens are what this node lists as a signer, if TokensRead.
	Tokens     []signer.ListedToken
	TokensRead bool
	// The page lists events from Since on. History has earlier ones too, and is zero if it could not be read.
	Since   time.Time
	History history.Listing
	Members map[trust.Key]history.Facts
	// Gaps say what could not be gathered, and why.
	Gaps []string
}

// Gather collects the facts on this node. It fails only without the fleet: all else
// that it cannot get becomes a gap.
func Gather(ctx context.Context, settings *config.Config, since time.Time) (*Facts, error) {
	dir := datadir.Dir(settings.DataDir)
	fleet, err := nodeview.Load(ctx, dir, nodeview.KeptFiles(settings)...)
	if err != nil {
		return nil, err
	}
	f := &Facts{Made: time.Now(), User: userName(), Version: version.Text(), Fleet: fleet, Since: since}
	if f.Removed, err = nodeview.LoadRemoved(ctx, dir, fleet.View); !f.got("the names of revoked nodes", err) {
		f.Removed = fleet.RemovedNodes(nil)
	}
	if slices.Contains(fleet.Signers, fleet.Self) {
		f.Tokens, err = control.Call(ctx, dir, signer.ListTokensCall, rpc.None{})
		f.TokensRead = f.got("this signer's counted tokens", err)
	}
	if f.History, err = nodeview.LoadEvents(ctx, dir, history.Query{}); f.got("the history, and so changes of host keys", err) {
		f.Members, err = nodeview.LoadFacts(ctx, dir)
		f.got("admissions and the ages of keys", err)
	}
	f.gatherRotations(ctx, dir)
	f.Doctor, err = doctor.Run(ctx, settings)
	return f, err
}

// got reports whether err is nil, and otherwise notes the gap.
func (f *Facts) got(what string, err error) bool {
	if err != nil {
		f.Gaps = append(f.Gaps, fmt.Sprintf("%s: %v", what, err))
	}
	return err == nil
}

func (f *Facts) gatherRotations(ctx context.Context, dir datadir.Dir) {
	alive := func(node trust.Key) bool { return f.Fleet.Alive[node] }
	for _, bundle := range slices.Sorted(maps.Keys(f.Fleet.Issuers)) {
		if terms := f.Fleet.Issuers[bundle]; terms.Rotation.IsActive() {
			// The agent adds only the machines that are no members.
			state, err := control.Call(ctx, dir, issuer.RotationCall, bundle)
			if !f.got(fmt.Sprintf("outside machines in the rotation of %s", bundle), err) {
				state = rotation.OfCA(f.Fleet.View, terms, alive)
			}
			f.Rotations = append(f.Rotations, state)
		}
	}
	if f.Fleet.SSHCA.IsRotating() {
		f.Rotations = append(f.Rotations, rotation.OfSSHCA(f.Fleet.View, alive))
	}
	if state, err := control.Call(ctx, dir, gossipkey.StatusCall, rpc.None{}); f.got("the rotation of the gossip key", err) {
		f.Rotations = append(f.Rotations, state)
	}
	if state, err := control.Call(ctx, dir, hostkeys.StatusCall, rpc.None{}); f.got("the details of this node's host key rotation", err) {
		state.Title += " of " + f.Fleet.NameOf(f.Fleet.Self)
		f.Rotations, f.OwnRotationRead = append(f.Rotations, state), true
	}
}

func userName() string {
	name := fmt.Sprintf("user %d", os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if caller := os.Getenv("SUDO_USER"); caller != "" && caller != name {
		return fmt.Sprintf("%s (as %s)", caller, name)
	}
	return name
}
