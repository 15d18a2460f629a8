package bridge

import (
	"cmp"
	"slices"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/mcp/revisions"
)

// maxGreetingBytes bounds what a client says of itself, which is kept and stored.
const maxGreetingBytes = 64 << 10

// capabilityFor is what a client declares if it takes a server's request.
var capabilityFor = map[string]string{"elicitation/create": "elicitation", mcp.Sample: "sampling", "roots/list": "roots"}

// describingKeys are those with which a stateless request describes its client.
var describingKeys = []string{revisions.MetaRevision, revisions.MetaClient, revisions.MetaCapabilities, revisions.MetaLogLevel}

// Client is what a client says of itself: once in a handshake, or in each request.
type Client struct {
	Era Era
	// Revision is empty until one is agreed.
	Revision string
	// Greeting is the params of its initialize.
	Greeting rawjson.Value
	// Level is the least severe log message that it wants, or "".
	Level string
	// Deferred says that Bulkhead answered its initialize in the stead of a copy of its own, which gets it once it starts.
	Deferred bool

	capabilities, info rawjson.Value
	// greeted is set by the first initialize, whatever comes of it.
	greeted bool
}

// Greeted returns the client once it has sent an initialize with these params.
func (c Client) Greeted(params rawjson.Value) Client {
	c.Greeting, c.greeted = params, true
	c.capabilities, c.info = rawjson.Get(params, "capabilities"), rawjson.Get(params, "clientInfo")
	return c
}

// OtherMeta returns a request's _meta, without what describes its client.
func OtherMeta(params rawjson.Object) rawjson.Object {
	return rawjson.Parse(params.Get("_meta")).Without(describingKeys...)
}

// In returns the client as it is for one request.
func (c Client) In(params rawjson.Object) Client {
	if !c.Era.stateless {
		return c
	}
	meta := rawjson.Parse(params.Get("_meta"))
	return Client{
		Era: c.Era, Revision: revisions.Stateless, Level: rawjson.Text(meta.Get(revisions.MetaLogLevel)),
		capabilities: meta.Get(revisions.MetaCapabilities), info: meta.Get(revisions.MetaClient),
	}
}

// Ready reports whether the client may make any request.
func (c Client) Ready() bool { return c.Era.stateless || c.Revision != "" }

// Admit refuses a request that comes out of turn. It returns the client as the request leaves it.
func (c Client) Admit(m *jsonrpc.Message) (_ Client, refusal *jsonrpc.Message) {
	switch opens := m.Method == mcp.Initialize; {
	case c.Era.stateless:
	case opens && c.greeted:
		refusal = jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "This session is already initialized. Leave out Mcp-Session-Id to start another.")
	case opens && len(m.Params) > maxGreetingBytes:
		refusal = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "The params of initialize may be at most %d bytes.", maxGreetingBytes)
	case opens:
		c = c.Greeted(m.Params.Clone())
	case c.Revision == "":
		refusal = jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "Send initialize first, and wait for its reply.")
	}
	return c, refusal
}

// Agreed returns the revision that a reply settles, or "" for a reply that settles none.
func Agreed(method string, reply *jsonrpc.Message) string {
	if method != mcp.Initialize || reply == nil || reply.Result == nil {
		return ""
	}
	// The specification says what to assume of a server that names none.
	return cmp.Or(plaintext.Head(rawjson.Text(rawjson.Get(reply.Result, "protocolVersion")), 32), revisions.LastWithBatches)
}

// CheckMethod refuses a method that only the other era has.
func (c Client) CheckMethod(method string) (refusal *jsonrpc.Message) {
	if slices.Contains(Choose(c.Era, statelessOnly, handshakeOnly), method) {
		return jsonrpc.Errorf(jsonrpc.CodeNoMethod, "MCP revision %s has no method %q.", c.Revision, method)
	}
	return nil
}

// Takes reports whether the client has declared what a server's request needs.
func (c Client) Takes(method string) bool {
	name, known := capabilityFor[method]
	return !known || rawjson.Get(c.capabilities, name).Kind() == '{'
}

// Hears reports whether the client wants a notification from a server, and whether it
// expects that with the request that caused it. A stateless one that names no level gets no logs.
func (c Client) Hears(m *jsonrpc.Message, from Server) (wanted, withRequest bool) {
	if m.Method != mcp.Log {
		return true, c.Era.stateless
	}
	least := cmp.Or(c.Level, Choose(c.Era, "info", ""))
	severity := slices.Index(mcp.Levels, rawjson.Text(rawjson.Get(m.Params, "level")))
	return from.Verbatim || least != "" && severity >= slices.Index(mcp.Levels, least), true
}

// Result returns a result of Bulkhead's own, as the client wants it. info is the name
// under which it answers.
func (c Client) Result(method string, result rawjson.Object, info rawjson.Value) *jsonrpc.Message {
	if c.Era.stateless {
		result = asStateless(result, method, info)
	}
	return jsonrpc.NewResult(result.Value())
}

// Hello answers the client's initialize or server/discover with a server's
// description of itself, of either era.
func (c Client) Hello(params, description rawjson.Object, info rawjson.Value) *jsonrpc.Message {
	if c.Era.stateless {
		return c.Result(mcp.Discover, description.Without("protocolVersion", "serverInfo").Set(supportedRevisions, "supportedVersions"), info)
	}
	revision := rawjson.Text(params.Get("protocolVersion"))
	if !slices.Contains(revisions.WithHandshake, revision) {
		revision = revisions.LastWithHandshake
	}
	description = description.Without("supportedVersions", "resultType", "ttlMs", "cacheScope")
	return jsonrpc.NewResult(description.Set(rawjson.Quote(revision), "protocolVersion").Set(info, "serverInfo").Value())
}

// InfoOf returns what a server calls itself in a description of either era, or nil.
func InfoOf(description rawjson.Value) rawjson.Value {
	members := rawjson.Parse(description)
	for _, info := range []rawjson.Value{members.Get("serverInfo"), members.Get("_meta", revisions.MetaServer)} {
		if info.Kind() == '{' {
			return info
		}
	}
	return nil
}

// Private marks a list as no longer the same for every key.
func Private(result rawjson.Object) rawjson.Object {
	if result.Get("cacheScope") == nil {
		return result
	}
	return result.Set(rawjson.Quote("private"), "cacheScope")
}

// describe adds the client to _meta. It takes no tasks, which could not be followed up.
func (c Client) describe(meta rawjson.Object) rawjson.Object {
	meta = meta.Without(describingKeys...).Set(rawjson.Quote(revisions.Stateless), revisions.MetaRevision).
		Set(withoutTasks(rawjson.Parse(c.capabilities)).Value(), revisions.MetaCapabilities).Set(c.infoOrOurs(), revisions.MetaClient)
	if c.Level != "" {
		meta = meta.Set(rawjson.Quote(c.Level), revisions.MetaLogLevel)
	}
	return meta
}

func (c Client) infoOrOurs() rawjson.Value {
	if c.info.Kind() == '{' {
		return c.info
	}
	return OwnInfo
}

// asStateless adds what the stateless revision requires of a result. With no hint
// from the server, nothing may be cached, and nothing shared between keys.
func asStateless(result rawjson.Object, method string, info rawjson.Value) rawjson.Object {
	fill := func(value rawjson.Value, path ...string) {
		if result.Get(path[0], path[1:]...) == nil {
			result = result.Set(value, path...)
		}
	}
	fill(rawjson.Quote("complete"), "resultType")
	fill(info, "_meta", revisions.MetaServer)
	if _, isList := mcp.ListOf(method); (isList || method == mcp.ReadResource || method == mcp.Discover) && result.Get("inputRequests") == nil {
		fill(rawjson.Value("0"), "ttlMs")
		result = result.Set(rawjson.Quote("private"), "cacheScope")
	}
	return result
}
