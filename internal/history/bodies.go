package history

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trustctl/trustctl/internal/slice"
	"github.com/trustctl/trustctl/internal/ssh/sshkey"
	"github.com/trustctl/trustctl/internal/trust"
)

// describeBody gives an edit its type, subject and detail. The type is empty where nothing of note has changed.
func (r *Recorder) describeBody(edit trust.Edit) Event {
	switch body := edit.After.Body().(type) {
	case *trust.Appointment:
		return Event{Type: SignerAdded}
	case *trust.Dismissal:
		return dismissal(body)
	case *trust.Admission:
		return admission(before[*trust.Admission](edit), body)
	case *trust.Removal:
		return removal(before[*trust.Removal](edit), body)
	case *trust.Grant:
		return addressGrant(body)
	case *trust.SharedNames:
		return Event{Type: SharedNamesChanged, Detail: difference(sharedTraits(before[*trust.SharedNames](edit)), sharedTraits(body))}
	case *trust.Revocation:
		return revocation(body)
	case *trust.Authority:
		return Event{Type: either(body.Retired, CARemoved, CAAdded), Subject: string(body.Bundle), Detail: fmt.Sprintf("bundle %s: %s", body.Bundle, describeCA(body.Certificate))}
	case *trust.Issuer:
		return r.issuer(before[*trust.Issuer](edit), body)
	case *trust.SSHCA:
		return r.sshCA(before[*trust.SSHCA](edit), body)
	case *trust.CertGrant:
		return Event{Type: either(body.Withdrawn, CertWithdrawn, CertGranted), Subject: string(body.Name), Detail: fmt.Sprintf("%s: %s", body.Name, join(grantTraits(body)))}
	case *trust.OutsideHost:
		return outsideHost(before[*trust.OutsideHost](edit), body)
	case *trust.FleetSettings:
		return Event{Type: FleetSettingsSet, Detail: difference(settingTraits(before[*trust.FleetSettings](edit)), settingTraits(body))}
	case *trust.JoinRule:
		return joinRule(body)
	case *trust.GossipKey:
		// Each signer has a slot, and only the last step changes who can read packets.
		return Event{Type: either(body.Step == trust.GossipRetire, GossipKeyChanged, ""), Detail: fmt.Sprintf("key %d is the only one accepted", body.New.Number)}
	}
	slot := edit.After.Slot()
	return Event{Type: Other, Subject: slot.Subject.Topic, Detail: strings.TrimSpace(fmt.Sprintf("%s %s", slot.Kind, slot.Subject.Topic))}
}

// before returns what counted before an edit, or nil.
func before[Body trust.Body](edit trust.Edit) (body Body) {
	if edit.Before != nil {
		body, _ = edit.Before.Body().(Body)
	}
	return body
}

func either[Value any](condition bool, yes, no Value) Value {
	if condition {
		return yes
	}
	return no
}

func dismissal(d *trust.Dismissal) Event {
	switch d.Before {
	case trust.Always:
		return Event{Type: SignerRemoved, Detail: "all that it signed stands"}
	case 0:
		return Event{Type: SignerRemoved, Detail: fmt.Sprintf("%d of its statements stand", len(d.Upheld))}
	}
	return Event{Type: SignerRemoved, Detail: "what it signed is void from " + timeOf(d.Before).Format(time.RFC3339)}
}

func admission(old, now *trust.Admission) Event {
	if old == nil {
		return Event{Type: Admitted, Detail: join(admissionTraits(now))}
	}
	had, has := admissionTraits(old), admissionTraits(now)
	if old.Name != now.Name {
		return Event{Type: Renamed, Subject: string(old.Name), Detail: difference(had, has)}
	}
	return Event{Type: either(slices.Equal(had, has), "", Changed), Detail: difference(had, has)}
}

func admissionTraits(a *trust.Admission) []string {
	return slices.Concat(each("name", a.Name), each("additional name", a.Names...), each("label", a.Labels.Pairs()...), each("network", a.Networks...), unlessZero("ephemeral", a.Ephemeral))
}

func removal(old, now *trust.Removal) (event Event) {
	switch {
	case now.Readmitted != 0 && (old == nil || old.Readmitted != now.Readmitted):
		event = Event{Type: Readmitted, Detail: "the node stays revoked, but rules may admit its names again"}
	case now.Revoked:
		event = Event{Type: Revoked, Detail: "out for good, and its keys with it"}
	default:
		event = Event{Type: Removed, Detail: "out for good"}
	}
	if len(now.Names) > 0 && now.Names[0].Valid() {
		event.Node = now.Names[0] // for a node that this one never knew
	}
	return event
}

func addressGrant(g *trust.Grant) Event {
	how := map[trust.GrantState]string{
		trust.GrantDialled: "the node asked for it", trust.GrantNamed: "an operator gave it",
		trust.GrantLapsed: "the node left it, or another has it", trust.GrantBarred: "an operator took it away",
	}[g.State]
	return Event{Type: either(g.State.Holds(), AddressGranted, AddressRemoved), Subject: g.Address.String(), Detail: fmt.Sprintf("%s: %s", g.Address, cmp.Or(how, "no longer held"))}
}

func sharedTraits(s *trust.SharedNames) []string {
	if s == nil {
		return nil
	}
	return each("shared name", s.Names...)
}

func revocation(r *trust.Revocation) Event {
	event := Event{Type: KeyRevoked, NodeKey: r.AskedBy}
	var traits []string
	if key, err := sshkey.FromWire(r.SSHKey); err == nil {
		event.Subject = key.Fingerprint()
		traits = each("SSH key", event.Subject)
	} else if r.CertificateKey != (trust.KeyHash{}) {
		event.Subject = fmt.Sprintf("SHA256:%x", r.CertificateKey)
		traits = each("certificate key", event.Subject)
	}
	for _, leaf := range r.Leaves {
		traits = append(traits, fmt.Sprintf("serial %X", leaf.Serial))
	}
	event.Detail = either(r.AskedBy != trust.Key{}, "the node gave up ", "") + join(traits)
	return event
}

func describeCA(der []byte) string {
	text := fmt.Sprintf("CA SHA256:%x", sha256.Sum256(der))
	if ca, err := x509.ParseCertificate(der); err == nil {
		text += fmt.Sprintf(" (%.200s)", ca.Subject)
	}
	return text
}

func (r *Recorder) issuer(old, now *trust.Issuer) Event {
	traits := func(i *trust.Issuer) []string {
		if i == nil {
			return nil
		}
		return slices.Concat(each("issuer", r.signerName(i.Signer)), []string{describeCA(i.Certificate)}, flag("by cfssl", i.Remote), each("lifetime", i.Lifetime),
			each("SAN", i.AltNames...), each("SAN", i.AltAddresses...), flag("all members' SANs", i.AllMemberSANs))
	}
	had, has := traits(old), traits(now)
	event := Event{Type: either(slices.Equal(had, has), "", IssuerSet), Subject: string(now.Bundle), Detail: difference(had, has)}
	if turn := now.Rotation; turn != nil && old != nil && (old.Rotation == nil || old.Rotation.Mark() != turn.Mark() || old.Rotation.Step != turn.Step) {
		event.Type, event.Detail = CARotation, stepOf(turn)+" "+describeCA(turn.To.Issuing)
	}
	event.Detail = fmt.Sprintf("bundle %s: %s", now.Bundle, event.Detail)
	return event
}

func stepOf(turn *trust.Rotation) string {
	return either(turn.IsActive(), fmt.Sprintf("step %d", turn.Step), "done") + either(turn.Aborted, ", back to", ", to")
}

func (r *Recorder) sshCA(old, now *trust.SSHCA) Event {
	keys := func(ca trust.SSHAuthority) []string {
		return either(ca.Exists(), []string{ca.Key.Fingerprint()}, []string{})
	}
	describe := func(c *trust.SSHCA) string {
		terms := slices.Concat(each("hosts", c.To().Hosts...), each("port", c.Ports...), each("issuer", r.signerName(c.Signer)), each("lifetime", c.Lifetime))
		return fmt.Sprintf("%s %s; %s", stepOf(&c.Rotation), join(keys(c.To())), join(terms))
	}
	if old != nil && describe(old) == describe(now) {
		return Event{}
	}
	return Event{Type: SSHCASet, Old: keys(now.From()), New: keys(now.To()), Detail: describe(now)}
}

func grantTraits(g *trust.CertGrant) []string {
	return slices.Concat(each("bundle", g.Bundle), each("CN", g.CommonName), each("usage", g.Usage), each("SAN", g.Names...), each("SAN", g.Addresses...))
}

func outsideHost(old, now *trust.OutsideHost) Event {
	describe := func(h *trust.OutsideHost) (keys, traits []string) {
		keys = []string{}
		if h == nil {
			return keys, nil
		}
		for i, line := range h.Lines() {
			keys = append(keys, line.Key.Fingerprint())
			traits = append(traits, either(i < len(h.Keys), "key ", "authority ")+keys[i])
		}
		return keys, slices.Concat(traits, each("name", h.Names...), flag("only where targeted", h.Targeted))
	}
	oldKeys, had := describe(old)
	keys, has := describe(now)
	return Event{Type: either(now.Removed, OutsideHostRemoved, OutsideHostSet), Subject: now.Host, Old: oldKeys, New: keys, Detail: fmt.Sprintf("%.200s: %s", now.Host, difference(had, has))}
}

func settingTraits(s *trust.FleetSettings) []string {
	if s == nil {
		return nil
	}
	return slices.Concat(unlessZero("target", s.Target.Expression), unlessZero("target type", s.Target.Type), each("alias", s.Aliases...),
		flag("short names", s.ShortNames), unlessZero("short name target", s.ShortNameTarget.Expression), unlessZero("short name target type", s.ShortNameTarget.Type),
		flag("localhost", s.IncludeLocalhost), flag("no addresses", s.OmitAllAddresses), each("no addresses of", s.OmitAddressesOf...))
}

// joinRule gives a token's ID, and not the whole hash of its secret.
func joinRule(r *trust.JoinRule) Event {
	event := Event{Type: RuleRemoved, Subject: r.String(), Detail: r.String(), Rule: r.Rule, Token: trust.TokenIDOf(r.Digest)}
	if r.Removed {
		return event
	}
	traits := slices.Concat(unlessZero("issuer", r.Issuer), each("claim", r.Claims...), each("name", r.Name), flag("may replace", r.Replace), each("additional name", r.Names...),
		each("network", r.Networks...), each("label", r.Labels.Pairs()...), unlessZero("ephemeral", r.Ephemeral), each("shared name", r.SharedNames...))
	if !r.Expires.IsZero() {
		traits = append(traits, "until "+r.Expires.UTC().Format(time.RFC3339))
	}
	event.Type, event.Detail = RuleSet, fmt.Sprintf("%s: %s", r, join(traits))
	return event
}

// A trait is one thing that a statement says, in words, so that two statements can be compared.
func each[Value any](what string, values ...Value) (traits []string) {
	for _, value := range values {
		traits = append(traits, fmt.Sprintf("%s %v", what, value))
	}
	return traits
}

func unlessZero[Value comparable](what string, value Value) []string {
	var zero Value
	return either(value == zero, nil, each(what, value))
}

func flag(what string, set bool) []string { return either(set, []string{what}, nil) }

func join(traits []string) string { return cmp.Or(strings.Join(traits, ", "), "none") }

func difference(had, has []string) string {
	var parts []string
	if added := slice.Without(has, had); len(added) > 0 {
		parts = append(parts, "adds "+join(added))
	}
	if dropped := slice.Without(had, has); len(dropped) > 0 {
		parts = append(parts, "drops "+join(dropped))
	}
	return cmp.Or(strings.Join(parts, "; "), "no difference")
}
