package sandbox

import (
	"encoding/json"
	"slices"
)

// Wasm is the runtime of a WASI module. Its Process holds the module's own arguments and variables.
const Wasm Runtime = "wasm"

// The layer of a Wasm server.
const (
	WasmModule = ServerDir + "/module.wasm"
	// WasmCode holds the machine code that WasmCompiler made of it, which no other version loads.
	WasmCode     = ServerDir + "/code"
	WasmCompiler = "wazero v1.12.0"
)

// WasmArgument has the guest agent's program do one of the jobs that follow it.
const (
	WasmArgument = "wasm"
	// WasmCompile fills WasmCode, in a guest.
	WasmCompile = "compile"
	// WasmRun is a guest's server. It takes a WasmGrant as JSON, and then the module's arguments.
	WasmRun = "run"
	// WasmServe is the wasm driver's process.
	WasmServe = "serve"
	// WasmVariable comes before the names of the module's variables, so that they don't act on wazero.
	WasmVariable = "WASI_"
)

// WasmCommand returns the command of such a job, in a guest.
func WasmCommand(job string, args ...string) []string {
	return append([]string{"/proc/self/exe", WasmArgument, job}, args...)
}

// WasmGrant is all of a guest that its module gets.
type WasmGrant struct {
	MemoryMB int     `json:"memory_mb"`
	Folders  []Mount `json:"folders"`
}

// MayRunAlone reports whether the wasm driver can run the template. wazero can't store an
// instance, so it must never have to sleep, and that driver gives it nothing to write to.
func (t Template) MayRunAlone() bool {
	return t.Runtime == Wasm && t.PerCall && t.DataMB == 0 && !slices.ContainsFunc(t.Mounts, func(m Mount) bool { return m.Writable })
}

// InGuest returns the process that starts a template's server in a guest: for a module wazero, and otherwise itself.
func (t Template) InGuest(server Process) Process {
	if t.Runtime != Wasm {
		return server
	}
	grant := WasmGrant{t.Limits.MemoryMB, slices.Clone(t.Mounts)}
	if t.DataMB > 0 {
		grant.Folders = append(grant.Folders, Mount{Path: DataDir, Writable: true})
	}
	encoded, _ := json.Marshal(grant) // Plain data.
	wazero := Process{Argv: WasmCommand(WasmRun, append([]string{string(encoded)}, server.Argv...)...), Env: map[string]string{}}
	for name, value := range server.Env {
		wazero.Env[WasmVariable+name] = value
	}
	return wazero
}
