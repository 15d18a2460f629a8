package gvisor_test

import (
	"testing"

	"bulkhead/runtime/conformance"
	"bulkhead/runtime/runtimetest"
)

func TestConformance(t *testing.T) { conformance.Suite{Open: runtimetest.GVisor}.Run(t) }
