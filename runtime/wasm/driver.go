// Package wasm is the driver that runs a WASI module with no guest kernel: wazero is the boundary.
// It is for a server whose sandboxes last one call, so it takes no snapshot and has no network.
//
// An instance has a runner to itself: a process with no rights, no files and a cgroup of its own. When the
// instance has ended, its runner may keep the machine code for the next one of the same tenant's same server.
//
// Runners are kept because Go can't fork, and loading a large module's machine code takes longer than restoring
// a guest. A module that may have to sleep runs in a guest instead, since wazero can't store a running
// instance.
package wasm

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// Name is the driver's name in the API.
const Name = "wasm"

// Runners that have no instance count against no tenant's memory, so there are few, and not for long.
const (
	maxIdle = 16
	idleFor = time.Minute
)

var (
	program       = path.Base(wire.AgentPath)
	errNoSnapshot = errors.New("wazero can't store or pause an instance")
)

// Driver implements sandbox.Driver.
type Driver struct {
	site *driverkit.Site
	// dir holds the program.
	dir string

	mu sync.Mutex
	// idle has the oldest first.
	idle []*runner
}

// Open returns a driver on a site that stays the caller's. binDir holds the guest agent, whose program is also the runner.
func Open(site *driverkit.Site, binDir string) (*Driver, error) {
	// A container may have too few users.
	probe := filepath.Join(site.DiskDir, "runner")
	if err := errors.Join(os.WriteFile(probe, nil, 0o600), os.Chown(probe, runnerUID, runnerUID), os.Remove(probe)); err != nil {
		return nil, fmt.Errorf("give a file to the user %d: %w", runnerUID, err)
	}
	dir, err := (&driverkit.Programs{Dir: binDir, Names: []string{program}}).Copy(site)
	return &Driver{site: site, dir: dir}, err
}

// Info implements sandbox.Driver.
func (d *Driver) Info() sandbox.DriverInfo {
	return sandbox.DriverInfo{Name: Name, Version: strings.TrimPrefix(sandbox.WasmCompiler, "wazero v"), DirectStdio: true, Link: sandbox.NoLink}
}

// Pin implements sandbox.Driver.
func (d *Driver) Pin(string) error { return errNoSnapshot }

// Pinned implements sandbox.Driver.
func (d *Driver) Pinned(string) sandbox.Driver { return d }

// Close implements sandbox.Driver.
func (d *Driver) Close() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range d.idle {
		err = errors.Join(err, r.Destroy())
	}
	d.idle = nil
	return err
}

// keyOf is equal for the specs that one runner may serve in turn.
func keyOf(spec sandbox.Spec) string {
	return fmt.Sprintf("%q %q %v", spec.Owner, spec.Layers, spec.Limits)
}

// takeIdle returns the runner for a key that was used last, or nil.
func (d *Driver) takeIdle(key string) *runner {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, r := range slices.Backward(d.idle) {
		if r.key == key && r.Err() == nil {
			d.idle = slices.Delete(d.idle, i, i+1)
			r.expiry.Stop()
			return r
		}
	}
	return nil
}

func (d *Driver) keepIdle(r *runner) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r.expiry = time.AfterFunc(idleFor, func() { d.expire(r) })
	if d.idle = append(d.idle, r); len(d.idle) > maxIdle {
		d.idle[len(d.idle)-maxIdle-1].expiry.Reset(0)
	}
}

// expire keeps the lock, so that Close waits for it.
func (d *Driver) expire(r *runner) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := slices.Index(d.idle, r); i >= 0 {
		d.idle = slices.Delete(d.idle, i, i+1)
		_ = r.Destroy() // The site's Close reports what is left.
	}
}
