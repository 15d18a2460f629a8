package sandbox

import "slices"

// Boundary is what stands between a tenant's code and the host. Where one is asked for, it names
// the weakest that is accepted, and "" accepts any.
type Boundary string

// The boundaries.
const (
	// WasmAlone is wazero in a confined process of the host. It can't be asked for.
	WasmAlone Boundary = "wasm"
	GVisor    Boundary = "gvisor"
	MicroVM   Boundary = "microvm"
)

var weakestFirst = []Boundary{"", WasmAlone, GVisor, MicroVM}

// Valid reports whether b may be asked for.
func (b Boundary) Valid() bool { return b == "" || b == GVisor || b == MicroVM }

// Meets reports whether b is at least as strong as weakest. Nothing meets one that this release doesn't know.
func (b Boundary) Meets(weakest Boundary) bool {
	least := slices.Index(weakestFirst, weakest)
	return least >= 0 && slices.Index(weakestFirst, b) >= least
}

// BoundaryOf takes a driver's name, which states and records keep. An unknown one meets no demand.
func BoundaryOf(driver string) Boundary {
	return map[string]Boundary{"wasm": WasmAlone, "gvisor": GVisor, "firecracker": MicroVM}[driver]
}
