package module

import (
	"context"
	"errors"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental/sys"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"golang.org/x/sys/unix"
)

// input is an instance's stdin. It keeps the non-blocking mode to itself, since the descriptor
// may be a socket that is also stdout.
type input struct {
	ctx         context.Context
	fd          int
	nonblocking bool
}

type inputKey struct{}

func (in *input) into(ctx context.Context) context.Context {
	return context.WithValue(ctx, inputKey{}, in)
}

// Poll implements sys.Pollable.
func (in *input) Poll(_ sys.Pflag, timeoutMillis int32) (bool, sys.Errno) {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(in.fd), Events: unix.POLLIN}}, int(timeoutMillis))
		if in.ctx.Err() != nil {
			stop()
		}
		if !errors.Is(err, unix.EINTR) {
			return n > 0, sys.UnwrapOSError(err)
		}
	}
}

func (in *input) Read(p []byte) (int, error) {
	wait := int32(-1)
	if in.nonblocking {
		wait = 0
	}
	if ready, _ := in.Poll(sys.POLLIN, wait); !ready {
		return 0, sys.EAGAIN
	}
	n, err := unix.Read(in.fd, p)
	return max(n, 0), err
}

// provideWASI gives a runtime wazero's WASI, with stdin's mode taken from the instance's input.
func provideWASI(ctx context.Context, runtime wazero.Runtime) error {
	// These are from the WASI preview 1 ABI: the flag, and where a struct fdstat has its flags.
	const nonblock, flagsAt = 1 << 2, 2
	plain, err := wasi.NewBuilder(runtime).Compile(ctx)
	if err != nil {
		return err
	}
	builder := runtime.NewHostModuleBuilder(wasi.ModuleName)
	wasi.NewFunctionExporter().ExportFunctions(builder)
	// Both take a descriptor and one more argument, and leave an errno.
	forStdin := func(name string, after func(in *input, memory api.Memory, argument uint32)) {
		usual := plain.ExportedFunctions()[name]
		builder.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(func(ctx context.Context, instance api.Module, stack []uint64) {
			fd, argument := uint32(stack[0]), uint32(stack[1])
			if usual.GoFunction().(api.GoModuleFunction).Call(ctx, instance, stack); fd == 0 && stack[0] == 0 {
				after(ctx.Value(inputKey{}).(*input), instance.Memory(), argument)
			}
		}), usual.ParamTypes(), usual.ResultTypes()).Export(name)
	}
	forStdin("fd_fdstat_get", func(in *input, memory api.Memory, result uint32) {
		if in.nonblocking {
			memory.WriteUint16Le(result+flagsAt, nonblock)
		}
	})
	forStdin("fd_fdstat_set_flags", func(in *input, _ api.Memory, flags uint32) { in.nonblocking = flags&nonblock != 0 })
	_, err = builder.Instantiate(ctx)
	return err
}
