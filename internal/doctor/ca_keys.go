package doctor

import (
	"context"
	"os"
	"regexp"
	"slices"

	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/problem"
	"github.com/trustctl/trustctl/internal/trust"
)

const caKeyLeft problem.Code = "ca-key-left"

// caKeyFile matches the file of an X.509 or SSH CA, and not the record of what it issued.
var caKeyFile = regexp.MustCompile(`^issuer-.+[-.][0-9a-f]{16}\.json$`)

// checkLeftCAKeys is for a signer that was removed: it is now guarded like any other node.
func checkLeftCAKeys(_ context.Context, r *run) {
	if r.fleet == nil || slices.Contains(r.fleet.Signers, r.fleet.Self) {
		return
	}
	dir := datadir.Dir(r.settings.DataDir)
	entries, err := os.ReadDir(dir.Private(""))
	if err != nil && len(trust.InForce[*trust.Dismissal](r.fleet.View, r.fleet.Self)) > 0 {
		r.skip(err.Error()+"; run as root", caKeyLeft)
	}
	var paths []string
	for _, entry := range entries {
		if caKeyFile.MatchString(entry.Name()) {
			paths = append(paths, dir.Private(entry.Name()))
		}
	}
	if len(paths) > 0 {
		r.on(r.self).add(&r.report.Advice, caKeyLeft, caKeyLeft,
			"this node is no signer, but whoever breaks into it can issue certificates with the CA in "+some(paths),
			"Hand each bundle's files to the signer that is to issue, as docs/signers.md says. Delete the file of a CA which is no longer used.")
	}
}
