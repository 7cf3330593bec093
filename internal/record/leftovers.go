package record

import (
	"maps"
	"slices"
	"time"

	"github.com/trustctl/trustctl/internal/ssh/sshkey"
	"github.com/trustctl/trustctl/internal/wait"
)

// sshd charges its caller a second for each handshake without a login, and blocks
// it at fifteen. A question takes up to two, so these keep that penalty from growing.
const (
	questionsPerRound = 2
	shortestPause     = 5 * time.Second
	longestPause      = 5 * time.Minute
)

// A leftover is a published port or key that sshd's files do not give. One field is set.
type leftover struct {
	port uint16
	key  sshkey.Key
}

// An answer says whether the running sshd serves a leftover.
type answer int

const (
	notAsked answer = iota
	served
	notServed
	unclear
)

type lastAnswer struct {
	answer answer
	asked  time.Time
	// lastServed starts at the time when the leftover was first seen.
	lastServed time.Time
}

// leftovers remembers sshd's answers, and spaces out the questions.
type leftovers struct {
	answers   map[leftover]*lastAnswer
	lastRound time.Time
	pause     time.Duration
	backoff   wait.Backoff
}

// update asks about some of present if a round is due, and forgets all others. It
// returns when the next round is due, or zero if none is.
func (l *leftovers) update(now time.Time, present []leftover, ask func(leftover) answer) time.Time {
	maps.DeleteFunc(l.answers, func(old leftover, _ *lastAnswer) bool { return !slices.Contains(present, old) })
	if len(present) == 0 {
		return time.Time{}
	}
	if l.answers == nil {
		l.answers, l.backoff = map[leftover]*lastAnswer{}, wait.Backoff{First: shortestPause, Longest: longestPause}
	}
	for _, item := range present {
		if l.answers[item] == nil {
			l.answers[item] = &lastAnswer{lastServed: now}
		}
	}
	if !now.Before(l.due()) {
		longestWaiting := slices.SortedStableFunc(slices.Values(present), func(a, b leftover) int { return l.answers[a].asked.Compare(l.answers[b].asked) })
		for _, item := range longestWaiting[:min(len(present), questionsPerRound)] {
			last := l.answers[item]
			if last.answer == notAsked {
				l.backoff.Reset() // A reload often follows an edit closely.
			}
			if last.answer, last.asked = ask(item), now; last.answer == served {
				last.lastServed = now
			}
		}
		l.lastRound, l.pause = now, l.backoff.Double()
	}
	return l.due()
}

func (l *leftovers) due() time.Time {
	for _, last := range l.answers {
		if last.answer == notAsked {
			return l.lastRound.Add(shortestPause)
		}
	}
	return l.lastRound.Add(l.pause)
}
