package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"golang.org/x/sys/unix"

	"bulkhead/internal/sparse"
	"bulkhead/runtime/sandbox"
)

// maxStateMB bounds the file of device and vCPU state, which is some tens of KB.
const maxStateMB = 16

// Restore copies only the used blocks of the private disk. The memory is mapped
// copy-on-write from the snapshot's own file.
// Prime has nothing to do: the jailed process has run since New.
func (m *machine) Prime(context.Context, sandbox.Spec) error { return nil }

func (m *machine) Restore(ctx context.Context, spec sandbox.Spec, dir string) error {
	var folder string
	err := sandbox.Step(ctx, "restore.machine.link_files", func() (err error) {
		if err := m.furnish(spec); err != nil {
			return err
		}
		folder, err = m.bringSnapshot(dir)
		return err
	})
	if err != nil {
		return err
	}
	err = sandbox.Step(ctx, "restore.machine.copy_disk", func() error { return fill(m.disk, filepath.Join(dir, diskFile)) })
	if err != nil {
		return err
	}
	return sandbox.Step(ctx, "restore.machine.load", func() error {
		return m.withPIT(func() error { return m.api.load(ctx, folder, m.link.Device) })
	})
}

// bringSnapshot puts a snapshot's memory and state in the jail, and returns their
// folder there. One that is in memory can't be linked, and is copied to memory.
func (m *machine) bringSnapshot(dir string) (folder string, err error) {
	err = m.jail.share(filepath.Join(dir, memoryFile), memoryFile)
	if !errors.Is(err, unix.EXDEV) {
		return "/", errors.Join(err, m.jail.share(filepath.Join(dir, stateFile), stateFile))
	}
	for _, name := range []string{memoryFile, stateFile} {
		file, err := m.ram.create(name)
		if err != nil {
			return "", err
		}
		if err := errors.Join(fill(file, filepath.Join(dir, name)), file.Close()); err != nil {
			return "", err
		}
	}
	// A page that the guest writes is then in memory twice: in the file, and its own.
	return "/" + ramDir + "/", m.Limit(m.limits, m.limits.MemoryMB+2*kernelMB+monitorMB)
}

func fill(file *os.File, source string) error {
	saved, err := os.Open(source)
	if err != nil {
		return err
	}
	return errors.Join(sparse.Copy(file, saved), saved.Close())
}

// Snapshot always takes a full one, and package packed finds the difference. Firecracker's own diff snapshots
// are a developer preview, which may get no security fixes.
func (m *machine) Snapshot(ctx context.Context, dir string) error {
	return m.WithRoom(func() error { return m.snapshot(ctx, dir) })
}

func (m *machine) snapshot(ctx context.Context, dir string) error {
	written := map[string]*os.File{}
	for _, name := range []string{newMemoryFile, newStateFile} {
		file, err := m.ram.create(name)
		if err != nil {
			return err
		}
		defer func() { _, _ = file.Close(), os.Remove(m.ram.path(name)) }()
		written[name] = file
	}
	if err := m.setState(ctx, models.VMStatePaused); err != nil {
		return err
	}
	create := &models.SnapshotCreateParams{MemFilePath: new("/" + ramDir + "/" + newMemoryFile), SnapshotPath: new("/" + ramDir + "/" + newStateFile)}
	if _, err := m.api.CreateSnapshot(ops.NewCreateSnapshotParamsWithContext(ctx).WithBody(create)); err != nil {
		// Resuming without a snapshot leaves vsock hung, so the VM is of no more use.
		return errors.Join(fmt.Errorf("snapshot the VM: %w", explain(err)), m.Destroy())
	}
	// The guest's page cache is in the memory, so the disk needs no sync, only stillness.
	err := keep(m.disk, filepath.Join(dir, diskFile), m.limits.DiskMB)
	return errors.Join(err, m.setState(ctx, models.VMStateResumed),
		keep(written[newMemoryFile], filepath.Join(dir, memoryFile), m.limits.MemoryMB+kernelMB),
		keep(written[newStateFile], filepath.Join(dir, stateFile), maxStateMB),
	)
}

// Pause stops the process, since a VM that its API resumes without a snapshot has a hung vsock.
// It needs no sync: the guest mounts its data drive without a write cache.
func (m *machine) Pause(context.Context) error {
	if err := m.process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	for {
		if err := unix.Waitid(unix.P_PID, m.pid, nil, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (m *machine) Resume(context.Context) error { return m.process.Signal(syscall.SIGCONT) }

func (m *machine) DiskBytes() int64 {
	info, err := m.disk.Stat()
	if err != nil { // It has been destroyed.
		return 0
	}
	return info.Sys().(*syscall.Stat_t).Blocks * 512
}

func (m *machine) setState(ctx context.Context, state string) error {
	if _, err := m.api.PatchVM(ops.NewPatchVMParamsWithContext(ctx).WithBody(&models.VM{State: &state})); err != nil {
		return fmt.Errorf("set the VM to %s: %w", state, explain(err))
	}
	return nil
}

// keep copies a file out of the jail, to one that no VM can write. Unused memory
// and disk become holes.
func keep(file *os.File, target string, maxMB int) error {
	if info, err := file.Stat(); err != nil || info.Size() > int64(maxMB)<<20 {
		return errors.Join(fmt.Errorf("the VM's %s is larger than %d MB", filepath.Base(target), maxMB), err)
	}
	kept, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	return errors.Join(sparse.Copy(kept, file), kept.Chmod(0o444), kept.Close())
}
