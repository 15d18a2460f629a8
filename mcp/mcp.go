// Package mcp names what all of MCP's revisions share: methods, lists and reserved keys.
//
// Below it, jsonrpc frames messages, bridge translates between revisions, and mcphttp
// speaks to servers over HTTP. Nothing outside this folder knows one revision from another.
package mcp

import (
	"bytes"
	"slices"
	"strings"

	"bulkhead/internal/rawjson"
)

// The methods that Bulkhead does more with than relay.
const (
	Initialize   = "initialize"
	Discover     = "server/discover"
	Ping         = "ping"
	SetLevel     = "logging/setLevel"
	CallTool     = "tools/call"
	GetPrompt    = "prompts/get"
	ReadResource = "resources/read"
	Complete     = "completion/complete"
	Subscribe    = "resources/subscribe"
	Unsubscribe  = "resources/unsubscribe"
	Listen       = "subscriptions/listen"
	ListTasks    = "tasks/list"
	Sample       = "sampling/createMessage"
	Initialized  = "notifications/initialized"
	Cancelled    = "notifications/cancelled"
	RootsChanged = "notifications/roots/list_changed"
	Progress     = "notifications/progress"
	Log          = "notifications/message"
	Updated      = "notifications/resources/updated"
)

// MetaRelatedTask is the key of _meta that names the task that a message is about.
const MetaRelatedTask = "io.modelcontextprotocol/related-task"

// Levels are the severities of a log message, least first.
var Levels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// List is one of the lists that a server pages through.
type List struct {
	Method string
	// Field holds the entries in a result, and Key is the member by which one is asked for.
	Field, Key string
	// Capability is the one that a server declares if it has the list.
	Capability string
}

// The lists.
var (
	Tools     = List{"tools/list", "tools", "name", "tools"}
	Prompts   = List{"prompts/list", "prompts", "name", "prompts"}
	Resources = List{"resources/list", "resources", "uri", "resources"}
	Templates = List{"resources/templates/list", "resourceTemplates", "uriTemplate", "resources"}
	Lists     = []List{Tools, Prompts, Resources, Templates}
)

// ListOf returns the list that a method asks for.
func ListOf(method string) (List, bool) {
	if i := slices.IndexFunc(Lists, func(list List) bool { return list.Method == method }); i >= 0 {
		return Lists[i], true
	}
	return List{}, false
}

// Changed is the notification with which a server says that the list changed.
func (l List) Changed() string { return "notifications/" + l.Capability + "/list_changed" }

// NameOf returns what one of the list's entries is asked for by.
func (l List) NameOf(entry rawjson.Value) string { return rawjson.Text(rawjson.Get(entry, l.Key)) }

// Declares reports whether a server's description of itself has a capability.
func Declares(hello rawjson.Value, capability string) bool {
	declared := rawjson.Get(hello, "capabilities", capability)
	return declared != nil && declared.Kind() != 'n'
}

// Declare adds to such a description the capabilities that it lacks.
func Declare(hello rawjson.Value, capabilities []string) rawjson.Value {
	for _, capability := range capabilities {
		if !Declares(hello, capability) {
			hello = rawjson.Set(hello, rawjson.Value(`{}`), "capabilities", capability)
		}
	}
	return hello
}

// IsHello reports whether a method asks a server to describe itself.
func IsHello(method string) bool { return method == Initialize || method == Discover }

// IsQuiet reports whether a method is one during which a server asks nothing.
func IsQuiet(method string) bool {
	_, lists := ListOf(method)
	return lists || method == Ping
}

// IsWork reports whether a method asks a server to do something. The others open a
// session, keep it, or list.
func IsWork(method string) bool {
	return !IsQuiet(method) && !IsHello(method) && method != SetLevel && method != Listen
}

// IsUse reports whether a method calls a tool, gets a prompt or reads a resource.
func IsUse(method string) bool {
	return method == CallTool || method == GetPrompt || method == ReadResource
}

// IsSampling takes every spelling that a client might.
func IsSampling(method string) bool { return strings.EqualFold(method, Sample) }

// IsToolError reports whether a result is a tool's own account of its failure.
func IsToolError(result rawjson.Value) bool {
	return bytes.Contains(result, []byte(`"isError"`)) && rawjson.True(rawjson.Get(result, "isError"))
}

// TextResult returns a tool's result that is one text.
func TextResult(text string) rawjson.Object {
	return rawjson.Object{}.Set(rawjson.Value(`[{"type":"text","text":`+string(rawjson.Quote(text))+`}]`), "content")
}
