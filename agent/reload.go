package agent

import (
	"fmt"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/trustctl/trustctl/config"
	"github.com/trustctl/trustctl/internal/hint"
)

// reload returns new settings that accept has agreed to, or why the old ones stay.
// The caller tells systemd when it is ready again.
func (o options) reload(accept func(*config.Config) error) (*config.Config, error) {
	o.systemd.send(daemon.SdNotifyReloading, daemon.SdNotifyMonotonicUsec())
	next, err := o.load()
	if err == nil {
		err = next.Validate()
	}
	if err == nil {
		err = accept(next)
	}
	if err != nil {
		o.log.Error("keeping the old settings", "error", err, "hint", hint.Of(err))
		return nil, fmt.Errorf("keeping the old settings: %w", err)
	}
	o.log.Info("settings reloaded")
	return next, nil
}
