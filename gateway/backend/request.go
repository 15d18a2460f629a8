package backend

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"bulkhead/audit"
	"bulkhead/calls"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/servers/routes"
)

// MetaTraceParent is the key of _meta that MCP reserves for W3C's trace context.
const MetaTraceParent = "traceparent"

// Caller is the other side of a Request.
type Caller interface {
	Recipient
	// Finish ends the call with a reply, which is nil if the client cancelled, and leads to
	// Request.End. The reply leaves when deliver is called. Only the first time counts, and
	// later ones return nil. server is as in Deliver.
	Finish(server string, reply *jsonrpc.Message) (deliver func())
}

// Origin is what never changes of a request.
type Origin struct {
	Caller Caller
	Peer   bridge.Client
	Method string
	// Person is the address of a personal key's.
	KeyName, Person string
	// Combined says that it was sent to the URL of all the tenant's servers.
	Combined bool
	// Span is nil unless the request is traced.
	Span trace.Span
}

// Work is a request as policy has let it through, in its server's own names.
type Work struct {
	Route   routes.Route
	Message *jsonrpc.Message
	Params  rawjson.Object
	// Record is what the audit journal gets as it leaves, or nil for a request that needs none.
	Record *audit.Record
}

// Request is a client's request, from its arrival to its End. It is safe for concurrent use.
type Request struct {
	Origin
	client *Client
	ctx    context.Context
	cancel context.CancelFunc
	// work is set by Send, before any job knows the request.
	work Work

	mu sync.Mutex
	// reserved is the sandbox that was asked about the request's tool, until it is sent. spent is
	// how long that took.
	reserved  *Sandbox
	spent     time.Duration
	job       *job
	departure *departure
	timeout   *time.Timer
	// stages are its waits for a sandbox.
	stages []calls.Stage
	// stage is the child of Span that is open.
	stage trace.Span
}

// NewRequest returns a request that the caller must End.
func (c *Client) NewRequest(origin Origin) *Request {
	r := &Request{Origin: origin, client: c}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Context ends when the request does.
func (r *Request) Context() context.Context { return r.ctx }

// update edits the request, unless it has ended.
func (r *Request) update(edit func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	open := r.ctx.Err() == nil
	if open {
		edit()
	}
	return open
}

// Send hands the request to its sandbox, which it starts or wakes if need be. It returns a
// reply only if the request was not sent. Any other comes by the Caller's Finish.
func (r *Request) Send(work Work) *jsonrpc.Message {
	r.work = work
	to := r.Target(work.Route)
	if err := r.Unavailable(to); err != nil {
		return jsonrpc.FromError(err)
	}
	if to.Speaks.Resumes(r.Peer, work.Params) {
		return r.resume()
	}
	s, err := r.acquire(to)
	if err != nil {
		return jsonrpc.FromError(err)
	}
	if refusal := s.relay.tasks.check(r); refusal != nil {
		s.release(false)
		return refusal
	}
	j := s.relay.jobs.add(&job{relay: s.relay, method: r.Method, began: time.Now(), client: r.client, request: r})
	if !r.follow(j) {
		return nil
	}
	r.enterStage("sandbox.ready", trace.SpanKindInternal)
	l, err := r.awaitReady(r.ctx, s)
	if err != nil {
		return jsonrpc.FromError(err)
	}
	if r.confirm(l, work.Route); mcp.IsWork(r.Method) {
		s.untouched.Store(false)
	}
	// What was accepted may have changed since policy asked, and so may the sandbox.
	if refusal, _ := r.checkPin(r.ctx, l, work.Route, work.Params); refusal != nil {
		return refusal
	}
	l.record.Used()
	params, edited := r.traceGuest(l, work.Params)
	j.send(l, r, r.depart(s, false), params, edited)
	return nil
}

// awaitReady is Sandbox.ready, and notes what the request waited for.
func (r *Request) awaitReady(ctx context.Context, s *Sandbox) (*link, error) {
	if s.awake() != nil {
		return s.ready(ctx)
	}
	stage := calls.Stage{Name: calls.Start, BeganAt: time.Now()}
	if s.sleeping() != nil {
		stage.Name = calls.Wake
	}
	r.update(func() { r.stages = append(r.stages, stage) })
	l, err := s.ready(ctx)
	if err == nil && stage.Name == calls.Start && l.conn.Warm() {
		stage.Name = calls.Claim
	}
	r.update(func() { r.stages[len(r.stages)-1] = calls.Since(stage.Name, stage.BeganAt) })
	return l, err
}

// Stages returns where the time of a request went, just after its End.
func (r *Request) Stages() []calls.Stage {
	r.mu.Lock()
	stages, d := slices.Clone(r.stages), r.departure
	r.mu.Unlock()
	if last := len(stages) - 1; last >= 0 && stages[last].DurationUS == 0 { // It ended while it waited.
		stages[last] = calls.Since(stages[last].Name, stages[last].BeganAt)
	}
	if departed := d.close(); departed != nil && departed.Reached {
		stages = append(stages, calls.Since(calls.Server, departed.At))
	}
	return stages
}

// follow ties the request to the job that serves it. If it has ended, so does the job.
func (r *Request) follow(j *job) bool {
	open := r.update(func() { r.job = j })
	if !open {
		j.abandon(r, "the client is gone", nil)
	}
	return open
}

// InFlight reports whether a sandbox has been given the request.
func (r *Request) InFlight() bool { return r.sentAs() != nil }

func (r *Request) sentAs() *job {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.job
}

// Limit fails the request unless it ends within the route's time for a call. That includes the time
// of CheckPin, and not what the server is allowed for its start.
func (r *Request) Limit(route routes.Route) {
	if route.CallTimeout == 0 {
		return
	}
	r.update(func() {
		began, left := time.Now().Add(-r.spent), route.CallTimeout-r.spent
		if r.reserved != nil {
			left = min(r.reserved.timeLeft(route, began), route.CallTimeout)
		}
		r.timeout = time.AfterFunc(left, func() { r.timeOut(route, began) })
	})
}

func (r *Request) timeOut(route routes.Route, began time.Time) {
	var advice string
	if j := r.sentAs(); j != nil {
		s := j.relay.sandbox
		if left := s.timeLeft(route, began); left > 0 {
			// The start may end at any moment, from which the call has only its own time.
			r.update(func() { r.timeout.Reset(min(left, route.CallTimeout)) })
			return
		}
		advice = s.starting.advice()
	}
	r.Conclude(jsonrpc.Errorf(jsonrpc.CodeTimeout, "The server did not answer within %v, its limit for a call.%s", route.CallTimeout, advice))
}

// Conclude ends the call with a reply of Bulkhead's own, or nil if the client cancelled.
func (r *Request) Conclude(reply *jsonrpc.Message) {
	if deliver := r.Caller.Finish("", reply); deliver != nil {
		deliver()
	}
}

// Fail is Conclude for an error.
func (r *Request) Fail(err error) { r.Conclude(jsonrpc.FromError(err)) }

// End lets go of all that the request has, and cancels it at a server that has yet to
// answer. cancellation is the params with which the client did, if it did. It returns nil for
// a request that was never ready to leave.
func (r *Request) End(reply *jsonrpc.Message, cancellation rawjson.Object) *Departure {
	r.mu.Lock()
	r.cancel()
	if r.timeout != nil {
		r.timeout.Stop()
	}
	j, d, stage := r.job, r.departure, r.stage
	r.mu.Unlock()
	departed := d.close()
	r.client.forgetQuestions(r)
	if r.Release(); j != nil {
		reason := "the client is gone"
		if reply != nil && reply.Error != nil && reply.Code() == jsonrpc.CodeTimeout {
			reason = "timed out"
		}
		j.abandon(r, reason, cancellation)
	}
	if stage != nil {
		stage.End()
	}
	return departed
}

// Info is the name under which the request's URL answers for a server.
func (r *Request) Info(route routes.Route) rawjson.Value {
	if r.Combined {
		return bridge.OwnInfo
	}
	return Target{Route: route}.Info()
}

// enterStage ends the open stage of the trace, and returns the next. Without a trace, that is nil.
func (r *Request) enterStage(name string, kind trace.SpanKind) (stage trace.Span) {
	if r.Span == nil {
		return nil
	}
	r.update(func() {
		if r.stage != nil {
			r.stage.End()
		}
		_, stage = r.client.tenant.config.Tracer.Start(trace.ContextWithSpan(context.Background(), r.Span), name, trace.WithSpanKind(kind))
		r.stage = stage
	})
	return stage
}

// traceGuest covers the time in the sandbox, and returns params that let the server
// hang its own spans under it.
func (r *Request) traceGuest(l *link, params rawjson.Object) (_ rawjson.Object, edited bool) {
	stage := r.enterStage("guest", trace.SpanKindClient)
	if stage == nil {
		return params, false
	}
	stage.SetAttributes(attribute.String("bulkhead.sandbox", l.record.ID()))
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpan(context.Background(), stage), carrier)
	return params.Set(rawjson.Quote(carrier[MetaTraceParent]), "_meta", MetaTraceParent), true
}
