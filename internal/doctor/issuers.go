package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/trustctl/trustctl/internal/problem"
)

const issuerGone problem.Code = "issuer-gone"

// checkIssuers finds what would otherwise show only at the next renewal, months away.
func checkIssuers(_ context.Context, r *run) {
	if r.fleet == nil {
		r.skip("bundles cannot be checked without the fleet", issuerGone)
		return
	}
	for _, bundle := range slices.Sorted(maps.Keys(r.fleet.Issuers)) {
		if signer := r.fleet.Issuers[bundle].Signer; !slices.Contains(r.fleet.Signers, signer) {
			r.find(issuerGone, fmt.Sprintf("%s issued for bundle %s and is no longer a signer, so no certificate is issued or renewed", r.fleet.NameOf(signer), bundle),
				fmt.Sprintf(`Move its CA's file to a signer, as docs/signers.md says, and run "trustctl ca init %s" there. If that file is lost or stolen, run "trustctl ca rotate %[1]s".`, bundle))
		}
	}
}
