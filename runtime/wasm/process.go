package wasm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/tail"
	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/wasm/control"
)

const (
	// runnerUID is a user that no account has, just below those of the roles.
	runnerUID = 0x6fff_ffff
	// runnerMB is allowed on top of an instance's memory, for wazero's own.
	runnerMB = 64
	// runnerTasks bounds its threads.
	runnerTasks = 32
	// loadCPUs is what it may use until the module is loaded.
	loadCPUs = 2
)

// runner is the process that runs one server's instances, one at a time.
type runner struct {
	*driverkit.Life
	key  string
	line control.Line
	// expiry belongs to the driver, while the runner is idle.
	expiry *time.Timer
}

// startRunner returns when the module is loaded, and the process confined.
func (d *Driver) startRunner(ctx context.Context, id string, spec sandbox.Spec) (_ *runner, err error) {
	r, jail := &runner{key: keyOf(spec)}, filepath.Join(d.site.DiskDir, id)
	code := filepath.Join(jail, control.CodeDir)
	if r.Life, err = d.site.NewLife(id, jail, code); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Destroy())
		}
	}()
	err = errors.Join(os.Chmod(jail, 0o755), os.Chown(code, runnerUID, runnerUID), os.Link(filepath.Join(d.dir, program), filepath.Join(jail, program)),
		r.Limit(spec.Limits, runnerMB), r.Cgroup.LimitCPU(max(spec.Limits.CPUs, loadCPUs)), r.Cgroup.LimitTasks(runnerTasks))
	if err == nil {
		err = r.spawn(jail, spec)
	}
	if err != nil {
		return nil, fmt.Errorf("start a runner: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = r.line.Close() })()
	if r.line.Send(control.Load) != nil || r.line.AwaitReady() != nil {
		select {
		case <-r.Done():
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if ended := r.Err(); ended.OutOfMemory {
			return nil, ended
		}
		return nil, &sandbox.Ended{Reason: "The module could not be loaded.", Stderr: r.Err().Console} // It sees no path of the host's.
	}
	return r, errors.Join(os.RemoveAll(code), r.Cgroup.LimitCPU(spec.Limits.CPUs))
}

func (r *runner) spawn(jail string, spec sandbox.Spec) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	cmd := &exec.Cmd{Path: "/" + program, Args: []string{program, sandbox.WasmArgument, sandbox.WasmServe}, Dir: "/", ExtraFiles: []*os.File{os.NewFile(uintptr(pair[1]), "control")}}
	defer func() {
		for _, file := range cmd.ExtraFiles {
			_ = file.Close()
		}
	}()
	if r.line, err = control.Open(os.NewFile(uintptr(pair[0]), "control")); err != nil {
		return err
	}
	r.OnDestroy(func() { _ = r.line.Close() })
	for _, path := range spec.Layers {
		layer, err := os.Open(path)
		if err != nil {
			return err
		}
		cmd.ExtraFiles = append(cmd.ExtraFiles, layer)
	}
	console := tail.New(4096)
	// One thread runs the module, and can't be interrupted. The other answers the worker.
	cmd.Env, cmd.Stderr = []string{"GOMAXPROCS=2", fmt.Sprint(control.Setup, "=", spec.Limits.MemoryMB, len(spec.Layers))}, console
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Chroot: jail, Credential: &syscall.Credential{Uid: runnerUID, Gid: runnerUID}, Setsid: true,
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait() // Any end is a death.
		r.Died(console.String())
	}()
	return r.Cgroup.Add(cmd.Process.Pid)
}
