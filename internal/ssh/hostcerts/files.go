package hostcerts

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/install"
	"github.com/trustctl/trustctl/internal/node"
	"github.com/trustctl/trustctl/internal/slice"
	"github.com/trustctl/trustctl/internal/ssh/hostkeys"
	"github.com/trustctl/trustctl/internal/ssh/sshcert"
	"github.com/trustctl/trustctl/internal/ssh/sshd"
	"github.com/trustctl/trustctl/internal/ssh/sshkey"
	"github.com/trustctl/trustctl/internal/trust"
)

const backupSuffix = ".before-trustctl"

// files is one look at the host keys and their certificates.
type files struct {
	view    *trust.View
	self    trust.Key
	now     time.Time
	enabled bool
	terms   sshcert.Terms
	server  sshd.Server
	slots   []*slot
	// changed is set once write has changed one of sshd's files.
	changed bool
}

// A slot is the place of one key's certificate.
type slot struct {
	path    string
	key     sshkey.Key
	canSign bool
	// staged is set for a key that a host key rotation keeps for its swap, or for the way back.
	staged bool

	exists bool
	// found is nil unless the file holds a certificate.
	found            *sshcert.Certificate
	isOwn, isForeign bool

	// entitled is set if a signer would certify the key. best is the certificate to keep, or nil.
	entitled bool
	best     *sshcert.Certificate
}

// provedKeys returns the keys of this node's record that a signer would certify.
func (k *Keeper) provedKeys(view *trust.View) (keys []sshkey.Key) {
	if self := view.NodeByKey(k.node.Self()); self != nil && view.SSHCA != nil {
		for _, listed := range self.Record.HostKeys {
			// The agent made the proofs itself, so it need not check them at each change of the view.
			if len(listed.Proof) > 0 && sshcert.CanCertify(listed.Key) && !view.IsKeyRevoked(listed.Key) {
				keys = append(keys, listed.Key)
			}
		}
	}
	return keys
}

// look changes nothing. Beside an error, the result has only what to watch.
func (k *Keeper) look(ctx context.Context, view *trust.View, settings *config.Config) (f *files, err error) {
	f = &files{view: view, self: k.node.Self(), enabled: settings.SSH.Certificates, terms: sshcert.TermsOf(view, k.node.Self())}
	if f.server, err = sshd.Discover(ctx, settings.SSH); err != nil {
		return f, err
	}
	rotation, err := hostkeys.Load(k.node.Dir)
	if err != nil {
		rotation = new(hostkeys.Rotation) // Its own loop reports that, and certificates must not expire for it.
	}
	for _, key := range f.server.Keys {
		if !sshcert.CanCertify(key.Key) {
			continue
		}
		live := &slot{path: sshcert.PathFor(key.Path), key: key.Key, canSign: key.Signer != nil}
		slots := []*slot{live}
		for _, staged := range rotation.StagedFor(key.Path) {
			slots = append(slots, &slot{path: sshcert.PathFor(staged.Path), key: staged.Key, staged: true})
		}
		for _, s := range slots {
			if err := s.read(view); err != nil {
				return f, err
			}
			s.isForeign = live.isForeign // The swap would put it over the other CA's.
		}
		f.slots = append(f.slots, slots...)
	}
	f.now = time.Now()
	proved := k.provedKeys(view)
	for _, s := range f.slots {
		s.entitled = f.enabled && !s.isForeign && len(f.terms.Principals) > 0 && slices.Contains(proved, s.key)
		s.best = f.choose(s, k.renewal.fetched)
	}
	return f, nil
}

func (s *slot) read(view *trust.View) error {
	text, err := install.Read(s.path)
	if s.exists = text != nil; s.exists {
		s.found, _ = sshcert.Parse(text) // A damaged file is replaced, with a backup.
	}
	s.isOwn = s.found.IsOf(view.Fleet.ID())
	s.isForeign = s.found != nil && !s.isOwn && !isTrusted(view, s.found.CA)
	return err
}

func isTrusted(view *trust.View, ca sshkey.Key) bool {
	return slices.ContainsFunc(view.SSHAuthorities(), func(a trust.SSHAuthority) bool { return a.Key == ca })
}

// choose returns the certificate that a slot is to hold, or nil. One on outdated terms
// is better than none while the signer is away.
func (f *files) choose(s *slot, fetched []*sshcert.Certificate) (best *sshcert.Certificate) {
	if !f.enabled || s.isForeign || f.isUncovered() {
		return nil
	}
	known := slices.Clone(fetched)
	for _, other := range f.slots {
		if other.isOwn {
			known = append(known, other.found)
		}
	}
	for _, c := range known {
		if c.Key != s.key || !isTrusted(f.view, c.CA) || f.view.IsKeyRevoked(c.Key) || !f.now.Before(c.WithdrawAt()) {
			continue
		}
		if best == nil || c.Meets(f.terms) && !best.Meets(f.terms) || c.Meets(f.terms) == best.Meets(f.terms) && c.NotAfter().After(best.NotAfter()) {
			best = c
		}
	}
	return best
}

// isUncovered reports whether the node is to have no certificate, and does not merely wait for the CA.
func (f *files) isUncovered() bool {
	if ca := f.view.SSHCA; ca == nil || !ca.To().Exists() {
		return true
	}
	return f.view.IssuingSSHAuthority().Exists() && len(f.terms.Principals) == 0
}

// isDue reports whether the signer should be asked.
func (f *files) isDue() bool {
	return slices.ContainsFunc(f.slots, func(s *slot) bool {
		return s.entitled && (s.best == nil || !s.best.Meets(f.terms) || !f.now.Before(s.best.RenewAt()))
	})
}

// own returns the slots in which sshd is to find a certificate of the fleet's.
func (f *files) own() []*slot {
	return slices.DeleteFunc(slices.Clone(f.slots), func(s *slot) bool { return s.staged || s.best == nil })
}

// nextChange returns when time alone calls for a step, or zero.
func (f *files) nextChange() (next time.Time) {
	for _, s := range f.slots {
		if s.best != nil && s.best.RenewAt().After(f.now) {
			next = earliest(next, s.best.RenewAt())
		} else if s.best != nil {
			next = earliest(next, s.best.WithdrawAt())
		}
	}
	if next.IsZero() {
		return next
	}
	return earliest(next, f.now.Add(10*time.Minute)) // Timers stand still while a machine is suspended.
}

func (f *files) watch() []string {
	paths := slices.Clone(f.server.Watch)
	for _, s := range f.slots {
		if !s.staged {
			paths = append(paths, s.path)
		}
	}
	return paths
}

// write goes on past a file that fails, since another may be about to expire.
func (f *files) write(ctx context.Context, log *slog.Logger) (states []node.FileState, err error) {
	states = []node.FileState{}
	for _, s := range f.slots {
		written, fault := s.write(ctx, log)
		if err = errors.Join(err, Code.Mark(s.path, fault)); s.staged {
			continue
		}
		if f.changed = f.changed || written; s.entitled || s.best != nil {
			states = append(states, node.FileState{Path: s.path, Current: fault == nil && s.best != nil && s.best.Meets(f.terms), Written: written})
		}
	}
	return states, err
}

func (s *slot) write(ctx context.Context, log *slog.Logger) (written bool, err error) {
	switch {
	case s.best == nil && s.isOwn:
		if err := os.Remove(s.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		log.Info("SSH certificate taken away", "path", s.path, "expires", s.found.NotAfter().UTC())
		return true, nil
	case s.best == nil, s.best.Equal(s.found):
		return false, nil
	case s.exists && !s.isOwn:
		if err := install.Backup(s.path, s.path+backupSuffix); err != nil {
			return false, err
		}
		if s.found != nil {
			lost := slice.Without(s.found.Principals, s.best.Principals)
			log.Warn("taking over an SSH certificate", "path", s.path, "backup", s.path+backupSuffix, "lost_principals", lost)
		}
	}
	if err := install.Write(ctx, install.File{Path: s.path, Mode: 0o644, Content: s.best.Text()}); err != nil {
		return false, err
	}
	log.Info("SSH certificate installed", "path", s.path, "principals", s.best.Principals, "expires", s.best.NotAfter().UTC())
	return true, nil
}
