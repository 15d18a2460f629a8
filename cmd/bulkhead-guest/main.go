// Command bulkhead-guest is PID 1 of every sandbox. Its argument names the driver. The same program runs WASI modules.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"bulkhead/runtime/guest/agent"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/wasm/runner"
)

var platforms = map[string]func() (agent.Platform, error){
	"firecracker": agent.Firecracker,
	"gvisor":      agent.GVisor,
}

func main() {
	if len(os.Args) > 2 && os.Args[1] == sandbox.WasmArgument {
		os.Exit(runner.Main(os.Args[2], os.Args[3:]))
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bulkhead-guest:", err)
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) > 2 && os.Args[1] == wire.ChoreArgument {
		return agent.Chore(os.Args[2], os.Args[3:])
	}
	// The agent kills and mounts freely, which is safe only in a sandbox of its own.
	if os.Getpid() != 1 || len(os.Args) != 2 || platforms[os.Args[1]] == nil {
		return errors.New("this program is started by Bulkhead, inside a sandbox")
	}
	// It only moves bytes, and in a guest waking a second thread costs more than that.
	runtime.GOMAXPROCS(1)
	platform, err := platforms[os.Args[1]]()
	if err != nil {
		return err
	}
	return agent.Run(platform)
}
