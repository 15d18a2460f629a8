// Package module runs a WASI preview 1 command with wazero.
//
// An instance gets its arguments, its variables, three streams, the clocks, random bytes and the
// folders that it is given. It has no socket, and shares no memory with an earlier instance.
package module

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/tetratelabs/wazero/sys"

	"bulkhead/runtime/sandbox"
)

const (
	entry = "_start"
	// aborted is the status of an instance that trapped or was stopped: that of a process after abort(3).
	aborted = 134
)

// Module is compiled, and can be run any number of times.
type Module struct {
	runtime  wazero.Runtime
	compiled wazero.CompiledModule
	// fromGo says that Go's compiler made it.
	fromGo bool
}

// Load takes the machine code for a binary from codeDir, or else compiles it and leaves that there.
// An error completes "The module …".
func Load(ctx context.Context, binary []byte, codeDir string) (*Module, error) {
	cache, err := wazero.NewCompilationCacheWithDir(codeDir)
	if err != nil {
		return nil, fmt.Errorf("has no folder for its machine code: %w", err)
	}
	// An instance that computes is ended with its process, so its loops need no check of a context.
	m := &Module{runtime: wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfig().WithCompilationCache(cache).WithDebugInfoEnabled(false))}
	if m.compiled, err = m.runtime.CompileModule(ctx, binary); err != nil {
		return nil, fmt.Errorf("is not valid WebAssembly 2.0: %w", err)
	}
	m.fromGo = bytes.Contains(binary[:min(len(binary), 256)], []byte("go:buildid"))
	if err := m.check(); err != nil {
		return nil, err
	}
	return m, provideWASI(ctx, m.runtime)
}

func (m *Module) check() error {
	for _, function := range m.compiled.ImportedFunctions() {
		if from, name, _ := function.Import(); from != wasi.ModuleName {
			return fmt.Errorf("imports %.100q from %.100q, and only %s is provided", name, from, wasi.ModuleName)
		}
	}
	if m.compiled.ExportedFunctions()[entry] == nil {
		return errors.New("exports no " + entry + ", so it is a library and not a command")
	}
	if m.compiled.ExportedMemories()["memory"] == nil || len(m.compiled.ImportedMemories()) > 0 {
		return errors.New("must export a memory of its own, and one that is built for threads doesn't")
	}
	return nil
}

// Instance is what one run is given.
type Instance struct {
	Args []string
	Env  map[string]string
	// Stdin is a descriptor. Once Run's context has ended, its caller makes that readable.
	Stdin          int
	Stdout, Stderr io.Writer
	MemoryMB       int
	// Folders are by their paths in the instance.
	Folders map[string]Folder
}

// Run runs a new instance to its end. When ctx ends, so does an instance that next waits or reads.
func (m *Module) Run(ctx context.Context, in Instance) sandbox.Exit {
	memory := &memory{limit: uint64(in.MemoryMB) << 20}
	if first := uint64(m.compiled.ExportedMemories()["memory"].Min()) * pageBytes; first > memory.limit {
		return sandbox.Exit{Code: aborted, OutOfMemory: true}
	}
	defer memory.Free()
	// Go has one thread here, so while it waited in a read, none of its other goroutines would run.
	input := &input{ctx: ctx, fd: in.Stdin, nonblocking: m.fromGo}
	instance, err := m.runtime.InstantiateModule(experimental.WithMemoryAllocator(input.into(ctx), memory), m.compiled, in.config(ctx, input))
	if err == nil {
		_ = instance.Close(ctx) // It only closes files, whose writes are not buffered.
		return sandbox.Exit{}
	}
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		return sandbox.Exit{Code: int(exit.ExitCode()), OutOfMemory: memory.refused}
	}
	_, _ = fmt.Fprintf(in.Stderr, "%.4000s\n", strings.TrimPrefix(err.Error(), "module[] "))
	return sandbox.Exit{Code: aborted, OutOfMemory: memory.refused}
}

func (in Instance) config(ctx context.Context, stdin io.Reader) wazero.ModuleConfig {
	folders := wazero.NewFSConfig()
	for _, path := range slices.Sorted(maps.Keys(in.Folders)) {
		folders = folders.(sysfs.FSConfig).WithSysFSMount(in.Folders[path], path)
	}
	config := wazero.NewModuleConfig().WithName("").WithArgs(in.Args...).WithFSConfig(folders).
		WithStdin(stdin).WithStdout(in.Stdout).WithStderr(in.Stderr).
		WithSysWalltime().WithSysNanotime().WithRandSource(rand.Reader).
		WithNanosleep(func(ns int64) {
			select {
			case <-time.After(time.Duration(ns)):
			case <-ctx.Done():
				stop()
			}
		})
	for _, name := range slices.Sorted(maps.Keys(in.Env)) {
		config = config.WithEnv(name, in.Env[name])
	}
	return config
}

// stop ends the instance that has called the host, the way that its own exit does.
func stop() { panic(sys.NewExitError(aborted)) }
