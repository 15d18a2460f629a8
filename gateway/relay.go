package gateway

import (
	"context"
	"slices"
	"strings"
	"time"

	"bulkhead/audit"
	"bulkhead/internal/contain"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp/revisions"
)

// These bound the requests in flight of a session, and of a key's stateless ones.
const maxCalls, maxStatelessCalls = 256, 1024

// call is a client's message. A request is one from its arrival to its reply.
type call struct {
	// The route is that of the server that the message is for. At the tenant's URL
	// it is empty for one that is for them all.
	caller
	session *session
	client  client
	// m and its params name things as their server does, on every route.
	m      *message
	params rawjson.Object
	body   *post
	stream *stream
	// done is closed when the call is concluded.
	done  chan struct{}
	began time.Time
	spans *spans

	// The session's mutex guards these.
	ruling ruling
	job    *job
	// departure is set once an audited request is ready to be sent.
	departure *departure
	timeout   *time.Timer
	unwatch   func() bool
	// cancellation is the params with which the client cancelled.
	cancellation rawjson.Object
	filter       *filter
}

// forward is the only way from a client to a server, on every route and in every
// revision. Every message passes admit and every request police, and its server
// then gets what police saw, but for its id and its _meta. A request's reply
// arrives on replies.
func (s *session) forward(ctx context.Context, from caller, body *post, m *message, replies *stream) {
	c := &call{caller: from, session: s, m: m, params: rawjson.Parse(m.params), body: body, stream: replies, began: time.Now()}
	defer contain.Panic(c.fail)
	if s.stateless() {
		meta := rawjson.Parse(c.params.Get("_meta"))
		c.client = client{revisions.Stateless, meta.Get(revisions.MetaCapabilities), meta.Get(revisions.MetaClient), rawjson.Text(meta.Get(revisions.MetaLogLevel))}
	}
	c.startSpans(ctx)
	refusal := c.begin(ctx)
	held := false
	if refusal == nil {
		refusal, held = c.check()
	}
	switch {
	case refusal != nil:
		c.conclude(refusal)
	case held:
		go c.awaitApproval() // The rest of a batch need not wait.
	case m.kind == request:
		c.run()
	case m.kind == response:
		s.answer(ctx, m)
	default:
		c.pass(ctx)
	}
}

// check takes a message through every step that may refuse or hold it.
func (c *call) check() (refusal *message, held bool) {
	defer c.space.takeTurn(len(c.m.raw))()
	if c.combined && c.m.kind == request {
		refusal = c.resolve()
	}
	if refusal == nil {
		refusal = c.admit()
	}
	if refusal == nil {
		refusal = c.scanUnpoliced()
	}
	if refusal == nil && c.m.kind == request {
		return c.police()
	}
	return refusal, false
}

// begin counts a request as in flight, and checks what depends only on the session.
func (c *call) begin(ctx context.Context) (refusal *message) {
	s, limit := c.session, maxCalls
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.touch(); s.stateless() {
		limit = maxStatelessCalls
	} else {
		c.client = s.client
	}
	if c.m.kind == request {
		c.body.hold()
		c.done = make(chan struct{})
		s.calls = append(s.calls, c)
		// Before the stateless revision, a client that disconnects has not cancelled.
		if s.stateless() {
			c.unwatch = context.AfterFunc(ctx, func() { c.conclude(nil) })
		}
	}
	switch opens := c.m.method == methodInitialize; {
	case s.reason != "":
		return errorReply(nil, codeConnection, s.reason)
	case c.m.kind != request:
	case len(s.calls) > limit:
		return failf(codeConnection, "This session has %d requests in flight, which is its limit.", limit)
	case s.stateless():
	case opens && s.greeted:
		return failf(codeInvalidRequest, "This session is already initialized. Leave out Mcp-Session-Id to start another.")
	case opens && len(c.m.params) > maxHelloBytes:
		return failf(codeInvalidParams, "The params of initialize may be at most %d bytes.", maxHelloBytes)
	case opens:
		s.greet(c.m.params.Clone(), "")
		c.client = s.client
		if refusal = s.charge(); refusal != nil {
			s.greet(nil, "")
			s.charge()
		}
	case s.client.revision == "":
		return failf(codeInvalidRequest, "Send initialize first, and wait for its reply.")
	}
	return refusal
}

// The keys of params and of _meta that the gateway acts on.
var (
	routedKeys     = []string{"name", "arguments", "uri", "ref", "taskId", "task", "requestState", "inputResponses", "_meta"}
	routedMetaKeys = []string{"progressToken", metaRelatedTask}
	routedRefKeys  = []string{"type", "name", "uri"}
)

// admit returns the reply to a message that the gateway and its server might read
// in different ways.
func (c *call) admit() (refusal *message) {
	// Some JSON libraries ignore case, and would take "Name" for "name".
	for _, level := range []struct {
		members rawjson.Object
		keys    []string
	}{{c.params, routedKeys}, {rawjson.Parse(c.params.Get("_meta")), routedMetaKeys}, {rawjson.Parse(c.params.Get("ref")), routedRefKeys}} {
		for _, member := range level.members {
			for _, key := range level.keys {
				if member.Name != key && strings.EqualFold(member.Name, key) {
					return failf(codeInvalidParams, "The key %q must be spelled %q.", member.Name, key)
				}
			}
		}
	}
	switch {
	// Some servers would run a request that has no id, or the reverse.
	case c.m.kind != response && (c.m.kind == notification) != strings.HasPrefix(c.m.method, "notifications/"):
		return failf(codeNoMethod, "%q is a notification, and takes no id.", c.m.method)
	case c.m.params.Kind() == '[':
		return failf(codeInvalidParams, "params must be an object.")
	}
	if refusal = c.checkShape(); refusal == nil && c.m.method == methodCall && c.session.stateless() {
		return c.checkMirroredParams()
	}
	return refusal
}

func (c *call) limitTime() {
	limit := c.route.CallTimeout
	if limit == 0 || c.m.method == methodListen {
		return
	}
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	if slices.Contains(c.session.calls, c) {
		c.timeout = time.AfterFunc(limit, func() {
			c.conclude(failf(codeTimeout, "The server did not answer within %v, its limit for a call.", limit))
		})
	}
}

// follow ties a call to the job that serves it, unless the call has ended.
func (c *call) follow(j *job) bool { return c.update(func() { c.job = j }) }

// conclude ends a call and sends its reply. A nil reply means that the client cancelled.
func (c *call) conclude(reply *message) {
	if out, first := c.finish(reply); first {
		c.deliver(out)
	}
}

func (c *call) fail(err error) { c.conclude(failWith(err)) }

// finish is the only way that a call ends, whoever answers it and whether or not
// its client is still there. Whatever must happen before a caller sees a reply
// belongs here. Only the first time counts, and deliver must then follow.
func (c *call) finish(reply *message) (out outgoing, first bool) {
	s := c.session
	s.mu.Lock()
	i := slices.Index(s.calls, c)
	if i < 0 {
		s.mu.Unlock()
		return out, false
	}
	s.calls = slices.Delete(s.calls, i, i+1)
	s.questions = slices.DeleteFunc(s.questions, func(q *question) bool { return q.call == c })
	if c.m.method != methodListen {
		s.touch()
	}
	if c.timeout != nil {
		c.timeout.Stop()
	}
	if c.unwatch != nil {
		c.unwatch()
	}
	if c.m.method == methodInitialize && reply != nil && reply.result != nil {
		s.client.revision = plaintext.Head(rawjson.Text(rawjson.Get(reply.result, "protocolVersion")), 32)
		if s.client.revision == "" {
			s.client.revision = revisions.LastWithBatches // What the specification says to assume.
		}
		s.save()
	}
	j, d, r, behind := c.job, c.departure, c.ruling, s.queued > maxQueued+queuedReplies*s.space.config.MaxMessageBytes
	s.mu.Unlock()
	d.close()
	close(c.done)
	if j != nil {
		j.abandon(c, cancelReason(reply))
	}
	reply = contained(func() *message {
		if j == nil {
			return c.screen(reply, &r)
		}
		return c.tellReset(j, c.screen(j.explain(reply), &r))
	})
	if reply != nil && behind {
		reply = failf(codeConnection, "The reply was dropped, because this session has not read its earlier ones.")
	}
	reply = contained(func() *message {
		reply := c.record(d, reply, r)
		if r.decision == audit.Approved {
			c.noteRound(reply, r)
		}
		c.endSpans(reply, r)
		return reply
	})

	out.isReply = true
	if reply == nil && !c.stream.takesEvents {
		// A cancelled request should get no response, but a JSON body can't be empty.
		reply = failf(codeCancelled, "The request was cancelled.")
	}
	if reply != nil {
		if s.stateless() && reply.failure != nil {
			out.status = statusOf(reply)
		}
		out.pieces, out.isResult, out.cause = reply.withID(c.m.id.Clone()), reply.result != nil, reply.cause
	}
	return out, true
}

// contained runs steps that read a server's reply. A bug in one fails only that call.
func contained(steps func() *message) (reply *message) {
	defer contain.Panic(func(err error) { reply = failWith(err) })
	return steps()
}

func (c *call) deliver(out outgoing) {
	defer c.body.release()
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.push(c.stream, out)
}

func cancelReason(reply *message) string {
	if reply != nil && reply.failure != nil && reply.code() == codeTimeout {
		return "timed out"
	}
	return "the client is gone"
}

// pass acts on a client's notification. It can be for a server only if the
// session has one of its own: a shared one has no client but the gateway.
func (c *call) pass(ctx context.Context) {
	s := c.session
	if s.stateless() {
		return // It has none that needs passing on. Hanging up is how it cancels.
	}
	if c.m.method == methodCancelled {
		id := identity(c.params.Get("requestId"))
		s.mu.Lock()
		cancelled := s.newestCall(func(other *call) bool { return identity(other.m.id) == id })
		if cancelled != nil {
			cancelled.cancellation = c.params
		}
		s.mu.Unlock()
		if cancelled != nil {
			cancelled.conclude(nil)
		}
		return
	}
	s.space.mu.Lock()
	own := slices.Clone(s.own)
	s.space.mu.Unlock()
	for _, p := range own {
		if p.verbatim || !p.stateless && c.m.method != methodInitialized && c.m.method != methodProgress {
			p.write(ctx, c.m.raw)
		}
	}
}

// newestCall needs s.mu held.
func (s *session) newestCall(match func(*call) bool) *call {
	for _, c := range slices.Backward(s.calls) {
		if match(c) {
			return c
		}
	}
	return nil
}
