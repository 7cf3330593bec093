package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/knownhosts"
	"github.com/trustctl/trustctl/internal/sshkey"
)

const (
	staleLine Check = "stale-line"
	badLine   Check = "bad-line"
)

// A hashed or wildcard line must be tried against every name. This many tries take
// a second or two.
const maxLineTries = 2_000_000

// A listing is one name and port in the block, and the keys that it should have.
type listing struct {
	host hostname.Name
	name string
	port uint16
	keys []sshkey.Key
}

func checkLines(_ context.Context, e *exam) {
	if e.hosts == nil {
		return
	}
	path := e.settings.KnownHosts.Path
	lines, bad, err := knownhosts.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s has not been written", path)
	}
	if err != nil {
		e.skip(withHint(err), staleLine, badLine)
		return
	}
	if len(bad) > 0 {
		e.find(badLine, "ssh ignores what it cannot read: "+some(bad), "Mend or delete each such line.")
	}

	all, byAddress := e.listings()
	var numbers []int
	var names []hostname.Name
	named := map[hostname.Name]bool{}
	tries, untried := 0, 0
	for _, line := range lines {
		if line.InBlock || line.Marker != knownhosts.None || e.fleet.IsKeyRevoked(line.Key) {
			continue
		}
		var candidates []*listing
		if knownhosts.IsLiteral(line.Patterns) {
			for address := range strings.SplitSeq(strings.ToLower(line.Patterns), ",") {
				if l := byAddress[address]; l != nil {
					candidates = append(candidates, l)
				}
			}
		} else if tries += len(all); tries <= maxLineTries {
			candidates = all
		} else {
			untried++
		}
		at := slices.IndexFunc(candidates, func(l *listing) bool { return !slices.Contains(l.keys, line.Key) && line.Matches(l.name, l.port) })
		if at < 0 {
			continue
		}
		numbers = append(numbers, line.Number)
		if host := candidates[at].host; !named[host] {
			names, named[host] = append(names, host), true
		}
	}
	if untried > 0 {
		e.skip(fmt.Sprintf("%d hashed or wildcard lines of %s are too many to try against every name", untried, path), staleLine)
	}
	if len(numbers) > 0 {
		noun := "lines"
		if len(numbers) == 1 {
			noun = "line"
		}
		e.find(staleLine, fmt.Sprintf("through %s %s of %s, outside the marked block, ssh accepts other keys for %s than the block has",
			noun, some(numbers), path, some(names)), "Delete each such line, or narrow its pattern. trustctl never edits outside its block.")
	}
}

func (e *exam) listings() (all []*listing, byAddress map[string]*listing) {
	byAddress = map[string]*listing{}
	for _, entry := range e.hosts.Entries {
		ports := entry.Ports
		if len(ports) == 0 {
			ports = []uint16{knownhosts.DefaultPort}
		}
		for _, name := range entry.Names {
			for _, port := range ports {
				address := knownhosts.Address(name.Text, port)
				if l := byAddress[address]; l != nil {
					l.keys = slices.Concat(l.keys, entry.Keys)
					continue
				}
				byAddress[address] = &listing{entry.Host, name.Text, port, entry.Keys}
				all = append(all, byAddress[address])
			}
		}
	}
	return all, byAddress
}
