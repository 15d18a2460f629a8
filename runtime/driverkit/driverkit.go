// Package driverkit is what the drivers have in common: where their machines live
// on the host, and how one ends. A worker's drivers share one site.
package driverkit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"bulkhead/internal/undo"
	"bulkhead/runtime/cgroup"
	"bulkhead/runtime/host"
	"bulkhead/runtime/sandbox"
)

// Site is an instance's place on the host.
type Site struct {
	// Cgroups is the parent of every machine's cgroup.
	Cgroups *cgroup.Group
	// RunDir has short paths and is in memory. DiskDir is on the images' filesystem.
	RunDir, DiskDir string
	// OpenDir is empty, and the one folder here that every user can get to.
	OpenDir string
	// Name is the instance's.
	Name string

	release undo.Stack
}

// Open returns an instance's site, empty: it ends and removes what an earlier run left.
func Open(instance host.Instance) (_ *Site, err error) {
	s := &Site{Name: instance.Name, RunDir: filepath.Join(instance.RunDir(), "m"), OpenDir: filepath.Join(instance.RunDir(), "open"), DiskDir: filepath.Join(instance.DataDir, "machines")}
	defer s.release.OnError(&err)
	if s.Cgroups, err = cgroup.Open(instance.Name); err != nil {
		return nil, err
	}
	s.release.Push(s.Cgroups.Remove)
	for _, dir := range []string{instance.RunDir(), s.RunDir, s.OpenDir, s.DiskDir} {
		if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
			return nil, err
		}
		s.release.Push(func() error { return os.RemoveAll(dir) })
	}
	return s, os.Chmod(instance.RunDir(), 0o711)
}

// Close removes the site. Close its drivers first.
func (s *Site) Close() error { return s.release.Run() }

// Life implements UsedMB, Freeze, Done, Err and Destroy of sandbox.Machine.
type Life struct {
	// Console, if set, is the end of what the machine printed.
	Console fmt.Stringer
	Cgroup  *cgroup.Group

	release undo.Stack
	done    chan struct{}

	mu       sync.Mutex
	limits   sandbox.Limits
	memoryMB int // of the cgroup
	ended    *sandbox.Ended
}

// NewLife makes a machine's cgroup and folders. Destroy ends every process in the
// one, and then removes the others.
func (s *Site) NewLife(id string, dirs ...string) (_ *Life, err error) {
	l := &Life{done: make(chan struct{})}
	defer l.release.OnError(&err)
	for _, dir := range dirs {
		l.release.Push(func() error { return os.RemoveAll(dir) })
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	if l.Cgroup, err = s.Cgroups.Child(id); err != nil {
		return nil, err
	}
	l.release.Push(l.Cgroup.Remove)
	return l, nil
}

// OnDestroy adds a step that Destroy takes before all earlier ones.
func (l *Life) OnDestroy(step func()) { l.release.Do(step) }

// Limit holds the machine's host processes to limits, plus the driver's own memory.
func (l *Life) Limit(limits sandbox.Limits, overheadMB int) error {
	l.mu.Lock()
	l.limits, l.memoryMB = limits, limits.MemoryMB+overheadMB
	l.mu.Unlock()
	return errors.Join(l.Cgroup.LimitMemory(limits.MemoryMB+overheadMB), l.Cgroup.LimitCPU(limits.CPUs))
}

// WithRoom runs snapshot with room for a second copy of the machine's memory and
// disk: a snapshot that its processes write is charged to their cgroup.
func (l *Life) WithRoom(snapshot func() error) error {
	l.mu.Lock()
	usual, disk := l.memoryMB, l.limits.DiskMB
	l.mu.Unlock()
	if err := l.Cgroup.LimitMemory(2*usual + disk); err != nil {
		return err
	}
	err := snapshot()
	// What the snapshot left in memory stays charged while its folder lasts.
	if l.Cgroup.FitsIn(usual) {
		_ = l.Cgroup.LimitMemory(usual) // If it has grown since, the next snapshot tries again.
	}
	return err
}

// UsedMB implements sandbox.Machine.
func (l *Life) UsedMB() int { return l.Cgroup.UsedMB() }

// Freeze implements sandbox.Machine.
func (l *Life) Freeze(frozen bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		return nil
	}
	return l.Cgroup.Freeze(frozen)
}

// Died records that the machine stopped by itself, and what it printed last.
func (l *Life) Died(console string) {
	l.end(&sandbox.Ended{Reason: "The sandbox stopped unexpectedly.", Console: console})
}

func (l *Life) end(why *sandbox.Ended) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		return
	}
	if l.ended = why; l.Cgroup.OutOfMemory() {
		l.ended = sandbox.OutOfMemory(l.limits)
	}
	_ = l.Cgroup.Freeze(false) // Destroy reports a process that it then can't kill.
	close(l.done)
}

// Done implements sandbox.Machine.
func (l *Life) Done() <-chan struct{} { return l.done }

// Err implements sandbox.Machine.
func (l *Life) Err() *sandbox.Ended {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ended
}

// Destroy implements sandbox.Machine.
func (l *Life) Destroy() error {
	stopped := sandbox.Stopped()
	if l.Console != nil { // It may have been destroyed because it hung.
		stopped.Console = l.Console.String()
	}
	l.end(stopped)
	return l.release.Run()
}
