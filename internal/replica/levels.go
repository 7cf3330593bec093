package replica

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/trustctl/trustctl/internal/datadir"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/trust"
)

// A file can be ahead of the store: the disk was full, or data_dir was rolled back.
// So each kept file carries the level of the set that made it, and data_dir that of
// a set which could not be saved. Nothing is written from a set below those.
const levelFileSize = 1024

const unheardLogInterval = time.Minute

// ErrBehind means that the set lacks changes that this node once had.
var ErrBehind = hint.With(errors.New("this node's store is older than the files that it wrote, so they stay as they are"),
	`let the agent reach a peer that has the newer changes; if they are lost for good, run "trustctl accept-rollback"`)

// A rollback has the levels that the set has yet to reach again. It needs Replica.writing.
type rollback struct {
	levels []trust.Level
	// erasers take those levels off the disk.
	erasers []func()
	// synced holds the peers that this process has synced with since it fell behind.
	synced map[trust.Key]bool
	// namedUnheard paces the log line that names the other members.
	namedUnheard rate.Sometimes
	// reported is set once the log says that no peer can help.
	reported bool
	// settled is set once nothing found on disk is newer than the set.
	settled bool
}

// Require holds back all writing while the set is below a level that SealedLevel once
// gave. It ignores anything else. If the level is given up, erase must remove it from
// where it was found, or it would hold back the next start too.
func (r *Replica) Require(sealed []byte, erase func()) {
	r.writing.Lock()
	defer r.writing.Unlock()
	self := r.identity.Self()
	level, ok := r.identity.Fleet.OpenLevel(self, sealed)
	if ok && !r.rollback.settled && !r.set.Reaches(self, level) {
		// An editor that replaces the file drops its level, so data_dir keeps the highest.
		if !slices.ContainsFunc(r.rollback.levels, level.IsBelow) {
			r.writeLevelFile(sealed)
		}
		r.rollback.levels, r.rollback.erasers = append(r.rollback.levels, level), append(r.rollback.erasers, erase)
		r.outdate()
	}
}

// SealedLevel returns the set's level, to leave on a file that is made from it.
func (r *Replica) SealedLevel() []byte {
	r.writing.Lock() // so that the level is not ahead of a save under way
	defer r.writing.Unlock()
	return r.sealedLevel()
}

func (r *Replica) sealedLevel() []byte {
	sealed, _ := r.identity.Fleet.SealLevel(r.identity.Key, r.set.Level(r.identity.Self())) // Numbers always encode.
	return sealed
}

// AcceptRollback takes the set as it is, and reports whether it was behind.
func (r *Replica) AcceptRollback() bool {
	r.writing.Lock()
	defer r.writing.Unlock()
	behind := len(r.rollback.levels) > 0
	if behind {
		r.log.Warn("writing files from an older set, as the operator asked")
		r.giveUp()
	}
	return behind
}

func (r *Replica) noteSync(peer trust.Key) {
	r.writing.Lock()
	defer r.writing.Unlock()
	if !r.synced.Swap(true) {
		r.outdate() // for those who wait on CheckSynced
	}
	if len(r.rollback.levels) > 0 {
		r.rollback.synced[peer] = true
		r.checkRollback()
	}
}

// checkRollback wants a sync as well as the level, which this node's own new statements
// could raise. What no member has is lost, but only the operator may give up a removal:
// the node that it put out is one of those members.
func (r *Replica) checkRollback() {
	if len(r.rollback.levels) == 0 {
		return
	}
	self, view := r.identity.Self(), r.currentView()
	unheard := slices.DeleteFunc(slices.Clone(view.Nodes), func(node *trust.Node) bool { return node.Key == self || r.rollback.synced[node.Key] })
	heardFromAll, heardFromAny := len(unheard) == 0, len(r.rollback.synced) > 0
	lacksRemoval := func(level trust.Level) bool { return !r.set.Reaches(self, level.TakenAway()) }
	switch {
	case (heardFromAll || heardFromAny) && r.set.Reaches(self, r.rollback.levels...):
		r.log.Info("the store has caught up; writing files again")
		r.settle()
	case !heardFromAny:
	case !heardFromAll:
		r.rollback.namedUnheard.Do(func() {
			r.log.Warn("the store has lost changes that no peer so far has; files wait for the other members", "members", trust.ListNames(unheard))
		})
	case !slices.ContainsFunc(r.rollback.levels, lacksRemoval):
		r.log.Warn("no member has the changes that the store has lost; writing files without them")
		r.giveUp()
	case !r.rollback.reported:
		r.rollback.reported = true
		r.log.Error(`the store has lost a removal or a revocation that no member has; repeat it, or run "trustctl accept-rollback"`)
	}
}

func (r *Replica) giveUp() {
	for _, erase := range r.rollback.erasers {
		erase()
	}
	r.settle()
}

func (r *Replica) settle() {
	r.rollback = rollback{settled: true}
	r.noteUnsavedLevel()
	r.outdate()
}

// openLevelFile gives the file its room now, so that a full disk cannot refuse it later.
func (r *Replica) openLevelFile() {
	if info, err := os.Stat(r.dir.Level()); err != nil || info.Size() < levelFileSize {
		r.writeLevelFile(nil)
	}
	r.Require(readLevelFile(r.dir), func() {}) // settle overwrites it.
}

func (r *Replica) noteUnsavedLevel() {
	if len(r.rollback.levels) == 0 { // Otherwise the file may hold a higher one.
		r.writeLevelFile(r.sealedLevel())
	}
}

// writeLevelFile writes in place: a two-byte length, the sealed level, and padding.
// A disk that refuses even that leaves the levels on the kept files.
func (r *Replica) writeLevelFile(sealed []byte) {
	content := make([]byte, levelFileSize)
	binary.BigEndian.PutUint16(content, uint16(len(sealed)))
	copy(content[2:], sealed)
	if file, err := os.OpenFile(r.dir.Level(), os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600); err == nil {
		_, _ = file.Write(content)
		_ = file.Close()
	}
}

func readLevelFile(dir datadir.Dir) (sealed []byte) {
	content, _ := os.ReadFile(dir.Level()) // Older releases wrote none.
	if len(content) != levelFileSize {
		return nil
	}
	return content[2:min(2+int(binary.BigEndian.Uint16(content)), levelFileSize)]
}

// IsBehind reports whether a stopped agent had more than the statements that it saved,
// by the level in dir or by one of those that it left on files.
func IsBehind(dir datadir.Dir, identity *datadir.Identity, saved *trust.Set, onFiles [][]byte) bool {
	return slices.ContainsFunc(append(onFiles, readLevelFile(dir)), func(sealed []byte) bool {
		level, ok := identity.Fleet.OpenLevel(identity.Self(), sealed)
		return ok && !saved.Reaches(identity.Self(), level)
	})
}
