package gateway

import (
	"net/http"
	"slices"

	"bulkhead/catalog"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/revisions"
)

const (
	// labelHeader lets a stateless client keep its conversations apart.
	labelHeader   = "Bulkhead-Session"
	maxLabelBytes = 256
)

// supportedRevisions is every revision that a URL serves, newest first.
var supportedRevisions = func() rawjson.Value {
	quoted := []rawjson.Value{rawjson.Quote(revisions.Stateless)}
	for _, revision := range slices.Backward(revisions.WithHandshake) {
		quoted = append(quoted, rawjson.Quote(revision))
	}
	return rawjson.Array(quoted)
}()

// isStateless reports whether a message that names no session belongs to the
// stateless revision, or to a later one.
func isStateless(header http.Header, m *message) bool {
	named := header.Get(revisions.HeaderRevision)
	return rawjson.Get(m.params, "_meta", revisions.MetaRevision) != nil ||
		m.method != methodInitialize && named != "" && !slices.Contains(revisions.WithHandshake, named)
}

// postStateless serves a POST of the stateless revision.
func (g *Gateway) postStateless(w http.ResponseWriter, r *http.Request, from caller, body *post) error {
	m, label := body.messages[0], r.Header.Get(labelHeader)
	var refused *rejection
	switch {
	case body.batch || m.kind == response:
		return reject(codeInvalidRequest, "A POST of MCP revision %s holds one request or one notification.", revisions.Stateless)
	case len(label) > maxLabelBytes:
		refused = reject(codeInvalidRequest, "%s may be at most %d bytes.", labelHeader, maxLabelBytes)
	case m.kind == request:
		refused = checkStateless(r.Header, m)
	}
	if refused != nil {
		refused.id = m.id
		return refused
	}
	// No session's id has a line break, so none can name this one.
	name := sessionName(from.grant.Holder() + "\n" + label)
	s := from.space.session(name)
	if s == nil {
		s = from.space.newSession(name, from.grant.Key.ID, overStateless, "")
		s.labelled = label != ""
		var err error
		if s, err = (caller{grant: from.grant, space: from.space}).join(s); err != nil {
			return err
		}
	}
	if m.kind == notification {
		s.forward(r.Context(), from, body, m, nil)
		w.WriteHeader(http.StatusAccepted)
		return nil
	}
	takesJSON, takesEvents := accepts(r)
	events := (&stream{takesEvents: takesEvents, awaited: 1}).read()
	s.forward(r.Context(), from, body, m, events.stream)
	out := g.newResponder(w)
	s.pump(r.Context(), events, out, func(message outgoing) {
		if !out.events && message.isReply && message.pieces != nil && (takesJSON || message.status != 0) {
			out.json(message)
		} else {
			out.event(message)
		}
	})
	return nil
}

// checkStateless holds a request to its revision's rules. Whatever stands before
// the gateway may have trusted the headers, so they must agree with the body.
func checkStateless(header http.Header, m *message) *rejection {
	params := rawjson.Parse(m.params)
	meta := params.Get("_meta")
	revision, field := rawjson.Get(meta, revisions.MetaRevision), revisions.NameField(m.method)
	switch {
	case revision.Kind() != '"' || rawjson.Get(meta, revisions.MetaCapabilities).Kind() != '{':
		return reject(codeInvalidParams, "A request's _meta must have %q and %q.", revisions.MetaRevision, revisions.MetaCapabilities)
	case len(rawjson.Get(meta, revisions.MetaCapabilities))+len(rawjson.Get(meta, revisions.MetaClient)) > maxHelloBytes:
		return reject(codeInvalidParams, "A client's name and capabilities may be at most %d bytes.", maxHelloBytes)
	case !mirrors(header, revisions.HeaderRevision, revision):
		return mismatch(revisions.HeaderRevision)
	case rawjson.Text(revision) != revisions.Stateless:
		refused := reject(codeNoRevision, "MCP revision %.32q is not supported without a handshake.", rawjson.Text(revision))
		refused.data = rawjson.Object{}.Set(supportedRevisions, "supported").Set(revision, "requested").Value()
		return refused
	case !mirrors(header, revisions.HeaderMethod, rawjson.Quote(m.method)):
		return mismatch(revisions.HeaderMethod)
	case field != "" && params.Get(field) != nil && !mirrors(header, revisions.HeaderName, params.Get(field)):
		return mismatch(revisions.HeaderName)
	}
	return nil
}

func mirrors(header http.Header, name string, value rawjson.Value) bool {
	values := header.Values(name)
	return len(values) == 1 && revisions.Mirrors(values[0], value)
}

func mismatch(header string) *rejection {
	return reject(codeHeaderMismatch, "The header %s must be sent once, and match the request's body.", header)
}

// mirroredParams are the arguments that a version's tools want in headers.
type mirroredParams struct {
	pins   *catalog.Pins
	byTool map[string][]revisions.Param
}

// checkMirroredParams is the part of checkStateless that needs the tool.
func (c *call) checkMirroredParams() *message {
	sp := c.session.space
	cached, _ := sp.mirrored.Load(c.route.ServerID)
	known, _ := cached.(mirroredParams)
	if known.pins != c.route.Pins {
		known = mirroredParams{c.route.Pins, map[string][]revisions.Param{}}
		for tool := range c.route.Pins.Entries(mcp.Tools) {
			if params := revisions.Params(tool); params != nil {
				known.byTool[rawjson.Text(rawjson.Get(tool, "name"))] = params
			}
		}
		sp.mirrored.Store(c.route.ServerID, known)
	}
	for _, param := range known.byTool[rawjson.Text(c.params.Get("name"))] {
		value := c.params.Get("arguments", param.Path...)
		if _, expected := revisions.HeaderText(value); (expected || c.body.header.Get(param.Header) != "") && !mirrors(c.body.header, param.Header, value) {
			return errorReply(nil, codeHeaderMismatch, mismatch(param.Header).text)
		}
	}
	return nil
}

// statusOf is the HTTP status that the stateless revision gives an error, or 0.
func statusOf(reply *message) int {
	switch reply.code() {
	case codeNoMethod:
		return http.StatusNotFound
	case codeHeaderMismatch, codeNoCapability, codeNoRevision:
		return http.StatusBadRequest
	}
	return 0
}
