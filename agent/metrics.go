package agent

import (
	"context"
	"net"
	"time"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/metrics"
	"github.com/trustctl/trustctl/internal/pki"
	"github.com/trustctl/trustctl/internal/trust"
)

const expiryNotice = 30 * 24 * time.Hour

// serveMetrics takes a busy port for a problem, and not for a reason to stop: the
// files matter more than their monitoring.
func serveMetrics(ctx context.Context, settings config.Metrics, report *report, read func() metrics.Reading) {
	for retry := (backoff{first: time.Second, longest: time.Minute}); settings.Listen != ""; {
		listener, err := net.Listen("tcp", settings.Listen)
		if err == nil {
			report.fail("metrics", nil)
			err = metrics.Serve(ctx, listener, read)
		}
		report.fail("metrics", hint.With(err, "check metrics.listen; the agent keeps trying"))
		if !sleep(ctx, retry.next()) {
			return
		}
	}
}

func (m *member) reading(ctx context.Context, settings *config.Config) metrics.Reading {
	view := m.replica.Now().View
	reading := metrics.Reading{
		Enrolled: true, Status: m.status(), Removed: view.IsRemoved(m.identity.Self()) || m.gossip.Status().Refused,
		DNSFailures: m.dns.Failures(), Certificates: m.certificateExpiries(settings, view), Bundles: m.bundlesInUse(settings, view),
	}
	if rotation, err := m.hostKeys.show(ctx); err == nil && rotation.Active {
		reading.HostKeyStep = rotation.Step
	}
	return reading
}

func (m *member) certificateExpiries(settings *config.Config, view *trust.View) map[string]metrics.Certificate {
	found := map[string]metrics.Certificate{}
	if self := view.NodeByKey(m.identity.Self()); self != nil {
		for _, c := range self.Record.Certificates {
			if first, ok := found[c.Path]; c.NotAfter != 0 && (!ok || c.Expiry().Before(first.Expiry)) {
				found[c.Path] = metrics.Certificate{Expiry: c.Expiry(), Notice: expiryNotice}
			}
		}
	}
	// A leaf that the agent renews may never have a month left.
	for _, pair := range m.etcdSite(settings, view).Files.Pairs {
		if leaf, err := pki.ReadLeaf(pair.Cert); err == nil {
			found[pair.Cert] = metrics.Certificate{Expiry: leaf.NotAfter, Notice: min(expiryNotice, leaf.NotAfter.Sub(leaf.NotBefore)/10)}
		}
	}
	return found
}

// bundlesInUse leaves out the bundles that this node neither keeps nor issues for.
func (m *member) bundlesInUse(settings *config.Config, view *trust.View) map[trust.BundleName]metrics.Bundle {
	found := map[trust.BundleName]metrics.Bundle{}
	for name, cas := range view.Bundles {
		_, kept := settings.Bundles[string(name)]
		kept = kept || settings.Etcd != nil && settings.Etcd.Bundle == string(name)
		issuer := view.Issuers[name]
		issued := issuer != nil && issuer.Signer == m.identity.Self()
		if len(cas) == 0 || !kept && !issued {
			continue
		}
		bundle := metrics.Bundle{Expiry: cas[0].NotAfter}
		for _, ca := range cas {
			if ca.NotAfter.Before(bundle.Expiry) {
				bundle.Expiry = ca.NotAfter
			}
		}
		if issuer != nil && issuer.Rotation.IsActive() {
			bundle.Step = issuer.Rotation.Step
		}
		found[name] = bundle
	}
	return found
}
