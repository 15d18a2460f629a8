package spec

import (
	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
)

// Boundary is named here for the same packages as Runtime.
type Boundary = sandbox.Boundary

// The boundaries that can be demanded.
const (
	BoundaryGVisor  = sandbox.GVisor
	BoundaryMicroVM = sandbox.MicroVM
)

// CheckBoundary is for a server's demand, and for the operator's.
func CheckBoundary(b Boundary) error {
	if !b.Valid() {
		return fault.BadField("boundary", "boundary must be %q or %q, or be empty to accept any.", BoundaryMicroVM, BoundaryGVisor)
	}
	return nil
}

func (d Definition) validateBoundary() error {
	if d.Source.Type == SourceRemote && d.Boundary != "" {
		return fault.BadField("boundary", "A remote server doesn't run here, so it has no boundary.")
	}
	return CheckBoundary(d.Boundary)
}
