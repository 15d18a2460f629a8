package views

import (
	"bulkhead/servers"
	"bulkhead/servers/spec"
)

var (
	boundaryWords = map[spec.Boundary]string{spec.BoundaryGVisor: "gVisor", spec.BoundaryMicroVM: "a microVM"}
	boundaries    = []option{{"", "Any"}, {string(spec.BoundaryGVisor), "gVisor or a microVM"}, {string(spec.BoundaryMicroVM), "Only a microVM"}}
)

// driverOf says what a server's next sandbox runs on.
func driverOf(s servers.Server) string {
	switch {
	case s.Source.Type == spec.SourceRemote:
		return "None: it is remote"
	case s.Driver == "":
		return "None is strong enough"
	case s.Driver == spec.SourceWasm:
		return "wasm, with no guest"
	case s.Source.Type == spec.SourceWasm:
		return s.Driver + ", with wazero inside"
	}
	return s.Driver
}
