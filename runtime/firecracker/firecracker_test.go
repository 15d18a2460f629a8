//go:build firecracker

// These tests need KVM and the real Firecracker. `make test-firecracker` runs them.
package firecracker_test

import (
	"testing"

	"bulkhead/runtime/conformance"
	"bulkhead/runtime/runtimetest"
)

func TestConformance(t *testing.T) { conformance.Suite{Open: runtimetest.Firecracker}.Run(t) }
