package firecracker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"bulkhead/runtime/datadrive"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// devicesVersion is part of the fingerprint. Change it with the devices below,
// since a snapshot keeps those that it was taken with.
const devicesVersion = "2"

// bootArgs make a panic end the process, and skip probing for what isn't there.
const bootArgs = "console=ttyS0 quiet loglevel=3 reboot=k panic=-1 pci=off i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd " +
	"swiotlb=noforce cryptomgr.notests -- " + Name

const (
	// kernelMB is the guest's memory on top of the limit, for its kernel.
	kernelMB = 80
	// monitorMB is the host's memory on top of that, for Firecracker and KVM.
	monitorMB = 96
	maxVCPUs  = 32
	guestCID  = 3
	netDevice = "eth0"
)

// Each second's allowance, for each drive and for each direction of the network.
const (
	diskBytes, diskOperations = 256 << 20, 20_000
	netBytes, netPackets      = 128 << 20, 100_000
	serialBytes               = 16 << 10
)

func perSecond(n int64) *models.TokenBucket {
	return &models.TokenBucket{Size: &n, RefillTime: new(int64(1000))}
}

func limiter(bytes, operations int64) *models.RateLimiter {
	return &models.RateLimiter{Bandwidth: perSecond(bytes), Ops: perSecond(operations)}
}

// furnish limits the VM, and gives its jail the images and an empty file for the disk.
func (m *machine) furnish(spec sandbox.Spec) (err error) {
	m.limits = spec.Limits
	err = errors.Join(m.Limit(spec.Limits, kernelMB+monitorMB), m.jail.share(spec.System, systemFile))
	for i, layer := range spec.Layers {
		err = errors.Join(err, m.jail.share(layer, layerFile(i)))
	}
	if spec.DataDrive {
		err = errors.Join(err, m.furnishData(spec.Data))
	}
	if err != nil {
		return err
	}
	if m.disk, err = m.jail.create(diskFile); err == nil {
		m.OnDestroy(func() { _ = m.disk.Close() })
	}
	return err
}

// furnishData lends the VM a data drive. With none, it gets an empty one as large
// as any, since a restored guest goes by the size that it saw at its boot.
func (m *machine) furnishData(drive string) error {
	if drive != "" {
		return errors.Join(datadrive.HandToGuest(drive), os.Chown(drive, m.jail.uid, m.jail.uid), m.jail.share(drive, dataFile))
	}
	const largest = 1 << 40
	placeholder, err := m.jail.create(dataFile)
	if err != nil {
		return err
	}
	return errors.Join(placeholder.Truncate(largest), placeholder.Close())
}

func (m *machine) Boot(ctx context.Context, spec sandbox.Spec) error {
	err := errors.Join(m.furnish(spec), m.jail.share(m.driver.kernel, kernelFile), m.jail.share(m.driver.initramfs, initramfsFile))
	if err != nil {
		return err
	}
	if err := formatDisk(ctx, m.disk, spec.Limits.DiskMB); err != nil {
		return err
	}
	if err := m.configure(ctx, spec); err != nil {
		return fmt.Errorf("configure the VM: %w", err)
	}
	start := &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)}
	err = m.withPIT(func() error {
		_, err := m.api.CreateSyncAction(ops.NewCreateSyncActionParamsWithContext(ctx).WithInfo(start))
		return err
	})
	if err != nil {
		return fmt.Errorf("start the VM: %w", explain(err))
	}
	return m.awaitLine(ctx, wire.ReadyLine)
}

// formatDisk writes as little as it can, since each restore copies what isn't a
// hole. The disk lasts no longer than the guest's kernel, so it needs no journal.
func formatDisk(ctx context.Context, disk *os.File, mb int) error {
	if err := disk.Truncate(int64(mb) << 20); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-i", "8192", "-m", "0",
		"-O", "^has_journal,^resize_inode,sparse_super2", "-E", "lazy_itable_init=1,num_backup_sb=0", "/proc/self/fd/3")
	cmd.ExtraFiles = []*os.File{disk}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs: %w: %s", err, out)
	}
	return nil
}

func (m *machine) configure(ctx context.Context, spec sandbox.Spec) error {
	var errs []error
	put := func(_ any, err error) { errs = append(errs, explain(err)) }
	put(m.api.PutMachineConfiguration(ops.NewPutMachineConfigurationParamsWithContext(ctx).WithBody(&models.MachineConfiguration{
		VcpuCount:  new(min(int64(math.Ceil(spec.Limits.CPUs)), int64(runtime.NumCPU()), maxVCPUs)),
		MemSizeMib: new(int64(spec.Limits.MemoryMB + kernelMB)),
		Smt:        new(false),
	})))
	put(m.api.PutGuestBootSource(ops.NewPutGuestBootSourceParamsWithContext(ctx).WithBody(&models.BootSource{
		KernelImagePath: new("/" + kernelFile), InitrdPath: "/" + initramfsFile, BootArgs: bootArgs,
	})))
	drives := []string{wire.SystemDrive: systemFile, wire.ScratchDrive: diskFile}
	for i := range spec.Layers {
		drives = append(drives, layerFile(i))
	}
	if spec.DataDrive {
		drives = append(drives, dataFile)
	}
	for _, name := range drives {
		cache := models.DriveCacheTypeUnsafe
		if name == dataFile { // Only there must a flush reach the host's disk.
			cache = models.DriveCacheTypeWriteback
		}
		put(m.api.PutGuestDriveByID(ops.NewPutGuestDriveByIDParamsWithContext(ctx).WithDriveID(name).WithBody(&models.Drive{
			DriveID: &name, PathOnHost: new("/" + name), IsRootDevice: new(false), IsReadOnly: new(name != diskFile && name != dataFile),
			CacheType: &cache, RateLimiter: limiter(diskBytes, diskOperations),
		})))
	}
	put(m.api.PutGuestNetworkInterfaceByID(ops.NewPutGuestNetworkInterfaceByIDParamsWithContext(ctx).WithIfaceID(netDevice).WithBody(&models.NetworkInterface{
		IfaceID: new(netDevice), HostDevName: &m.link.Device, GuestMac: sandbox.GuestMAC,
		RxRateLimiter: limiter(netBytes, netPackets), TxRateLimiter: limiter(netBytes, netPackets),
	})))
	put(m.api.PutGuestVsock(ops.NewPutGuestVsockParamsWithContext(ctx).WithBody(&models.Vsock{
		GuestCid: new(int64(guestCID)), UdsPath: new("/" + vsockSocket),
	})))
	return errors.Join(append(errs, m.api.addBalloon(ctx))...)
}
