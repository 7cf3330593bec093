package config

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/trustctl/trustctl/internal/hint"
)

// Metrics says where the agent serves /metrics and /healthz.
type Metrics struct {
	Listen string // ADDRESS:PORT, or :PORT for every address; empty: nowhere
}

func (m Metrics) check(c checker) {
	if m.Listen == "" {
		return
	}
	full := m.Listen
	if strings.HasPrefix(full, ":") {
		full = "[::]" + full
	}
	if parsed, err := netip.ParseAddrPort(full); err != nil || parsed.Port() == 0 {
		c.at("listen").report(hint.With(fmt.Errorf("%.80q is not an IP address and a port", m.Listen),
			`write "127.0.0.1:7982", or ":7982" for every address`))
	}
}
