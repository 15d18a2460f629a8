// Package gvisor runs sandboxes under runsc, gVisor's user-space kernel. It
// needs no KVM. See docs/security.md for what it protects against.
package gvisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"bulkhead/internal/undo"
	"bulkhead/runtime/cgroup"
	"bulkhead/runtime/host"
	"bulkhead/runtime/sandbox"
)

// Name is the driver's name in flags and in the API.
const Name = "gvisor"

// Parts are the files of gVisor that `make setup` puts beside the bulkhead binary.
var Parts = []string{
	"runsc",
	"gvisor-bin/gvisor_sentry",
	"gvisor-bin/gvisor-sentry-prewarmer",
	"gvisor-bin/gvisor-proc-umounter",
	"gvisor-bin/runsc-fd-parking",
}

// Driver implements sandbox.Driver.
type Driver struct {
	runsc       string
	fingerprint string
	runDir      string // sockets and runsc's state, a folder per machine
	diskDir     string // the files that back the private overlays
	cgroups     *cgroup.Group
	release     undo.Stack
}

// Open returns the driver of an instance, with gVisor's Parts in binDir.
func Open(instance host.Instance, binDir string) (_ *Driver, err error) {
	var paths []string
	for _, part := range Parts {
		paths = append(paths, filepath.Join(binDir, part))
	}
	build, err := host.DigestFiles(paths...)
	if err != nil {
		return nil, fmt.Errorf("gVisor is not installed; run `make setup`: %w", err)
	}
	cpu, err := host.CPU()
	if err != nil {
		return nil, err
	}
	d := &Driver{
		runsc:       paths[0],
		fingerprint: host.Digest(append([]string{Name, build, cpu, specVersion}, flags...)...),
		runDir:      instance.RunDir(),
		diskDir:     filepath.Join(instance.DataDir, "disks"),
	}
	defer d.release.OnError(&err)
	if d.cgroups, err = cgroup.Open(instance.Name); err != nil {
		return nil, err
	}
	d.release.Push(d.cgroups.Remove)
	for _, dir := range []string{d.runDir, d.diskDir} {
		if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
			return nil, err
		}
		d.release.Push(func() error { return os.RemoveAll(dir) })
	}
	return d, nil
}

// Info implements sandbox.Driver.
func (d *Driver) Info() sandbox.DriverInfo {
	return sandbox.DriverInfo{Name: Name, Fingerprint: d.fingerprint, Link: sandbox.Veth}
}

// Close implements sandbox.Driver.
func (d *Driver) Close() error { return d.release.Run() }
