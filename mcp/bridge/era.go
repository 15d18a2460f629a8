// Package bridge lets a client of any revision of MCP talk to a server of any other.
//
// MCP has two eras. In the first, a handshake opens a session, and a server asks its client
// for input with requests of its own. In the stateless one, each request describes its
// client, and one that needs input ends and is sent again with the answers.
//
// Its users hold a Client and a Server, and ask those what to send. It promises that they
// need never test a revision or an era, and that between a client and a server of the same
// era it changes no byte that it need not. It starts no goroutine and does no I/O of its own.
package bridge

import (
	"encoding/json"
	"net/http"
	"slices"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/mcp/revisions"
)

// Era is one of MCP's two. It is stored as whether it is the stateless one.
type Era struct{ stateless bool }

// The eras.
var (
	Handshake = Era{}
	Stateless = Era{stateless: true}
)

// OwnInfo is what Bulkhead calls itself, as a client and as a server.
var OwnInfo = rawjson.Value(`{"name":"bulkhead","version":"1"}`)

// The methods that only one of the eras has.
var (
	handshakeOnly = []string{mcp.Initialize, mcp.Ping, mcp.SetLevel, mcp.Subscribe, mcp.Unsubscribe}
	statelessOnly = []string{mcp.Discover, mcp.Listen}
)

// IsUpkeep reports whether a method, in whichever era has it, is about the conversation itself.
func IsUpkeep(method string) bool {
	return slices.Contains(handshakeOnly, method) || slices.Contains(statelessOnly, method)
}

// MarshalJSON implements json.Marshaler.
func (e Era) MarshalJSON() ([]byte, error) { return json.Marshal(e.stateless) }

// UnmarshalJSON implements json.Unmarshaler.
func (e *Era) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &e.stateless) }

// Choose returns the one of two values that is for an era.
func Choose[T any](e Era, handshake, stateless T) T {
	if e.stateless {
		return stateless
	}
	return handshake
}

// Revision is the era's newest.
func (e Era) Revision() string { return Choose(e, revisions.LastWithHandshake, revisions.Stateless) }

// CancelsByHangingUp reports whether a client that disconnects has cancelled its request.
// Such a client has no notification that a server needs.
func (e Era) CancelsByHangingUp() bool { return e.stateless }

// RepeatsTokens reports whether two of a client's requests in flight may have the same progress token.
func (e Era) RepeatsTokens() bool { return e.stateless }

// Status is the HTTP status of a response that holds only this reply, or 0 for the usual one.
func (e Era) Status(reply *jsonrpc.Message) int {
	if !e.stateless || reply.Error == nil {
		return 0
	}
	switch reply.Code() {
	case jsonrpc.CodeNoMethod:
		return http.StatusNotFound
	case jsonrpc.CodeHeaderMismatch, jsonrpc.CodeNoCapability, jsonrpc.CodeNoRevision:
		return http.StatusBadRequest
	}
	return 0
}

// Opening is how Bulkhead begins a conversation of its own with a server.
type Opening struct {
	Method string
	Params map[string]any
	// Then, if set, is the notification that follows the reply.
	Then string
	// Meta, if set, goes with each request.
	Meta map[string]any
}

// Opening declares the given capabilities.
func (e Era) Opening(capabilities json.RawMessage) Opening {
	info := json.RawMessage(OwnInfo)
	if e.stateless {
		return Opening{Method: mcp.Discover, Meta: map[string]any{revisions.MetaRevision: e.Revision(), revisions.MetaClient: info, revisions.MetaCapabilities: capabilities}}
	}
	return Opening{Method: mcp.Initialize, Params: map[string]any{"protocolVersion": e.Revision(), "capabilities": capabilities, "clientInfo": info}, Then: mcp.Initialized}
}

// Agrees reports whether the reply to an Opening, with these members, names a revision of the era.
func (e Era) Agrees(protocolVersion string, supportedVersions []string) bool {
	return Choose(e, slices.Contains(revisions.WithHandshake, protocolVersion), slices.Contains(supportedVersions, revisions.Stateless))
}
