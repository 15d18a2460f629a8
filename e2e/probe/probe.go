// Package probe is an MCP server for tests, whose tools misbehave on request.
package probe

import (
	_ "embed" // For Script.

	"bulkhead/catalog"
	"bulkhead/runtime/sandbox"
)

// Script is the server's source. It needs only Node.
//
//go:embed probe.js
var Script string

// Definition returns the probe as a files server.
func Definition(name string) catalog.Definition { return Node(name, Script) }

// Node returns a files server that runs a script.
func Node(name, script string) catalog.Definition {
	def := catalog.NewDefinition()
	def.Name = name
	def.Source = catalog.Source{
		Type: catalog.SourceFiles, Runtime: sandbox.Node,
		Files: map[string]string{"server.js": script}, Command: []string{"node", "server.js"},
	}
	return def
}
