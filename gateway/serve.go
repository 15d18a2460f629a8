package gateway

import (
	"slices"

	"bulkhead/catalog"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/revisions"
)

// The methods that only one of the eras has.
var (
	handshakeOnly = []string{methodInitialize, methodPing, methodSetLevel, methodSubscribe, methodUnsubscribe}
	statelessOnly = []string{methodDiscover, methodListen}
)

// levels are the severities of a log message, least first.
var levels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// serve answers an admitted request, or hands it to a process and returns nil.
// What a session means to a server that isn't its own is the gateway's to answer.
func (c *call) serve() *message {
	method, stateless := c.m.method, c.session.stateless()
	if stateless && slices.Contains(handshakeOnly, method) || !stateless && slices.Contains(statelessOnly, method) {
		return failf(codeNoMethod, "MCP revision %s has no method %q.", c.client.revision, method)
	}
	var to target
	if c.route.ServerID != "" {
		if to = c.target(c.route); to.process == nil {
			if _, err := c.space.config.Catalog.Serving(c.route); err != nil {
				return failWith(err)
			}
		} else if err := c.route.Blocks.Of(to.process.runs()); err != nil && method != methodPing {
			return failWith(err)
		}
	}
	if i := slices.IndexFunc(mcp.Lists, func(list mcp.List) bool { return list.Method == method }); i >= 0 {
		if reply := c.list(mcp.Lists[i], to); reply != nil {
			return reply
		}
	}
	switch {
	// A ping that woke a sandbox would keep most from ever sleeping.
	case method == methodPing && (!to.verbatim || !to.awake):
		return resultReply(emptyObject)
	case to.verbatim:
	case method == methodInitialize || method == methodDiscover:
		return c.hello(to)
	case method == methodSetLevel:
		return c.setLevel()
	case method == methodSubscribe || method == methodUnsubscribe:
		return c.subscribe(to)
	case method == methodListen:
		return c.listen()
	case stateless && !to.stateless && c.params.Get("requestState") != nil:
		return c.retry()
	}
	p, err := c.hold(to)
	if err != nil {
		return failWith(err)
	}
	return p.submit(c)
}

func (c *call) setLevel() *message {
	level := rawjson.Text(c.params.Get("level"))
	if !slices.Contains(levels, level) {
		return failf(codeInvalidParams, "%.32q is not a log level.", level)
	}
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.client.level = level
	s.save()
	return resultReply(emptyObject)
}

// hello answers initialize or server/discover from the pins, so that it starts
// nothing and a shared server sees one handshake.
func (c *call) hello(to target) *message {
	var result rawjson.Object
	var info rawjson.Value
	if c.combined {
		result, info = c.combinedHello(), combinedInfo
	} else {
		result, info = rawjson.Parse(shownHello(to.route, nil, to.hello())), to.info()
		capabilities := rawjson.Parse(result.Get("capabilities"))
		// The eras' tasks are different things, and none outlives a sandbox.
		if to.stateless != c.session.stateless() || to.route.Isolation == catalog.IsolationCall {
			capabilities = withoutTasks(capabilities)
		}
		result = result.Set(capabilities.Value(), "capabilities")
	}
	if c.session.stateless() {
		return c.complete(result.Without("protocolVersion", "serverInfo").Set(supportedRevisions, "supportedVersions"), info)
	}
	revision := rawjson.Text(c.params.Get("protocolVersion"))
	if !slices.Contains(revisions.WithHandshake, revision) {
		revision = revisions.LastWithHandshake
	}
	result = result.Without("supportedVersions", "resultType", "ttlMs", "cacheScope")
	return resultReply(result.Set(rawjson.Quote(revision), "protocolVersion").Set(info, "serverInfo").Value())
}

// complete returns a result of the gateway's own, as the client's era wants it.
func (c *call) complete(result rawjson.Object, info rawjson.Value) *message {
	if c.session.stateless() {
		result = asStateless(result, c.m.method, info)
	}
	return resultReply(result.Value())
}
