// Package gvisor runs sandboxes under runsc, gVisor's user-space kernel. It
// needs no KVM. See docs/internals/security.md for what it protects against.
//
// Copies share the pages of their images and programs, but not those of their snapshot: an unmodified runsc
// reads that into each sandbox's own memory.
package gvisor

import (
	"context"
	"errors"
	"path/filepath"

	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/host"
	"bulkhead/runtime/sandbox"
)

// Name is the driver's name in flags and in the API.
const Name = "gvisor"

// Version is the date of the gVisor that the Makefile builds, and of the oldest that the driver runs on.
const Version = "20261203"

// Versions has LowestTrusted raised with each Version that closes an escape.
var Versions = sandbox.Versions{LowestTrusted: "20261203", First: "20261203"}

// Driver implements sandbox.Driver.
type Driver struct {
	programs *driverkit.Programs
	// dir holds the programs that it runs.
	dir                  string
	version, fingerprint string
	site                 *driverkit.Site
}

// Open returns a driver on a site that stays the caller's.
func Open(ctx context.Context, site *driverkit.Site, c Config) (_ *Driver, err error) {
	d := &Driver{site: site}
	if d.programs, err = c.programs(); err != nil {
		return nil, err
	}
	// The programs may be upgraded while it runs, and its snapshots need those that made them.
	if d.dir, err = d.programs.Copy(d.site); err == nil {
		d.version, err = checkVersion(ctx, filepath.Join(d.dir, runscPart), d.programs.Path(runscPart))
	}
	if err == nil {
		d.fingerprint, err = fingerprint(d.dir)
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

func fingerprint(dir string) (string, error) {
	var paths []string
	for _, part := range parts {
		paths = append(paths, filepath.Join(dir, part))
	}
	build, unread := host.DigestFiles(paths...)
	cpu, err := host.CPU()
	return host.Digest(append([]string{Name, build, cpu, specVersion}, flags...)...), errors.Join(unread, err)
}

// Info implements sandbox.Driver.
func (d *Driver) Info() sandbox.DriverInfo {
	return sandbox.DriverInfo{Name: Name, Fingerprint: d.fingerprint, Version: d.version, Versions: Versions, DirectStdio: true, Link: sandbox.Veth}
}

// Pin implements sandbox.Driver.
func (d *Driver) Pin(dir string) error { return d.programs.Pin(d.site, dir) }

// Pinned implements sandbox.Driver.
func (d *Driver) Pinned(dir string) sandbox.Driver {
	return &Driver{programs: &driverkit.Programs{Dir: dir, Names: parts}, dir: dir, site: d.site}
}

// Close implements sandbox.Driver. All that it holds is on the site.
func (d *Driver) Close() error { return nil }
