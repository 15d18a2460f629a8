package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"bulkhead/internal/sparse"
	"bulkhead/runtime/sandbox"
)

// maxStateMB bounds the file of device and vCPU state, which is some tens of KB.
const maxStateMB = 16

// Restore copies only the used blocks of the private disk. The memory is mapped
// copy-on-write from the snapshot's own file.
func (m *machine) Restore(ctx context.Context, spec sandbox.Spec, dir string) error {
	err := sandbox.Step(ctx, "restore.machine.link_files", func() error {
		return errors.Join(m.furnish(spec), m.jail.share(filepath.Join(dir, memoryFile), memoryFile), m.jail.share(filepath.Join(dir, stateFile), stateFile))
	})
	if err != nil {
		return err
	}
	err = sandbox.Step(ctx, "restore.machine.copy_disk", func() error {
		saved, err := os.Open(filepath.Join(dir, diskFile))
		if err != nil {
			return err
		}
		return errors.Join(sparse.Copy(m.disk, saved), saved.Close())
	})
	if err != nil {
		return err
	}
	return sandbox.Step(ctx, "restore.machine.load", func() error { return m.api.load(ctx, m.link.Device) })
}

func (m *machine) Snapshot(ctx context.Context, dir string) error {
	written := map[string]*os.File{}
	for _, name := range []string{newMemoryFile, newStateFile} {
		file, err := m.jail.create(name)
		if err != nil {
			return err
		}
		defer func() { _, _ = file.Close(), os.Remove(m.jail.path(name)) }()
		written[name] = file
	}
	if err := m.setState(ctx, models.VMStatePaused); err != nil {
		return err
	}
	create := &models.SnapshotCreateParams{MemFilePath: new("/" + newMemoryFile), SnapshotPath: new("/" + newStateFile)}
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
