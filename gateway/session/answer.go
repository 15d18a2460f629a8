package session

import (
	"slices"

	"bulkhead/gateway/backend"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/servers/routes"
)

// Answer implements enforce.Caller. What a session means to a server that isn't its own is
// the gateway's to answer, and so is a list that the pins have.
func (c *call) Answer(route routes.Route, params rawjson.Object) (_ *jsonrpc.Message, taken bool) {
	method := c.m.Method
	if method == mcp.CallTool { // Only a search is offered.
		return c.search(rawjson.Get(c.m.Params, "arguments")), true
	}
	if refusal := c.request.Peer.CheckMethod(method); refusal != nil {
		return refusal, true
	}
	var to backend.Target
	if route.ServerID != "" {
		to = c.request.Target(route)
		if err := c.request.Unavailable(to); err != nil {
			return jsonrpc.FromError(err), true
		}
	}
	switch list, lists := mcp.ListOf(method); {
	case list == mcp.Tools && c.Toolset != nil && c.Toolset.Search:
		tools, _ := c.searchable()
		c.finder().Prepare(tools)
		return c.request.Peer.Result(list.Method, rawjson.Object{}.Set(rawjson.Array(c.Toolset.SearchTools(tools)), list.Field), bridge.OwnInfo), true
	case lists && c.Combined:
		return c.combinedList(list, params), true
	case lists:
		reply := c.pinnedList(list, to, params)
		if reply == nil {
			reply = c.request.Foretell(to, params)
		}
		return reply, reply != nil
	// A ping that woke a sandbox would keep most from ever sleeping.
	case method == mcp.Ping && (!to.Speaks.Verbatim || !to.Awake):
		return jsonrpc.NewResult(jsonrpc.Empty), true
	case to.Speaks.Verbatim:
		return c.inServersStead(to, params)
	case mcp.IsHello(method):
		return c.hello(to, params), true
	case method == mcp.SetLevel:
		return c.session.setLevel(rawjson.Text(params.Get("level"))), true
	case method == mcp.Listen:
		return c.listen(params), true
	}
	return c.subscribe(to, rawjson.Text(params.Get("uri"))), true
}

// inServersStead answers for a session's own server while that has no sandbox, where its answer is known.
func (c *call) inServersStead(to backend.Target, params rawjson.Object) (reply *jsonrpc.Message, taken bool) {
	switch s := c.session; {
	case c.m.Method == mcp.Initialize:
		if reply = c.request.Foretell(to, params); reply != nil {
			s.mu.Lock()
			s.peer.Deferred = true
			s.mu.Unlock()
		}
	case c.m.Method == mcp.SetLevel && !to.Started() && rawjson.Get(to.Capabilities(), "logging") != nil:
		reply = s.setLevel(rawjson.Text(params.Get("level")))
	}
	return reply, reply != nil
}

// pinnedList returns nil unless the pins alone can answer.
func (c *call) pinnedList(list mcp.List, to backend.Target, params rawjson.Object) *jsonrpc.Message {
	if to.Unconnected {
		entries, _ := c.request.Pinned(list, to)
		return c.listOf(list, to, entries)
	}
	// Resources often come and go unannounced, such as files or rows.
	if to.Awake || list == mcp.Resources || rawjson.Text(params.Get("cursor")) != "" || to.Speaks.Belated && !to.Started() {
		return nil
	}
	entries, current := c.request.Pinned(list, to)
	if !current {
		return nil
	}
	return c.listOf(list, to, entries)
}

func (c *call) listOf(list mcp.List, to backend.Target, entries []rawjson.Value) *jsonrpc.Message {
	return c.request.Peer.Result(list.Method, rawjson.Object{}.Set(rawjson.Array(entries), list.Field), to.Info())
}

// hello answers from the pins, so that it starts nothing and a shared server sees one handshake.
func (c *call) hello(to backend.Target, params rawjson.Object) *jsonrpc.Message {
	peer := c.request.Peer
	if c.Combined {
		return peer.Hello(params, c.combinedHello(), c.request.Info(to.Route))
	}
	description := to.Hello()
	return peer.Hello(params, description.Set(to.Speaks.Offers(peer, rawjson.Parse(description.Get("capabilities"))).Value(), "capabilities"), to.Info())
}

func (s *Session) setLevel(level string) *jsonrpc.Message {
	if !slices.Contains(mcp.Levels, level) {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "%.32q is not a log level.", level)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.peer.Level = level
	s.save()
	return jsonrpc.NewResult(jsonrpc.Empty)
}
