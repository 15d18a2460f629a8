// Package revisions names what differs between MCP's revisions: their dates, and the
// reserved keys and mirrored headers of the stateless one. Of the product, only mcp/ imports it.
//
// MCP has two eras. Up to 2025-11-25 a session opens with a handshake. From
// 2026-07-28 it is stateless, and each request describes its client in _meta.
package revisions

// The revisions that the code has to tell apart. They sort as strings.
const (
	// LastWithBatches is the last revision that has JSON-RPC batches.
	LastWithBatches = "2025-03-26"
	// LastWithHandshake is the newest revision that has initialize and sessions.
	LastWithHandshake = "2025-11-25"
	// Stateless is the revision that has neither.
	Stateless = "2026-07-28"
)

// WithHandshake are the revisions of the first era, oldest first.
var WithHandshake = []string{"2024-11-05", LastWithBatches, "2025-06-18", LastWithHandshake}

// The keys of _meta that the stateless revision reserves.
const (
	MetaRevision     = "io.modelcontextprotocol/protocolVersion"
	MetaClient       = "io.modelcontextprotocol/clientInfo"
	MetaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	MetaLogLevel     = "io.modelcontextprotocol/logLevel"
	MetaServer       = "io.modelcontextprotocol/serverInfo"
	MetaSubscription = "io.modelcontextprotocol/subscriptionId"
)
