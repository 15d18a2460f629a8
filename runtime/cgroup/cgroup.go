// Package cgroup limits and ends the host processes of a sandbox, under cgroup
// v1 or v2. An instance's groups share one parent, so a restart finds them all.
package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/host"
)

const (
	mountPoint = "/sys/fs/cgroup"
	cpuPeriod  = 100 * time.Millisecond
	// killTime is how long killed processes may take to leave. A large one has much to unmap.
	killTime = time.Minute
)

// controllers has those that each version needs. In v2 every group can be frozen.
var controllers = map[int][]string{1: {"memory", "cpu", "pids", "freezer"}, 2: {"memory", "cpu", "pids"}}

// Version returns 1 or 2, or an error that says what the host lacks.
func Version() (int, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(mountPoint, &stat); err != nil {
		return 0, fmt.Errorf("no cgroups are mounted at %s: %w", mountPoint, err)
	}
	version := 1
	if stat.Type == unix.CGROUP2_SUPER_MAGIC {
		version = 2
	}
	unified, _ := os.ReadFile(mountPoint + "/cgroup.controllers")
	for _, name := range controllers[version] {
		_, err := os.Stat(filepath.Join(mountPoint, name, "tasks"))
		if version == 1 && err != nil || version == 2 && !strings.Contains(" "+strings.TrimSpace(string(unified))+" ", " "+name+" ") {
			return 0, fmt.Errorf("the %s controller of cgroup v%d is not available", name, version)
		}
	}
	return version, nil
}

// Group is a cgroup, with the same path in every hierarchy.
type Group struct {
	path    string
	version int
}

// Open returns an instance's parent group, empty: it ends whatever an earlier
// run left there.
func Open(name string) (*Group, error) {
	version, err := Version()
	if err != nil {
		return nil, err
	}
	root := &Group{path: "/", version: version}
	parent := &Group{path: "/" + name, version: version}
	left, _ := os.ReadDir(parent.dir("freezer"))
	for _, child := range left {
		_ = (&Group{path: filepath.Join(parent.path, child.Name()), version: version}).Freeze(false) // Most are files.
	}
	if err := parent.Remove(); err != nil {
		return nil, fmt.Errorf("remove the sandboxes of an earlier run: %w", err)
	}
	if err := root.delegate(); err != nil {
		return nil, err
	}
	if err := parent.create(); err != nil {
		return nil, err
	}
	return parent, parent.delegate()
}

func (g *Group) delegate() error {
	if g.version == 1 {
		return nil
	}
	return g.write("", "cgroup.subtree_control", "+"+strings.Join(controllers[g.version], " +"))
}

// Child makes a group under g, without limits.
func (g *Group) Child(name string) (*Group, error) {
	child := &Group{path: filepath.Join(g.path, name), version: g.version}
	err := child.create()
	if err == nil && g.version == 1 { // It would inherit StallAt's, and hang at its own limit.
		err = child.write("memory", "memory.oom_control", "0")
	}
	if err != nil {
		return nil, errors.Join(err, child.Remove())
	}
	return child, nil
}

// Path is the group's path from the root of a hierarchy.
func (g *Group) Path() string { return g.path }

// Version is 1 or 2.
func (g *Group) Version() int { return g.version }

func (g *Group) dir(controller string) string {
	if g.version == 2 {
		controller = ""
	}
	return filepath.Join(mountPoint, controller, g.path)
}

func (g *Group) create() error {
	for _, controller := range controllers[g.version] {
		if err := os.MkdirAll(g.dir(controller), 0o755); err != nil {
			return fmt.Errorf("create a cgroup: %w", err)
		}
	}
	return nil
}

func (g *Group) write(controller, file, value string) error {
	f, err := os.OpenFile(filepath.Join(g.dir(controller), file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// ForbidDevices lets the processes of a v1 group open no device but /dev/null from now on.
// It does nothing if the group is in no such hierarchy.
func (g *Group) ForbidDevices() error {
	if _, absent := os.Stat(filepath.Join(g.dir("devices"), "devices.list")); absent != nil {
		return nil //nolint:nilerr // See above.
	}
	return errors.Join(g.write("devices", "devices.deny", "a"), g.write("devices", "devices.allow", "c 1:3 rw"))
}

// LimitCPU bounds the group's processor time, in cores.
func (g *Group) LimitCPU(cores float64) error {
	quota, period := int64(cores*float64(cpuPeriod.Microseconds())), cpuPeriod.Microseconds()
	if g.version == 2 {
		return g.write("cpu", "cpu.max", fmt.Sprint(quota, period))
	}
	return errors.Join(g.write("cpu", "cpu.cfs_period_us", fmt.Sprint(period)), g.write("cpu", "cpu.cfs_quota_us", fmt.Sprint(quota)))
}

// Add moves a process into the group, with all of its threads.
func (g *Group) Add(pid int) (err error) {
	for _, controller := range controllers[g.version] {
		err = errors.Join(err, g.write(controller, "cgroup.procs", strconv.Itoa(pid)))
	}
	return err
}

// ChargeCPU moves a kernel thread under the group's limit of processor time. The error is
// fs.ErrNotExist if the thread or the group is gone.
func (g *Group) ChargeCPU(pid string) error {
	err := g.write("cpu", "cgroup.procs", pid)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENODEV) {
		return fs.ErrNotExist
	}
	return err
}

// LimitTasks bounds the group's processes and threads.
func (g *Group) LimitTasks(n int) error { return g.write("pids", "pids.max", strconv.Itoa(n)) }

// Freeze stops the group's processes where they are, or lets them run again. In v1 a frozen process can't be killed.
func (g *Group) Freeze(frozen bool) error {
	file, states := "freezer.state", map[bool]string{true: "FROZEN", false: "THAWED"}
	if g.version == 2 {
		file, states = "cgroup.freeze", map[bool]string{true: "1", false: "0"}
	}
	return g.write("freezer", file, states[frozen])
}

// Remove kills every process in the group and under it, and deletes the groups.
func (g *Group) Remove() error {
	dirs := []string{g.dir("")}
	if g.version == 1 {
		// It may be in more hierarchies than those of its limits.
		dirs, _ = filepath.Glob(filepath.Join(mountPoint, "*", g.path))
	}
	deadline := time.Now().Add(killTime)
	var errs []error
	for _, dir := range dirs {
		errs = append(errs, removeTree(strings.TrimSuffix(dir, g.path), dir, deadline))
	}
	return errors.Join(errs...)
}

// removeTree takes a group, and the top of its hierarchy.
func removeTree(top, dir string, deadline time.Time) error {
	for {
		err := unix.Rmdir(dir)
		switch {
		case err == nil || errors.Is(err, unix.ENOENT):
			return nil
		case !errors.Is(err, unix.EBUSY) || time.Now().After(deadline):
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() {
				if err := removeTree(top, filepath.Join(dir, entry.Name()), deadline); err != nil {
					return err
				}
			}
		}
		if releaseKernelThreads(top, dir); killMembers(dir, deadline) == 0 {
			// Its last threads are exiting, and v1 has no event for that.
			time.Sleep(time.Millisecond)
		}
	}
}

// releaseKernelThreads moves them to the top, since they can't be killed.
func releaseKernelThreads(top, dir string) {
	const flagsField, kernelThread = 6, 0x00200000 // of /proc/PID/stat, counted from the one after the name
	for _, member := range members(dir) {
		stat, _ := os.ReadFile("/proc/" + member + "/stat")
		if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > flagsField {
			if flags, _ := strconv.ParseUint(fields[flagsField], 10, 64); flags&kernelThread != 0 {
				_ = os.WriteFile(filepath.Join(top, "cgroup.procs"), []byte(member), 0) // The caller's next rmdir reports one that stayed.
			}
		}
	}
}

// killMembers returns how many processes it found, once they have exited.
func killMembers(dir string, deadline time.Time) int {
	held := map[string]*host.Process{}
	for _, member := range members(dir) {
		if pid, err := strconv.Atoi(member); err == nil && pid != os.Getpid() && held[member] == nil {
			if process, err := host.OpenProcess(pid); err == nil {
				defer func() { _ = process.Close() }()
				held[member] = process
			}
		}
	}
	// A pid may have been reused before it was opened, so it must still be listed.
	var killed []*host.Process
	for _, member := range members(dir) {
		if process := held[member]; process != nil {
			process.Kill()
			killed = append(killed, process)
		}
	}
	for _, process := range killed {
		_ = process.Wait(deadline) // The caller's next rmdir reports one that stayed.
	}
	return len(killed)
}

func members(dir string) []string {
	list, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	return strings.Fields(string(list))
}
