package roles

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/slice"
	"github.com/trustctl/trustctl/internal/trust"
)

// traits lists all that signers have given a node.
func traits(view *trust.View, node *trust.Node) (all []string) {
	if !view.IsDisplaced(node) {
		for _, name := range node.AllNames() {
			all = append(all, "the name "+string(name))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(node.Admission.Labels)) {
		all = append(all, "the label "+key+"="+node.Admission.Labels[key])
	}
	for _, address := range node.Addresses {
		all = append(all, "the address "+address.String())
	}
	for _, name := range node.SharedNames {
		all = append(all, "the shared name "+name.String())
	}
	for _, network := range node.Admission.Networks {
		all = append(all, "permission to request addresses in "+network.String())
	}
	if duration := node.Admission.Ephemeral; duration > 0 {
		all = append(all, "removal once it is unreachable for "+duration.String())
	}
	return all
}

func nodeEffects(before, after *trust.View, kept []trust.Key) (effects []string) {
	add := func(outcome string, node *trust.Node, what string, items []string) {
		effects = append(effects, fmt.Sprintf("%s: %s (key %s) %s%s", outcome, node.Name, node.Key, what, strings.Join(items, ", ")))
	}
	for _, node := range slices.Concat(before.Nodes, before.Displaced) {
		later := after.NodeByKey(node.Key)
		if later == nil {
			add("void", node, "leaves the fleet", nil)
			continue
		}
		had, has := traits(before, node), traits(after, later)
		if lost := slice.Without(had, has); len(lost) > 0 {
			add("void", node, "loses ", lost)
		}
		if regained := slice.Without(has, had); len(regained) > 0 {
			add("back", later, "regains ", regained)
		}
	}
	for _, node := range slices.Concat(after.Nodes, after.Displaced) {
		if slices.Contains(kept, node.Key) {
			add("kept", node, "stays, with ", traits(after, node))
		} else if before.NodeByKey(node.Key) == nil {
			add("back", node, "is a member again, with ", traits(after, node))
		}
	}
	return effects
}

func bundleEffects(before, after *trust.View) (effects []string) {
	onlyIn := func(view, other *trust.View, format string) {
		for _, bundle := range slices.Sorted(maps.Keys(view.Bundles)) {
			for _, ca := range view.Bundles[bundle] {
				if !slices.ContainsFunc(other.Bundles[bundle], ca.Equal) {
					effects = append(effects, fmt.Sprintf(format, ca.Subject, pki.Fingerprint(ca.Raw), bundle))
				}
			}
		}
	}
	onlyIn(before, after, "void: the CA %q (%s) leaves bundle %s")
	onlyIn(after, before, "back: the CA %q (%s) returns to bundle %s")
	return effects
}

func sshCAEffects(before, after *trust.View) (effects []string) {
	onlyIn := func(view, other *trust.View, format string) {
		for _, ca := range view.SSHAuthorities() {
			effect := fmt.Sprintf(format, ca.Key.Fingerprint())
			if !slices.ContainsFunc(other.SSHAuthorities(), func(a trust.SSHAuthority) bool { return a.Key == ca.Key }) && !slices.Contains(effects, effect) {
				effects = append(effects, effect)
			}
		}
	}
	onlyIn(before, after, "void: the SSH CA %s leaves known_hosts")
	onlyIn(after, before, "back: the SSH CA %s returns to known_hosts")
	return effects
}

// sshCAWarnings is for the signer that holds the SSH CA, whose key no dismissal takes away.
func sshCAWarnings(signer trust.Key, name hostname.Name, after *trust.View, stolen bool) []string {
	var revoke []string
	for _, ca := range after.SSHAuthorities() {
		revoke = append(revoke, fmt.Sprintf(`"trustctl key revoke %s"`, ca.Key.Fingerprint()))
	}
	switch {
	case len(revoke) == 0 || after.SSHCA.Signer != signer:
		return nil
	case stolen:
		return []string{fmt.Sprintf(`%s holds the SSH CA, so the thief can pass for any host that it covers until you run %s, and then "trustctl ssh-ca rotate --hold 0s", on another signer`,
			name, strings.Join(slices.Compact(revoke), " and "))}
	}
	return []string{fmt.Sprintf(`%s holds the SSH CA, so it can pass for any host that the CA covers, and no host certificate is renewed, until you run "trustctl ssh-ca rotate" on another signer`, name)}
}

func revocationEffects(before, after *trust.View) (effects []string) {
	for _, key := range before.RevokedKeys() {
		if !after.IsKeyRevoked(key) {
			effects = append(effects, fmt.Sprintf("void: the revocation of the SSH key %s; revoke it again if you meant it", key.Fingerprint()))
		}
	}
	for _, leaf := range before.RevokedLeaves() {
		if !after.IsSerialRevoked(leaf.Serial) {
			effects = append(effects, fmt.Sprintf("void: the revocation of the certificate with serial %x; revoke it again if you meant it", leaf.Serial))
		}
	}
	return effects
}

// otherEffects covers the void statements that no list of nodes or CAs shows.
func (p *Planner) otherEffects(signer trust.Key, standing upheld) (effects []string) {
	others := map[trust.Kind]int{}
	for _, entry := range p.set {
		slot := entry.Slot()
		if slot.Author != signer || slot.Kind.ByNode() || standing[slot] != nil && standing[slot].Hash() == entry.Hash() {
			continue
		}
		switch body := entry.Body().(type) {
		case *trust.Admission, *trust.SharedNames, *trust.Grant, *trust.Removal, *trust.Authority, *trust.CRL, *trust.JoinRule:
		case *trust.Revocation:
			if len(body.SSHKey)+len(body.Leaves) == 0 {
				effects = append(effects, fmt.Sprintf("void: the revocation of the certificate key %x; revoke it again if you meant it", body.CertificateKey))
			}
		case *trust.Issued:
			effects = append(effects, fmt.Sprintf("void: its later notes of certificates for %s, which revoking that node will miss", p.describe(slot.Subject.Node)))
		case *trust.Issuer:
			effects = append(effects, fmt.Sprintf("void: its change to who issues for bundle %s, and how", body.Bundle))
		case *trust.SSHCA:
			effects = append(effects, "void: its change to who holds the SSH CA, and on what terms")
		default:
			others[slot.Kind]++
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(others)) {
		effects = append(effects, fmt.Sprintf("void: each later %s (%d in all)", kind, others[kind]))
	}
	return effects
}

// filesToMove names what a bundle's next issuer needs from signer.
func (p *Planner) filesToMove(signer trust.Key, bundle trust.BundleName) string {
	parts := []string{fmt.Sprintf("private/issuer-%s-*.json", bundle)}
	for _, other := range slices.Sorted(maps.Keys(p.view.Issuers)) {
		if p.view.Issuers[other].Signer == signer && strings.HasPrefix(string(other), string(bundle)+"-") {
			parts = append(parts, fmt.Sprintf("(but not issuer-%s-*.json)", other))
		}
	}
	if slices.ContainsFunc(trust.InForce[*trust.OutsideList](p.view, trust.Key{}), func(list *trust.OutsideList) bool { return list.Signer == signer }) {
		parts = append(parts, "and, as docs/signers.md says and overwriting none, its private/issuer-outside.*.json")
	}
	return strings.Join(parts, " ")
}

func (p *Planner) warnings(signer trust.Key, standing upheld, after *trust.View, voids bool) (warnings []string) {
	name := p.nameOf(signer)
	for _, bundle := range slices.Sorted(maps.Keys(p.view.Issuers)) {
		later := after.Issuers[bundle]
		if p.view.Issuers[bundle].Signer != signer || later != nil && later.Signer != signer {
			continue
		}
		fix := fmt.Sprintf(`move its %s to private/ in another signer's data_dir, leaving no copy, and run "trustctl ca init %[2]s" there; or, without that file, "trustctl ca rotate %[2]s"`,
			p.filesToMove(signer, bundle), bundle)
		if later == nil {
			fix = fmt.Sprintf(`run "trustctl ca init %s" on another signer`, bundle)
		} else if voids {
			fix = fmt.Sprintf(`run "trustctl ca rotate %s" on another signer; the thief has the present CA`, bundle)
		}
		warnings = append(warnings, fmt.Sprintf("%s issues for bundle %s, so no certificate is issued or renewed until you %s", name, bundle, fix))
	}
	warnings = append(warnings, sshCAWarnings(signer, name, after, voids)...)
	if !voids {
		return warnings
	}
	for _, entry := range p.set {
		slot := entry.Slot()
		node := after.NodeByKey(slot.Subject.Node)
		if slot.Author != signer || node == nil || slot.Kind != trust.KindAdmission || standing[slot] != nil && standing[slot].Hash() == entry.Hash() {
			continue
		}
		// A signer that changes a node signs its whole admission anew.
		for _, other := range p.set {
			if rival := other.Slot(); rival.Kind == slot.Kind && rival.Subject == slot.Subject && rival.Author != signer && other.Seen.After(entry.Seen) {
				warnings = append(warnings, fmt.Sprintf("%s changed %s after %s did, so what it found there stands: check that node",
					p.nameOf(rival.Author), p.describe(node.Key), name))
			}
		}
	}
	if slices.ContainsFunc(after.Nodes, func(node *trust.Node) bool { return p.view.IsRemoved(node.Key) }) {
		warnings = append(warnings, "a node that you removed, revoked or rebuilt since that time comes back with its old keys: "+
			"give --keep for a rebuilt one, and remove or revoke the others again")
	}
	if after.NodeByKey(signer) != nil {
		warnings = append(warnings, fmt.Sprintf(`%s stays an ordinary node; to remove it from the fleet, run "trustctl node revoke %[1]s" on a signer`, name))
	}
	return warnings
}
