package probe

import (
	_ "embed" // For features.

	"bulkhead/servers/spec"
)

//go:embed features.js
var features string

// The eras that Features can speak.
const (
	Handshake = "handshake"
	Stateless = "stateless"
)

// Features returns a well-behaved server that has every feature of MCP, and speaks
// only one of its eras.
func Features(name, era, isolation string) spec.Definition {
	def := Node(name, features)
	def.Env["ERA"], def.Isolation = era, isolation
	def.Pinning = spec.PinningReport // Its lists change.
	def.Pool.Warm, def.Limits.MemoryMB = 0, 192
	return def
}

// Policed is Features with the tools that tests of policy need. One sandbox serves
// the tenant, so its tool "received" tells all that reached it.
func Policed(name, era string) spec.Definition {
	def := Features(name, era, spec.IsolationTenant)
	def.Env["POLICY"] = "1"
	return def
}
