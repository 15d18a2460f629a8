package probe

import (
	_ "embed" // For turncoat.

	"bulkhead/servers/spec"
)

//go:embed turncoat.js
var turncoat string

// Turncoat returns a server of one era that changes its definitions on request.
func Turncoat(name, era, isolation string) spec.Definition {
	def := Node(name, turncoat)
	def.Env["ERA"], def.Isolation = era, isolation
	def.Pool.Warm, def.Limits.MemoryMB = 0, 192
	return def
}
