package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"runtime/debug"

	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/wasm/control"
	"bulkhead/runtime/wasm/module"
)

// garbageBytes is what the heap may gain before it is collected.
const garbageBytes = 24 << 20

// serve loads one server's module, gives up all else, and then runs one instance of it at a time.
func serve(ctx context.Context) error {
	line, err := control.Open(os.NewFile(control.FD, "control"))
	if err != nil {
		return err
	}
	s := &server{}
	var present *instance
	for {
		order, fd, err := line.Receive()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case order == control.Load:
			if err = s.load(ctx); err == nil {
				err = line.Send(control.Ready)
			}
		case order == control.Begin:
			present = s.begin(ctx, fd)
		case order == control.Dial:
			present.accept(fd)
		case order == control.End:
			present.end()
			err = line.Send(control.Ready)
		}
		if err != nil {
			return err
		}
	}
}

// server is what all of a runner's instances share. None of them can change it.
type server struct {
	module   *module.Module
	mounts   fs.FS
	memoryMB int
}

func (s *server) load(ctx context.Context) error {
	var layers int
	if _, err := fmt.Sscan(os.Getenv(control.Setup), &s.memoryMB, &layers); err != nil {
		return fmt.Errorf("has no limits: %w", err)
	}
	debug.SetGCPercent(50)
	var files fs.FS
	for i := range layers {
		var err error
		if s.mounts, err = openLayer(os.NewFile(uintptr(control.FD+1+i), "layer")); err != nil {
			return fmt.Errorf("is in a layer that can't be read: %w", err)
		}
		if i == 0 {
			files = s.mounts
		}
	}
	binary, err := fs.ReadFile(files, sandbox.WasmModule[1:])
	code, failed := fs.Sub(files, sandbox.WasmCode[1:])
	// wazero reads machine code only from a real folder.
	if err = errors.Join(err, failed); err == nil {
		err = os.CopyFS(control.CodeDir, code)
	}
	if err != nil {
		return fmt.Errorf("can't be read: %w", err)
	}
	if s.module, err = module.Load(ctx, binary, control.CodeDir); err != nil {
		return err
	}
	collectRarely()
	return confine()
}

// collectRarely has only the heap's growth start a collection. One waits for an instance's machine
// code to call the host, and until then the runner can't give a sign of life.
func collectRarely() {
	debug.FreeOSMemory()
	debug.SetGCPercent(-1)
	var now runtime.MemStats
	runtime.ReadMemStats(&now)
	debug.SetMemoryLimit(int64(now.Sys-now.HeapReleased) + garbageBytes)
}
