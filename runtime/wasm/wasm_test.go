package wasm_test

import (
	"os"
	"strings"
	"testing"

	"bulkhead/runtime/firecracker"
	"bulkhead/runtime/gvisor"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/wasm"
)

func TestTheCompilersNameIsThatOfTheBuild(t *testing.T) {
	if required, err := os.ReadFile("../../go.mod"); !strings.Contains(string(required), "/"+sandbox.WasmCompiler+"\n") {
		t.Errorf("go.mod doesn't require %s, so stored machine code would not be made again: %v", sandbox.WasmCompiler, err)
	}
}

func TestTheDriversAreInOrderOfStrength(t *testing.T) {
	demands := []sandbox.Boundary{"", sandbox.GVisor, sandbox.MicroVM, "of a later release"}
	for _, c := range []struct {
		driver string
		meets  int
	}{{"unheard", 1}, {wasm.Name, 1}, {gvisor.Name, 2}, {firecracker.Name, 3}} {
		for i, demand := range demands {
			if got := sandbox.BoundaryOf(c.driver).Meets(demand); got != (i < c.meets) {
				t.Errorf("%s meets %q: %v", c.driver, demand, got)
			}
		}
	}
}
