package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"bulkhead/gateway/edge"
	"bulkhead/internal/requestid"
)

const exportPatience = 5 * time.Second

// logFlags say how every role logs.
type logFlags struct{ format, level string }

func (f *logFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.format, "log-format", "text", "text or json")
	flags.StringVar(&f.level, "log-level", "info", "debug, info, warn or error")
}

func (f *logFlags) check() error {
	switch {
	case f.format != "text" && f.format != "json":
		return fmt.Errorf("--log-format must be text or json, not %q", f.format)
	case new(slog.Level).UnmarshalText([]byte(f.level)) != nil:
		return fmt.Errorf("--log-level must be debug, info, warn or error, not %q", f.level)
	}
	return nil
}

// telemetryFlags say which requests are logged and traced.
type telemetryFlags struct {
	requests  bool
	collector string
	sample    float64
}

func (f *telemetryFlags) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.requests, "log-requests", false, "log a line for each HTTP request")
	flags.StringVar(&f.collector, "otlp-endpoint", "", "send traces to this OTLP/HTTP collector, such as http://127.0.0.1:4318")
	flags.Float64Var(&f.sample, "trace-sample", 1, "the share of traces to keep, from 0 to 1")
}

func (f *telemetryFlags) check() error {
	collector, err := url.Parse(f.collector)
	switch {
	case f.collector != "" && (err != nil || collector.Host == "" || collector.Scheme != "http" && collector.Scheme != "https"):
		return errors.New("--otlp-endpoint must be an http or https URL")
	case f.sample >= 0 && f.sample <= 1:
		return nil
	}
	return errors.New("--trace-sample must be from 0 to 1")
}

func (f *logFlags) logger(out io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(f.level)) // It was checked.
	options := &slog.HandlerOptions{Level: level}
	if f.format == "json" {
		return slog.New(requestid.Logged(slog.NewJSONHandler(out, options)))
	}
	return slog.New(requestid.Logged(slog.NewTextHandler(out, options)))
}

// startTracing leaves p.tracer nil without a collector, so that no request pays for it.
func (p *front) startTracing(ctx context.Context) error {
	if p.telemetry.collector == "" {
		return nil
	}
	collector, _ := url.Parse(p.telemetry.collector) // It was checked.
	if collector.Path == "" || collector.Path == "/" {
		collector.Path = "/v1/traces"
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(collector.String()))
	if err != nil {
		return fmt.Errorf("--otlp-endpoint: %w", err)
	}
	about, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "bulkhead"), attribute.String("service.version", version)), resource.WithFromEnv())
	if err != nil {
		return fmt.Errorf("read OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { p.log.Warn("Traces were not exported", "error", err) }))
	// The sampler ignores a caller's own decision: callers are tenants.
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(about), sdktrace.WithSampler(sdktrace.TraceIDRatioBased(p.telemetry.sample)))
	p.stop.Do(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), exportPatience)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	})
	p.tracer = provider.Tracer("bulkhead")
	return nil
}

func (p *front) withEdge(next http.Handler) http.Handler {
	// A browser would hold on to HSTS for localhost, and apply it to every other port.
	handler := &edge.Handler{Next: next, Proxies: p.tls.proxies, HSTS: (p.https || p.tls.own()) && !isLocal(p.domain), Count: p.countReplies(), Tracer: p.tracer}
	if p.telemetry.requests {
		handler.Log = p.log
	}
	return handler
}
