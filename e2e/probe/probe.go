// Package probe is an MCP server for tests, whose tools misbehave on request.
package probe

import (
	_ "embed" // For Script.

	"bulkhead/runtime/sandbox"
	"bulkhead/servers/spec"
)

// Script is the server's source. It needs only Node.
//
//go:embed probe.js
var Script string

// Definition returns the probe as a files server.
func Definition(name string) spec.Definition { return Node(name, Script) }

// Node returns a files server that runs a script.
func Node(name, script string) spec.Definition {
	def := spec.NewDefinition()
	def.Name = name
	def.Source = spec.Source{
		Type: spec.SourceFiles, Runtime: sandbox.Node,
		Files: map[string]string{"server.js": script}, Command: []string{"node", "server.js"},
	}
	return def
}
