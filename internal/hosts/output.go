package hosts

import (
	"maps"
	"slices"

	"github.com/trustctl/trustctl/internal/knownhosts"
	"github.com/trustctl/trustctl/internal/sshkey"
	"github.com/trustctl/trustctl/render"
)

// KnownHosts returns the lines, without the markers of their block.
func (r Result) KnownHosts() []byte {
	hosts := make([]render.Host, len(r.Entries))
	for i, entry := range r.Entries {
		host := render.Host{
			Names: make([]string, len(entry.Names)),
			Keys:  make([][]byte, len(entry.Keys)),
			Ports: entry.Ports,
		}
		for j, name := range entry.Names {
			host.Names[j] = name.Text
		}
		for j, key := range entry.Keys {
			host.Keys[j] = key.Wire()
		}
		hosts[i] = host
	}
	var others []render.Line
	seen := make(map[knownhosts.Line]bool, len(r.Lines))
	for _, line := range r.Lines {
		if content := (knownhosts.Line{Marker: line.Marker, Patterns: line.Patterns, Key: line.Key}); !seen[content] {
			seen[content] = true
			others = append(others, render.Line{Marker: render.Marker(line.Marker), Patterns: line.Patterns, Key: line.Key.Wire()})
		}
	}
	// All that render would refuse has already been refused, or dropped with a warning.
	text, _ := render.KnownHosts(hosts)
	rest, _ := render.Lines(others)
	return append(text, rest...)
}

// SSHFP returns DNS records for the names that hosts were given, and a warning
// for each thing that such records cannot say.
func (r Result) SSHFP() (records []byte, warned []string) {
	var w warnings
	revoked := map[sshkey.Key]bool{}
	for _, line := range r.Lines {
		if line.Marker == knownhosts.Revoked {
			revoked[line.Key] = true
		} else {
			w.add("%.80s gets no SSHFP record: only a host's own keys under a plain name do", line.Patterns)
		}
	}
	// A record has no port, so each name takes the keys of just one.
	ports := map[string]uint16{}
	r.eachGivenName(func(name string, entry *Entry) {
		port := slices.Min(orDefault(entry.Ports))
		if slices.Contains(entry.Ports, knownhosts.DefaultPort) {
			port = knownhosts.DefaultPort
		}
		if chosen, ok := ports[name]; !ok || port == knownhosts.DefaultPort || chosen != knownhosts.DefaultPort && port < chosen {
			ports[name] = port
		}
	})
	keys := map[string][]sshkey.Key{}
	r.eachGivenName(func(name string, entry *Entry) {
		if slices.Contains(orDefault(entry.Ports), ports[name]) {
			keys[name] = union(keys[name], entry.Keys)
		} else {
			w.add("%s gets SSHFP records for port %d only: a record cannot name a port", name, ports[name])
		}
	})
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		for _, key := range keys[name] {
			if revoked[key] {
				w.add("%s gets no SSHFP record for %s: that key is revoked", name, key.Fingerprint())
			} else if record, err := render.SSHFP(name, key.Wire()); err != nil {
				w.add("%s: %v", name, err)
			} else {
				records = append(records, record...)
			}
		}
	}
	return records, w.list()
}

// eachGivenName skips derived names: a short name is in no zone, and an alias is
// often a CNAME, which may have no other record.
func (r Result) eachGivenName(visit func(name string, entry *Entry)) {
	for i := range r.Entries {
		for _, name := range r.Entries[i].Names {
			if name.Reason == OwnName || name.Reason == ListedName || name.Reason == SaltSSHName {
				visit(name.Text, &r.Entries[i])
			}
		}
	}
}
