package gateway

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	otel "go.opentelemetry.io/otel/trace"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
	"bulkhead/tenants"
)

// metaTraceParent is the key of _meta that MCP reserves for W3C's trace context.
const metaTraceParent = "traceparent"

// spans is a request's part of a trace. It is nil for one that isn't traced, and
// holds no argument and no result.
type spans struct {
	whole otel.Span
	// stage is the child that is open. The session's mutex guards it.
	stage otel.Span
}

func (c *call) startSpans(ctx context.Context) {
	tracer := c.space.config.Tracer
	if tracer == nil || c.m.kind != request {
		return
	}
	var options []otel.SpanStartOption
	if parent := rawjson.Text(c.params.Get("_meta", metaTraceParent)); parent != "" {
		options = append(options, otel.WithLinks(otel.LinkFromContext(ctx)))
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{metaTraceParent: parent})
	}
	if _, span := tracer.Start(ctx, plaintext.Head(c.m.method, 64), options...); span.IsRecording() {
		c.spans = &spans{whole: span}
	}
}

// enterStage ends the open stage, and returns the next. Without a trace, that is nil.
func (c *call) enterStage(name string, kind otel.SpanKind) (stage otel.Span) {
	if c.spans == nil {
		return nil
	}
	c.update(func() {
		if c.spans.stage != nil {
			c.spans.stage.End()
		}
		_, stage = c.space.config.Tracer.Start(otel.ContextWithSpan(context.Background(), c.spans.whole), name, otel.WithSpanKind(kind))
		c.spans.stage = stage
	})
	return stage
}

// traceStart covers the claim, restore or waking of a sandbox.
func (c *call) traceStart() { c.enterStage("sandbox.ready", otel.SpanKindInternal) }

// traceGuest covers the time in the sandbox, and returns params that let the server
// hang its own spans under it.
func (c *call) traceGuest(l *link, params rawjson.Object) (_ rawjson.Object, edited bool) {
	stage := c.enterStage("guest", otel.SpanKindClient)
	if stage == nil {
		return params, false
	}
	stage.SetAttributes(attribute.String("bulkhead.sandbox", l.record.ID()))
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(otel.ContextWithSpan(context.Background(), stage), carrier)
	return params.Set(rawjson.Quote(carrier[metaTraceParent]), "_meta", metaTraceParent), true
}

// endSpans is for a call that has left its session, so no stage can follow.
func (c *call) endSpans(reply *message, r ruling) {
	if c.spans == nil {
		return
	}
	if c.spans.stage != nil {
		c.spans.stage.End()
	}
	span := c.spans.whole
	span.SetAttributes(
		attribute.String("mcp.method.name", plaintext.Head(c.m.method, 64)), attribute.String("bulkhead.tenant", c.grant.Tenant.Slug),
		attribute.String("bulkhead.server", c.route.Name), attribute.String("bulkhead.decision", r.decision))
	if r.kind == tenants.Tools && !r.refused {
		span.SetAttributes(attribute.String("gen_ai.tool.name", plaintext.Head(r.name, 128)))
	}
	if reply == nil || reply.failure != nil || isToolError(reply.result) {
		span.SetStatus(codes.Error, "")
	}
	span.End()
}
