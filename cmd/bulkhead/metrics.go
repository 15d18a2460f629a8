package main

import (
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/pprof"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"bulkhead/cluster/transfer"
	"bulkhead/internal/fault"
)

const metricsTokenFile = transfer.MetricsTokenFile

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// withMetrics adds /metrics, and Go's profiles under it, to the main host. It is the operator's, so it takes
// the given token or else the one in the data folder, and no tenant's key.
func withMetrics(site http.Handler, registry *prometheus.Registry, dataDir, given string) (http.Handler, error) {
	path := filepath.Join(dataDir, metricsTokenFile)
	token, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && strings.TrimSpace(string(token)) == "" {
		token = []byte(rand.Text() + "\n")
		err = os.WriteFile(path, token, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("read the token for /metrics: %w", err)
	}
	expected := []byte("Bearer " + strings.TrimSpace(cmp.Or(given, string(token))))
	// The command line, which may hold secrets, is not among the profiles.
	handlers := map[string]http.Handler{
		"/metrics": promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), "/metrics/cpu": http.HandlerFunc(pprof.Profile),
		"/metrics/heap": pprof.Handler("heap"), "/metrics/goroutine": pprof.Handler("goroutine"),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch metrics := handlers[r.URL.Path]; {
		case metrics == nil:
			site.ServeHTTP(w, r)
		case subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), expected) == 1:
			metrics.ServeHTTP(w, r)
		default:
			fault.Write(w, fault.New(fault.Unauthenticated, "missing_token", "Send the content of %s, in the data folder, as a bearer token.", metricsTokenFile))
		}
	}), nil
}

// gaugeFunc reports one value. Its labels alternate names and values.
type gaugeFunc func(name, help string, value int64, labels ...string)

// gauges is a collector of values that are read at each scrape.
type gauges func(gaugeFunc)

func (gauges) Describe(chan<- *prometheus.Desc) {}

func (read gauges) Collect(out chan<- prometheus.Metric) {
	read(func(name, help string, value int64, labels ...string) {
		fixed, kind := prometheus.Labels{}, prometheus.GaugeValue
		for pair := range slices.Chunk(labels, 2) {
			fixed[pair[0]] = pair[1]
		}
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("bulkhead_"+name, help, nil, fixed), kind, float64(value))
	})
}
