package bridge

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/mcp/revisions"
)

// levelPatience is how long a first call waits for a server to take its log level.
const levelPatience = time.Second

// sharedGreeting is what a shared server is told of its clients. It leaves out
// roots and elicitation by URL, since a server holds on to what those give it,
// and would use one caller's for another.
var sharedGreeting = rawjson.Value(`{"protocolVersion":"` + revisions.LastWithHandshake + `","capabilities":{"elicitation":{},"sampling":{}},"clientInfo":` + string(OwnInfo) + `}`)

// Audience is whom one copy of a server serves.
type Audience int

// The audiences.
const (
	// Everyone is any number of sessions.
	Everyone Audience = iota
	// SomeClients is the requests of one key, which may come from different clients.
	SomeClients
	OneClient
	OneRequest
)

// Server is how one copy of a server is spoken to.
type Server struct {
	Era Era
	// Verbatim says that it and its one client shake hands with each other. What they
	// say is then relayed as it is.
	Verbatim bool
	// Belated says that its client is Deferred, so Bulkhead repeats that client's side of the handshake.
	Belated bool
	// Greeting is the params of its initialize, or what would be.
	Greeting rawjson.Value
	// oneRequest says that nothing outlasts its first reply.
	oneRequest bool
	// level is the one that a Deferred client has set, if any.
	level string
}

// Conn is the way to a running server, for Bulkhead's own messages.
type Conn interface {
	// Request returns the server's reply, or an error if ctx ends first.
	Request(ctx context.Context, method string, params rawjson.Value) *jsonrpc.Message
	// Tell never waits. What is told goes before any later request.
	Tell(m *jsonrpc.Message)
	// NextID returns an id that no other request has.
	NextID() string
	// Capabilities are those that the server is known to declare.
	Capabilities() rawjson.Value
}

// Meet returns how a new copy is spoken to, whose first request is this client's. A
// server that speaks both eras speaks that client's.
func Meet(c Client, method string, speaks func(Era) bool, serves Audience) Server {
	s := Server{Era: c.Era, Greeting: sharedGreeting, oneRequest: serves == OneRequest}
	if !speaks(s.Era) {
		s.Era.stateless = !s.Era.stateless
	}
	if s.Verbatim = (method == mcp.Initialize || c.Deferred) && serves == OneClient && !s.Era.stateless; s.Verbatim {
		s.Greeting, s.Belated, s.level = c.Greeting, c.Deferred, c.Level
	} else if serves != Everyone {
		s.Greeting = c.greeting(serves)
	}
	return s
}

func (c Client) greeting(serves Audience) rawjson.Value {
	greeting, capabilities := rawjson.Parse(sharedGreeting), rawjson.Parse(c.capabilities)
	if !c.Era.stateless {
		greeting = rawjson.Parse(c.Greeting).Set(rawjson.Quote(cmp.Or(c.Revision, revisions.LastWithHandshake)), "protocolVersion")
	} else if capabilities = withoutTasks(capabilities); serves == SomeClients {
		for _, name := range []string{"elicitation", "sampling"} {
			if capabilities.Get(name) == nil {
				capabilities = capabilities.Set(jsonrpc.Empty, name)
			}
		}
	}
	return greeting.Set(capabilities.Value(), "capabilities").Set(c.infoOrOurs(), "clientInfo").Value()
}

// Open readies a new copy for requests, and returns the revision that it speaks or its
// refusal. The revision is "" for one that its own client is about to greet. hello is its result of initialize, if it was sent one.
func (s Server) Open(ctx context.Context, conn Conn, watch *Watch) (revision string, hello rawjson.Value, refusal *jsonrpc.Message) {
	switch {
	case s.Verbatim && !s.Belated:
		return "", nil, nil
	case s.Era.stateless:
		if !s.oneRequest {
			watch.listen(conn, nil)
		}
		return revisions.Stateless, nil, nil
	}
	reply := conn.Request(ctx, mcp.Initialize, s.Greeting)
	if reply.Result == nil {
		return "", nil, reply
	}
	conn.Tell(jsonrpc.NewNotification(mcp.Initialized, jsonrpc.Empty))
	level := s.level
	if !s.Verbatim {
		level = mcp.Levels[0] // Each client has its own, so Bulkhead does the filtering.
	}
	if level != "" && rawjson.Get(reply.Result, "capabilities", "logging") != nil {
		ctx, cancel := context.WithTimeout(ctx, levelPatience)
		defer cancel()
		conn.Request(ctx, mcp.SetLevel, rawjson.Set(nil, rawjson.Quote(level), "level"))
	}
	return Agreed(mcp.Initialize, reply), reply.Result, nil
}

// ClientName is the name and the version of the client that the server was told of.
func (s Server) ClientName() string {
	info := rawjson.Get(s.Greeting, "clientInfo")
	return rawjson.Text(rawjson.Get(info, "name")) + " " + rawjson.Text(rawjson.Get(info, "version"))
}

// Sees returns the capabilities that the server takes a client's request to come with.
func (s Server) Sees(c Client) rawjson.Value {
	if s.Era.stateless {
		return c.capabilities
	}
	return rawjson.Get(s.Greeting, "capabilities")
}

// Knows returns all that the server is told of a client that makes a request.
func (s Server) Knows(c Client) rawjson.Value {
	if s.Era.stateless {
		return rawjson.Object{}.Set(c.describe(nil).Value(), "_meta").Set(rawjson.Parse(c.capabilities).Value(), "capabilities").Value()
	}
	return s.Greeting
}

// IsOpenedAsUsual reports whether the server's greeting is well formed, and asks for the revision that an Opening does.
func (s Server) IsOpenedAsUsual() bool {
	members := rawjson.Parse(s.Greeting)
	return s.Era.stateless || rawjson.Text(members.Get("protocolVersion")) == s.Era.Revision() && members.Get("capabilities").Kind() == '{' &&
		members.Get("clientInfo", "name").Kind() == '"' && members.Get("clientInfo", "version").Kind() == '"'
}

// Params are those with which Bulkhead asks for something in a client's stead.
func (s Server) Params(c Client) (params rawjson.Object) {
	if s.Era.stateless {
		params = params.Set(c.describe(nil).Value(), "_meta")
	}
	return params
}

// Probe returns a request that asks only for a sign of life.
func (s Server) Probe(id rawjson.Value) *jsonrpc.Message {
	return jsonrpc.NewRequest(id, Choose(s.Era, mcp.Ping, mcp.Discover), s.Params(Client{}).Value())
}

// Wants reports whether a notification from its one client means anything to the server.
func (s Server) Wants(method string) bool {
	if s.Verbatim {
		return !s.Belated || method != mcp.Initialized
	}
	return !s.Era.stateless && method != mcp.Initialized && method != mcp.Progress
}

// Request puts a client's params in the server's era.
func (s Server) Request(c Client, params rawjson.Object) (_ rawjson.Object, differs bool) {
	if s.Verbatim || s.Era.stateless && c.Era.stateless && !s.oneRequest {
		return params, false
	}
	meta := rawjson.Parse(params.Get("_meta"))
	if s.Era.stateless {
		return params.Set(c.describe(meta).Value(), "_meta"), true
	}
	// A server of both eras would take these keys as a change of era.
	plain := meta.Without(describingKeys...)
	switch {
	case len(plain) == len(meta):
		return params, false
	case len(plain) == 0:
		return params.Without("_meta"), true
	}
	return params.Set(plain.Value(), "_meta"), true
}

// Reply puts the server's reply in its client's era. info returns the name under which it answers.
func (s Server) Reply(c Client, method string, reply *jsonrpc.Message, info func() rawjson.Value) *jsonrpc.Message {
	switch {
	case s.Era.stateless || !c.Era.stateless:
	case reply.Result != nil:
		return reply.WithBody(asStateless(rawjson.Parse(reply.Result), method, info()).Value())
	case reply.Code() == jsonrpc.CodeNoResource:
		return reply.WithBody(rawjson.Set(reply.Error, rawjson.Value(strconv.Itoa(jsonrpc.CodeInvalidParams)), "code"))
	}
	return reply
}
