package session

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"bulkhead/gateway/backend"
	"bulkhead/gateway/enforce"
	"bulkhead/internal/contain"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
)

// Body is the memory that a message came in. Each Retain is followed by a Release.
type Body interface {
	Retain()
	Release()
}

// Post is how a message came.
type Post struct {
	Caller
	Header http.Header
	Body   Body
	// Replies takes those to its requests.
	Replies *Stream
}

// call is a client's request, from its arrival to its reply. It is its enforce.Caller.
type call struct {
	Post
	session *Session
	// m is as the client sent it.
	m *jsonrpc.Message
	// These are its parts in enforce and in backend.
	check   *enforce.Call
	request *backend.Request
	signer  *signer

	// The session's mutex guards the rest.
	unwatch func() bool
	// cancellation is the params with which the client cancelled.
	cancellation rawjson.Object
	// filter is set for a request that listens.
	filter *filter
}

// Forward is the only way from a client to a server, on every route and in every revision.
// ctx ends when the client disconnects.
func (s *Session) Forward(ctx context.Context, post Post, m *jsonrpc.Message) {
	if m.Kind != jsonrpc.Request {
		s.take(ctx, post.Caller, m)
		return
	}
	c, route, params := &call{Post: post, session: s, m: m}, post.Route, rawjson.Parse(m.Params)
	defer contain.Panic(func(err error) {
		if c.request != nil {
			c.request.Fail(err)
		}
	})
	var unsigned *jsonrpc.Message
	c.signer, unsigned = c.signerFor(ctx)
	refusal := cmp.Or(c.begin(ctx, params), unsigned)
	if refusal == nil && c.Combined {
		route, m, refusal = c.resolve(params)
		params = rawjson.Parse(m.Params)
	}
	if refusal != nil {
		c.request.Conclude(refusal)
		return
	}
	c.check.Run(route, m, params)
}

// begin counts a request as in flight, and checks what depends only on the session.
func (c *call) begin(ctx context.Context, params rawjson.Object) (refusal *jsonrpc.Message) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.touch()
	switch limit := transports[s.transport].maxCalls; {
	case s.reason != "":
		refusal = jsonrpc.Unavailable(s.reason)
	case len(s.calls) >= limit:
		refusal = jsonrpc.Errorf(jsonrpc.CodeConnection, "This session has %d requests in flight, which is its limit.", limit)
	default:
		if s.peer, refusal = s.peer.Admit(c.m); refusal == nil && c.m.Method == mcp.Initialize {
			if refusal = s.charge(); refusal != nil {
				s.peer = s.peer.Greeted(nil)
				s.charge()
			}
		}
	}
	c.check = s.table.enforce.NewCall(ctx, enforce.Origin{
		Caller: c, Client: s.client, Peer: s.peer.In(params), Grant: c.Grant, History: s.history, Header: c.Header, Site: c.Site, Combined: c.Combined, Toolset: c.Toolset,
	}, c.Route, c.m, params)
	c.request, s.calls = c.check.Request(), append(s.calls, c)
	if c.Body.Retain(); s.peer.Era.CancelsByHangingUp() {
		c.unwatch = context.AfterFunc(ctx, func() { c.request.Conclude(nil) })
	}
	return refusal
}

// Finish is the only way that a call ends. It implements backend.Caller.
func (c *call) Finish(server string, reply *jsonrpc.Message) (deliver func()) {
	s := c.session
	s.mu.Lock()
	i := slices.Index(s.calls, c)
	if i < 0 {
		s.mu.Unlock()
		return nil
	}
	s.calls = slices.Delete(s.calls, i, i+1)
	if c.m.Method != mcp.Listen {
		s.touch()
	}
	if c.unwatch != nil {
		c.unwatch()
	}
	if revision := bridge.Agreed(c.m.Method, reply); revision != "" {
		s.peer.Revision = revision
		s.save()
	}
	cancellation := c.cancellation
	s.mu.Unlock()

	var instead *jsonrpc.Message
	if s.out.behind() {
		instead = jsonrpc.Unavailable("The reply was dropped, because this session has not read its earlier ones.")
	}
	if c.Combined && reply != nil {
		reply = backend.Contained(func() *jsonrpc.Message { return qualified(server, reply) })
	}
	if reply = c.check.End(reply, instead, cancellation); reply == nil && !c.Replies.takesEvents {
		reply = jsonrpc.Cancelled() // It should get no response, but a JSON body can't be empty.
	}
	if c.signer != nil {
		reply = backend.Contained(func() *jsonrpc.Message { return c.signer.sign(c.Caller, reply) })
	}
	out := Outgoing{IsReply: true}
	if reply != nil {
		out.Pieces, out.IsResult, out.Status, out.Cause = reply.WithID(c.m.ID.Clone()), reply.Result != nil, s.client.Era.Status(reply), reply.Cause
	}
	return func() {
		defer c.Body.Release()
		s.out.push(c.Replies, out)
	}
}

// Deliver uses the call's stream if that can take the message, and otherwise the session's
// own. It implements backend.Caller.
func (c *call) Deliver(server string, m *jsonrpc.Message) bool {
	if c.Combined {
		m = qualified(server, m)
	}
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.calls, c) {
		return s.out.offer(nil, m)
	}
	return s.out.offer(c.Replies, m)
}

// Attended implements enforce.Caller.
func (c *call) Attended() bool { return c.session.out.attended(c.Replies) }

// take acts on a client's notification, or its answer to a server's request.
func (s *Session) take(ctx context.Context, from Caller, m *jsonrpc.Message) {
	defer contain.Panic(func(error) {}) // Nobody waits for it.
	s.mu.Lock()
	s.touch()
	ended := s.reason != ""
	s.mu.Unlock()
	if ended {
		return
	}
	if m.Kind == jsonrpc.Response {
		s.client.Answer(ctx, m)
		return
	}
	switch m = s.history.Notification(from.Grant, from.Route, m); {
	case m == nil || s.client.Era.CancelsByHangingUp():
	case m.Method == mcp.Cancelled:
		s.cancel(rawjson.Parse(m.Params))
	default:
		// A server that starts later asks for the roots as they are then.
		if peer := s.Peer(); peer.Deferred && m.Method != mcp.Initialized && m.Method != mcp.RootsChanged && m.Method != mcp.Progress {
			s.client.Start(ctx, backend.Origin{Peer: peer, Method: m.Method, KeyName: from.Grant.Key.Name, Person: from.Grant.Key.Owner}, from.Route)
		}
		s.client.Notify(ctx, m)
	}
}

// cancel ends the newest call that has the id which params name.
func (s *Session) cancel(params rawjson.Object) {
	id := jsonrpc.Identity(params.Get("requestId"))
	for _, c := range slices.Backward(s.inFlight()) {
		if jsonrpc.Identity(c.m.ID) == id {
			s.mu.Lock()
			c.cancellation = params
			s.mu.Unlock()
			c.request.Conclude(nil)
			return
		}
	}
}
