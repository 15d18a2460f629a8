package spec

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// The fields that a plan can refuse, as ReadDefinition lists them among those given.
const (
	FieldWarm   = "pool.warm"
	FieldMemory = "limits.memory_mb"
)

// minMemoryMB is the least that a sandbox can have.
const minMemoryMB = 64

// Room is the most that a tenant's plan lets one more server have. Nil is no limit.
type Room struct{ WarmPool, MemoryMB *int }

// Fit lowers each value that its author did not give to what there is room for, and returns the
// room that is then left. A value that was given stays, to be refused if it is too large.
func (r Room) Fit(def *Definition, given []string) Room {
	if def.Source.Type == SourceRemote {
		return r
	}
	if r.MemoryMB != nil && !slices.Contains(given, FieldMemory) {
		def.Limits.MemoryMB = min(def.Limits.MemoryMB, max(*r.MemoryMB, minMemoryMB))
	}
	if r.WarmPool != nil && !slices.Contains(given, FieldWarm) {
		def.Pool.Warm = min(def.Pool.Warm, max(*r.WarmPool, def.Pool.Min, 0))
	}
	return r.Without(*def)
}

// Without returns the room that is left beside a server.
func (r Room) Without(def Definition) Room {
	if r.WarmPool != nil && def.Source.Type != SourceRemote {
		r.WarmPool = new(*r.WarmPool - def.Pool.Warm)
	}
	return r
}

var planFields = []struct{ name, outer, inner string }{{FieldWarm, "pool", "warm"}, {FieldMemory, "limits", "memory_mb"}}

// GivenOfPlan lists the fields that a plan can refuse, of those that a definition's JSON states.
func GivenOfPlan(fields map[string]jsontext.Value) (given []string) {
	for _, field := range planFields {
		if membersOf(fields[field.outer])[field.inner].Kind() == '0' {
			given = append(given, field.name)
		}
	}
	return given
}

// KeptByPatch lists those that a merge patch doesn't set back to their defaults.
func KeptByPatch(fields map[string]jsontext.Value) (kept []string) {
	for _, field := range planFields {
		if fields[field.outer].Kind() != 'n' && membersOf(fields[field.outer])[field.inner].Kind() != 'n' {
			kept = append(kept, field.name)
		}
	}
	return kept
}

// SandboxMemoryMB is the server's memory limit, or 0 if it has no sandbox.
func (d Definition) SandboxMemoryMB() int {
	if d.Source.Type == SourceRemote {
		return 0
	}
	return d.Limits.MemoryMB
}
