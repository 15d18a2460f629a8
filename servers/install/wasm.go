package install

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"strings"

	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
)

// MaxModuleBytes bounds a WebAssembly module.
const MaxModuleBytes = 64 << 20

// CheckModule looks at a module's size and its first bytes. The error completes "The module …".
func CheckModule(module []byte) error {
	const magic, coreVersion = "\x00asm", "\x01\x00\x00\x00"
	switch {
	case len(module) > MaxModuleBytes:
		return fmt.Errorf("is larger than %d MiB", MaxModuleBytes>>20)
	case !bytes.HasPrefix(module, []byte(magic)) || len(module) < len(magic+coreVersion):
		return errors.New("is not in WebAssembly's binary format")
	case !bytes.HasPrefix(module, []byte(magic+coreVersion)):
		return errors.New("is a component, as for WASI 0.2. Build it for wasip1")
	}
	return nil
}

// Module compiles a WASI module in a sandbox, and stores it with its machine code. With no
// module, it pulls the one that the request names.
func (in *Installer) Module(ctx context.Context, job Job, module []byte, request ImageRequest) (_ Result, err error) {
	result := Result{Runtime: sandbox.Wasm, Argv: []string{path.Base(sandbox.WasmModule)}, Compiler: sandbox.WasmCompiler}
	lock := Lock{Version: fmt.Sprintf("sha256:%x", sha256.Sum256(module))}
	if module == nil {
		if module, lock, err = in.pullModule(ctx, job, request, &result); err != nil {
			return Result{}, err
		}
	}
	if err := CheckModule(module); err != nil {
		return Result{}, Failf("The module %v.", err)
	}
	if request.Lock == nil {
		if err := request.SaveLock(lock); err != nil {
			return Result{}, fmt.Errorf("store the lock: %w", err)
		}
	}
	shop, err := in.open(ctx, job, nil, nil)
	if err != nil {
		return Result{}, err
	}
	defer shop.close()
	if err := shop.write(ctx, sandbox.WasmModule, 0o644, module); err != nil {
		return Result{}, err
	}
	job.Step("Compiling the module with %s", sandbox.WasmCompiler)
	if said, err := shop.run(ctx, "Compiling the module", sandbox.WasmCommand(sandbox.WasmCompile)...); strings.HasPrefix(said, "The module ") {
		return Result{}, Failf("%s", strings.TrimSpace(plaintext.Clean(said)))
	} else if err != nil {
		return Result{}, err
	}
	return shop.save(ctx, result)
}
