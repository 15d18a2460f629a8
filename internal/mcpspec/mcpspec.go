// Package mcpspec names what MCP's specification fixes, for the packages that
// speak it as raw JSON: revisions, lists, reserved keys and mirrored headers.
//
// MCP has two eras. Up to 2025-11-25 a session opens with a handshake. From
// 2026-07-28 it is stateless, and each request describes its client in _meta.
package mcpspec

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

// List is one of the lists that a server pages through.
type List struct {
	Method string
	// Field holds the entries in a result.
	Field string
	// Capability is the one that a server declares if it has the list.
	Capability string
}

// The lists.
var (
	Tools     = List{"tools/list", "tools", "tools"}
	Prompts   = List{"prompts/list", "prompts", "prompts"}
	Resources = List{"resources/list", "resources", "resources"}
	Templates = List{"resources/templates/list", "resourceTemplates", "resources"}
	Lists     = []List{Tools, Prompts, Resources, Templates}
)

// Changed is the notification with which a server says that the list changed.
func (l List) Changed() string { return "notifications/" + l.Capability + "/list_changed" }
