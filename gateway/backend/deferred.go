package backend

import (
	"context"
	"slices"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/servers/routes"
)

// A client that would shake hands with a sandbox of its own is answered from a forecast, for as long
// as one can. The sandbox that it gets later is sent its handshake, and is asked for the lists that
// it was given before any call goes on. So the pins are checked as if it had asked that sandbox.

// confirmPatience bounds the wait for one of those lists.
const confirmPatience = 5 * time.Second

// Foretell returns what the target's sandbox would answer to initialize or to a request for a list,
// if it has none yet and that is known. Otherwise it returns nil.
func (r *Request) Foretell(to Target, params rawjson.Object) *jsonrpc.Message {
	list, lists := mcp.ListOf(r.Method)
	if to.Started() || lists && !asksForAll(params) {
		return nil
	}
	c := r.client
	a, known := c.tenant.forecastOf(to.Route, to.Speaks).answer(to.Route, to.Speaks, r.Peer, r.Method)
	switch {
	case !known:
		return nil
	case !lists:
		return jsonrpc.NewResult(to.Hello().Set(rawjson.Quote(a.revision), "protocolVersion").Value())
	case a.refused:
		return jsonrpc.Errorf(jsonrpc.CodeNoMethod, "Method not found")
	}
	c.mu.Lock()
	news := to.Speaks.Verbatim && !slices.Contains(c.foretold, list.Method)
	if news {
		c.foretold = append(c.foretold, list.Method)
	}
	c.mu.Unlock()
	if news {
		c.session.Save()
	}
	entries := make([]rawjson.Value, len(a.entries))
	for i, entry := range a.entries {
		entries[i] = rawjson.Value(entry)
	}
	return r.Peer.Result(list.Method, rawjson.Object{}.Set(rawjson.Array(shown(to.Route, nil, list, entries)), list.Field), to.Info())
}

// asksForAll reports whether a request for a list has no cursor, and no parameter of the server's own.
func asksForAll(params rawjson.Object) bool {
	meta := bridge.OtherMeta(params).Without("progressToken", MetaTraceParent)
	return len(meta) == 0 && len(params.Without("_meta", "cursor")) == 0 && rawjson.Text(params.Get("cursor")) == ""
}

// Foretold returns the methods of the lists that the client was given, and its sandbox has yet to confirm.
func (c *Client) Foretold() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.foretold)
}

// confirm asks a deferred sandbox for those lists, and tells the client of each that is not as it was given.
func (r *Request) confirm(l *link, route routes.Route) {
	s, c := l.sandbox, r.client
	if !s.speaks.Verbatim || len(c.Foretold()) == 0 {
		return
	}
	c.confirming.Lock()
	defer c.confirming.Unlock()
	for _, method := range c.Foretold() {
		list, _ := mcp.ListOf(method)
		ctx, cancel := context.WithTimeout(s.ctx, confirmPatience)
		var entries []rawjson.Value
		whole, _ := r.readPages(ctx, l, list, maxCheckedBytes, func(n int, result rawjson.Value) {
			if n == 0 {
				s.relay.lists.saw(list, result, s.speaks.Sees(r.Peer))
			}
			entries = append(entries, rawjson.Elements(rawjson.Get(result, list.Field))...)
		})
		cancel()
		shown(route, l, list, entries)
		same := false
		if f := c.tenant.forecastOf(route, s.speaks); f != nil && whole {
			given, known := f.answer(route, s.speaks, r.Peer, method)
			got := f.listAnswer(list, entries)
			same = known && given.equal(list, got)
			s.teach(r.Peer, method, func(*forecast) answer { return got })
		}
		if !same {
			s.relay.announced(jsonrpc.NewNotification(list.Changed(), jsonrpc.Empty))
		}
		c.mu.Lock()
		c.foretold = slices.DeleteFunc(c.foretold, func(other string) bool { return other == method })
		c.mu.Unlock()
	}
	c.session.Save()
}

// teach gives the forecast an answer of the sandbox's, unless that may depend on more than its client's greeting.
func (s *Sandbox) teach(peer bridge.Client, method string, read func(*forecast) answer) {
	if !s.untouched.Load() {
		return
	}
	route, err := s.tenant.config.Routes.Serving(s.currentRoute())
	if err != nil || route.Version != s.runs() {
		return
	}
	if f := s.tenant.forecastOf(route, s.speaks); f != nil {
		f.learn(s.speaks, peer, method, read(f))
	}
}

// teachReply is teach for the reply to a client's own request.
func (s *Sandbox) teachReply(r *Request, reply *jsonrpc.Message) {
	switch list, lists := mcp.ListOf(r.Method); {
	case !s.untouched.Load():
	case r.Method == mcp.Initialize && reply.Result != nil:
		s.teach(r.Peer, r.Method, func(f *forecast) answer { return f.helloAnswer(reply.Result) })
	case !lists || !asksForAll(r.work.Params):
	case reply.Result == nil:
		if reply.Code() == jsonrpc.CodeNoMethod {
			s.teach(r.Peer, r.Method, func(*forecast) answer { return answer{refused: true} })
		}
	case rawjson.Text(rawjson.Get(reply.Result, "nextCursor")) == "":
		s.teach(r.Peer, r.Method, func(f *forecast) answer {
			return f.listAnswer(list, rawjson.Elements(rawjson.Get(reply.Result, list.Field)))
		})
	}
}

// Start gives a deferred client its sandbox, for a notification that only its server can act on.
func (c *Client) Start(ctx context.Context, from Origin, route routes.Route) {
	r := &Request{Origin: from, client: c}
	if to := r.Target(route); to.Speaks.Belated && !to.Started() {
		if s, err := r.acquire(to); err == nil {
			defer s.release(true)
			_, _ = s.ready(ctx) // A notification gets no reply. The next request is told why.
		}
	}
}
