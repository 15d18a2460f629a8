package main

import (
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
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"bulkhead/internal/fault"
)

const metricsTokenFile = "metrics.token"

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

func newStepMetric(registry *prometheus.Registry) *prometheus.HistogramVec {
	return promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "bulkhead_sandbox_step_seconds",
		Help:    "The time of each step of preparing, booting, snapshotting and restoring a sandbox.",
		Buckets: prometheus.ExponentialBuckets(0.0005, 2, 18),
	}, []string{"driver", "step"})
}

// withMetrics adds /metrics, and Go's profiles under it, to the main host. It is the operator's, so it takes
// the token in the data folder, and no tenant's key.
func withMetrics(site http.Handler, registry *prometheus.Registry, dataDir string) (http.Handler, error) {
	path := filepath.Join(dataDir, metricsTokenFile)
	token, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && strings.TrimSpace(string(token)) == "" {
		token = []byte(rand.Text() + "\n")
		err = os.WriteFile(path, token, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("read the token for /metrics: %w", err)
	}
	expected := []byte("Bearer " + strings.TrimSpace(string(token)))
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
