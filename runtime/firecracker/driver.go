// Package firecracker runs each sandbox in a microVM with a kernel of its own.
//
// Firecracker always runs under its jailer, with its seccomp filter on, as a user
// that no other VM has, in a cgroup and in its tenant's network namespace. It is
// trusted no more than the guest that may have taken it over: the host follows no
// link in a jail, mounts no guest's disk, and bounds all that it reads.
//
// Only a release build against musl has the real seccomp policy. Any other build has one that allows
// everything, and the driver can't tell them apart.
package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cavaliergopher/cpio"
	"golang.org/x/sys/unix"

	"bulkhead/runtime/cgroup"
	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/firecracker/parts"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/host"
	"bulkhead/runtime/network"
	"bulkhead/runtime/sandbox"
)

// Name is the driver's name in flags and in the API.
const Name = "firecracker"

// Versions has LowestTrusted raised with each release of Firecracker that closes an escape.
var Versions = sandbox.Versions{LowestTrusted: "1.16.0", First: "1.16.0"}

// Each instance takes one of uidBlocks runs of users, in a range that neither
// distributions nor systemd hand out.
const (
	firstUID  = 0x7100_0000
	uidBlocks = 8192
)

// ErrNoKVM is wrapped by the error of a host whose /dev/kvm can't be opened.
var ErrNoKVM = errors.New("KVM is not available")

// Config says where the driver's parts are.
type Config struct {
	// Dir holds firecracker and jailer.
	Dir string
	// BinDir holds the guest agent and parts.KernelDir.
	BinDir string
}

// Driver implements sandbox.Driver.
type Driver struct {
	info                sandbox.DriverInfo
	firecracker, jailer string
	kernel, initramfs   string // on the jails' filesystem, to be linked into them
	site                *driverkit.Site
	programs            *driverkit.Programs
	pits                *cgroup.Group
}

// Check says what keeps the driver from opening, short of booting a guest.
func (c Config) Check(ctx context.Context) error {
	if err := parts.Missing(c.Dir); err != nil {
		return err
	}
	if _, err := parts.KernelAge(filepath.Join(c.BinDir, parts.KernelDir)); err != nil {
		return err
	}
	kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("%w (%w)", ErrNoKVM, err)
	}
	_ = kvm.Close()
	if _, err := exec.LookPath("mke2fs"); err != nil {
		return errors.New("mke2fs, of the package e2fsprogs, is not installed")
	}
	_, err = c.version(ctx)
	return err
}

// version refuses v1.16.0, whose jailer follows no link to a network namespace, and whose vsock can hang after a restore.
func (c Config) version(ctx context.Context) (string, error) {
	out, err := exec.CommandContext(ctx, filepath.Join(c.Dir, "firecracker"), "--version").Output()
	var major, minor, patch int
	if _, unread := fmt.Sscanf(string(out), "Firecracker v%d.%d.%d", &major, &minor, &patch); err != nil || unread != nil || major != 1 || slices.Compare([]int{minor, patch}, []int{16, 1}) < 0 {
		found, _, _ := strings.Cut(string(out), "\n")
		return "", errors.Join(fmt.Errorf("the firecracker in %s says that it is %q, and Bulkhead needs v1.16.1 or a later v1, such as %s", c.Dir, found, parts.Official.Version), err)
	}
	return fmt.Sprintf("%d.%d.%d", major, minor, patch), nil
}

// Open returns a driver on a site that stays the caller's. That doesn't prove that a guest boots.
func Open(ctx context.Context, site *driverkit.Site, c Config) (_ *Driver, err error) {
	if c.Dir, err = filepath.Abs(c.Dir); err != nil {
		return nil, err
	}
	if err := c.Check(ctx); err != nil {
		return nil, err
	}
	d := &Driver{site: site, programs: &driverkit.Programs{Dir: c.Dir, Names: parts.Programs}}
	if err = errors.Join(d.prepare(c.BinDir), d.preparePITs()); err == nil {
		d.info.Version, err = c.version(ctx)
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Driver) prepare(binDir string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(d.site.DiskDir, &stat); err != nil || stat.Flags&(unix.ST_NODEV|unix.ST_NOEXEC) != 0 {
		return errors.Join(errors.New("the data folder's filesystem is mounted nodev or noexec, so a jail can't work in it"), err)
	}
	// The programs may be upgraded while it runs, and its snapshots need those that made them.
	copies, err := d.programs.Copy(d.site)
	if err != nil {
		return err
	}
	d.firecracker, d.jailer = filepath.Join(copies, "firecracker"), filepath.Join(copies, "jailer")
	kernelDir := filepath.Join(binDir, parts.KernelDir)
	kernel, err := os.ReadFile(filepath.Join(kernelDir, parts.Vmlinux))
	if err != nil {
		return err
	}
	initramfs, err := makeInitramfs(filepath.Join(binDir, wire.AgentPath), filepath.Join(kernelDir, parts.Modules))
	if err != nil {
		return fmt.Errorf("make the initramfs: %w", err)
	}
	d.kernel, d.initramfs = filepath.Join(d.site.DiskDir, kernelFile), filepath.Join(d.site.DiskDir, initramfsFile)
	for path, content := range map[string][]byte{d.kernel: kernel, d.initramfs: initramfs} {
		if err := errors.Join(os.WriteFile(path, content, 0o444), os.Chmod(path, 0o444)); err != nil {
			return err
		}
	}
	build, errBuild := host.DigestFiles(d.firecracker, d.kernel, d.initramfs)
	cpu, errCPU := host.CPU()
	// A snapshot holds KVM's state, whose form belongs to the host's kernel.
	hostKernel, errKernel := os.ReadFile("/proc/sys/kernel/osrelease")
	block, _ := strconv.ParseUint(host.Digest(d.site.Name)[:8], 16, 32)
	d.info = sandbox.DriverInfo{
		Name:        Name,
		Fingerprint: host.Digest(Name, build, cpu, string(hostKernel), bootArgs, devicesVersion),
		Versions:    Versions,
		Link:        sandbox.Tap,
		FirstUID:    firstUID + int(block%uidBlocks)*network.Slots,
	}
	return errors.Join(errBuild, errCPU, errKernel)
}

// makeInitramfs packs the agent, as init, with the modules that it loads.
func makeInitramfs(agent, modulesDir string) ([]byte, error) {
	modules, err := os.ReadDir(modulesDir)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := cpio.NewWriter(&archive)
	add := func(name, source string) error {
		content, err := os.ReadFile(source)
		if err == nil {
			err = w.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeReg | 0o755, Size: int64(len(content))})
		}
		if err == nil {
			_, err = w.Write(content)
		}
		return err
	}
	dir := path.Base(wire.ModulesDir)
	err = errors.Join(add("init", agent), w.WriteHeader(&cpio.Header{Name: dir, Mode: cpio.TypeDir | 0o755}))
	for _, module := range modules {
		err = errors.Join(err, add(path.Join(dir, module.Name()), filepath.Join(modulesDir, module.Name())))
	}
	err = errors.Join(err, w.Close())
	return archive.Bytes(), err
}

// Info implements sandbox.Driver.
func (d *Driver) Info() sandbox.DriverInfo { return d.info }

// Pin implements sandbox.Driver. The guest's kernel is in a snapshot's memory.
func (d *Driver) Pin(dir string) error { return d.programs.Pin(d.site, dir) }

// Pinned implements sandbox.Driver.
func (d *Driver) Pinned(dir string) sandbox.Driver {
	pinned := *d
	pinned.info.Fingerprint = ""
	pinned.firecracker, pinned.jailer = filepath.Join(dir, "firecracker"), filepath.Join(dir, "jailer")
	pinned.programs = &driverkit.Programs{Dir: dir, Names: parts.Programs}
	return &pinned
}

// Close implements sandbox.Driver. All that it holds is on the site.
func (d *Driver) Close() error { return nil }
