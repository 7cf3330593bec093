package metrics

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/trustctl/trustctl/internal/printable"
)

const (
	requestTimeout = 10 * time.Second
	maxHeaderBytes = 8 << 10
	// Callers are not authenticated, and must not use up the agent's memory or files.
	maxConnections = 16
)

// Serve answers /metrics and /healthz until ctx ends or listener fails, and closes it.
func Serve(ctx context.Context, listener net.Listener, read func() Reading) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(read), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	// A compressor would take more memory than all else here, to save a few kilobytes.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true, ErrorHandling: promhttp.ContinueOnError}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := read().ailment(); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, MaxHeaderBytes: maxHeaderBytes}
	server.SetKeepAlivesEnabled(false)
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(netutil.LimitListener(listener, maxConnections)); ctx.Err() == nil {
		return err
	}
	return nil
}

// ailment says why the node's files cannot be relied on, or is empty.
func (r Reading) ailment() string {
	switch {
	case !r.Enrolled:
		return "this node is in no fleet"
	case r.Removed:
		return "this node has been removed from the fleet, or its peers refuse it"
	case !r.Status.Synced:
		return "waiting for a first sync"
	case r.Status.CutOff:
		return "this node is cut off from every peer"
	}
	for _, file := range r.Status.Files {
		if !file.Current {
			return printable.Line(file.Path) + " is not current"
		}
	}
	return ""
}
