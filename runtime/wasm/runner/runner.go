// Package runner is the process in which wazero runs a server's module: inside a guest, or alone
// on the host for the wasm driver. It is never root.
package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/tetratelabs/wazero/experimental"

	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/wasm/module"
)

// Main does a job of sandbox.WasmCommand, and returns the process's status.
func Main(job string, args []string) int {
	var exit sandbox.Exit
	var err error
	switch ctx := context.Background(); {
	case os.Geteuid() == 0:
		err = errors.New("is never run as root")
	case job == sandbox.WasmCompile:
		_, err = load(experimental.WithCompilationWorkers(ctx, runtime.NumCPU()))
	case job == sandbox.WasmRun && len(args) > 1:
		exit, err = runInGuest(ctx, args[0], args[1:])
	case job == sandbox.WasmServe:
		err = serve(ctx)
	default:
		err = fmt.Errorf("has no job %q", job)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "The module %.1000v.\n", err)
		return 1
	}
	return exit.Code
}

func load(ctx context.Context) (*module.Module, error) {
	binary, err := os.ReadFile(sandbox.WasmModule)
	if err != nil {
		return nil, fmt.Errorf("can't be read: %w", err)
	}
	return module.Load(ctx, binary, sandbox.WasmCode)
}

func runInGuest(ctx context.Context, granted string, args []string) (exit sandbox.Exit, err error) {
	var grant sandbox.WasmGrant
	if err := json.Unmarshal([]byte(granted), &grant); err != nil {
		return exit, fmt.Errorf("was given nothing readable: %w", err)
	}
	instance := module.Instance{Args: args, Env: map[string]string{}, Stdout: os.Stdout, Stderr: os.Stderr, MemoryMB: grant.MemoryMB, Folders: map[string]module.Folder{}}
	for _, pair := range os.Environ() {
		if pair, own := strings.CutPrefix(pair, sandbox.WasmVariable); own {
			name, value, _ := strings.Cut(pair, "=")
			instance.Env[name] = value
		}
	}
	for _, folder := range grant.Folders {
		if instance.Folders[folder.Path], err = module.Real(folder.Path, folder.Writable); err != nil {
			return exit, fmt.Errorf("can't have %s, which %w", folder.Path, err)
		}
	}
	loaded, err := load(ctx)
	if err != nil {
		return exit, err
	}
	if exit = loaded.Run(ctx, instance); exit.OutOfMemory {
		fmt.Fprintln(os.Stderr, sandbox.OutOfMemory(sandbox.Limits{MemoryMB: grant.MemoryMB}).Reason)
	}
	return exit, nil
}
