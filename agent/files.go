package agent

import (
	"maps"
	"slices"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/install"
	"github.com/trustctl/trustctl/internal/rotation"
	"github.com/trustctl/trustctl/internal/state"
	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/render"
)

// A file is one that the agent keeps as the view wants it.
type file struct {
	target install.Target
	// render fails rather than make a file that would be poorer than the last.
	render func(*trust.View) ([]byte, error)
	// needed is set where a missing file does harm even before the first sync.
	needed bool
	// merge, if set, puts content into a file that others write too.
	merge func(existing, content []byte) ([]byte, error)
	// outdated, if set, fires when the same view may render otherwise.
	outdated <-chan struct{}
	// installed, if set, learns of each view that the file has been brought up to.
	installed func(*trust.View)
}

func (m *member) files(settings *config.Config) (files []file) {
	if settings.KnownHosts.Enabled {
		files = append(files, file{
			target:    install.Target(settings.KnownHosts.File),
			render:    m.knownHosts(settings.KnownHosts),
			merge:     render.ReplaceBlock,
			outdated:  m.dns.changed,
			installed: func(view *trust.View) { m.evidence.give(knownHostsLoop, testimony{done: hostKeyMarks(view)}) },
		})
	}
	for _, name := range slices.Sorted(maps.Keys(settings.Bundles)) {
		bundle := trust.BundleName(name)
		files = append(files, file{
			target: install.Target(settings.Bundles[name]),
			render: caBundle(bundle),
			installed: func(view *trust.View) {
				if r := rotation.InForce(view, bundle); r != nil {
					m.evidence.give(bundleLoop(bundle), testimony{done: []trust.Mark{r.Mark()}})
				}
			},
		})
	}
	return append(files, revocationLists(settings)...)
}

func (m *member) knownHosts(settings config.KnownHosts) func(*trust.View) ([]byte, error) {
	return func(view *trust.View) ([]byte, error) {
		plan, err := state.Hosts(view, m.identity.Self()).Plan(settings)
		if err != nil {
			return nil, err
		}
		m.dns.recoverAnswers(settings.Path, view)
		m.dns.Want(plan.Lookups())
		result := plan.Resolve(m.dns.Addresses)
		m.report.warn("known_hosts", result.Warnings)
		return result.KnownHosts(), nil
	}
}

func caBundle(name trust.BundleName) func(*trust.View) ([]byte, error) {
	return func(view *trust.View) ([]byte, error) {
		certificates, err := view.CAs(name)
		if err != nil {
			return nil, err
		}
		return render.CABundle(certificates)
	}
}
