package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// LimitMemory bounds the group's memory and forbids it swap.
func (g *Group) LimitMemory(mb int) error {
	size := strconv.Itoa(mb << 20)
	limit, swap, noSwap := "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", size
	if g.version == 2 {
		limit, swap, noSwap = "memory.max", "memory.swap.max", "0"
	}
	// In v1 the limit may never pass that with swap, so to raise it takes a second try.
	first := g.write("memory", limit, size)
	// A kernel that doesn't account for swap lacks the file.
	if err := g.write("memory", swap, noSwap); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if first != nil {
		return g.write("memory", limit, size)
	}
	return nil
}

// StallAt has the kernel make the group's processes wait for memory beyond mb, and kill none of them for it.
func (g *Group) StallAt(mb int) error {
	if g.version == 2 {
		return g.write("memory", "memory.high", strconv.Itoa(mb<<20))
	}
	return errors.Join(g.write("memory", "memory.oom_control", "1"), g.write("memory", "memory.limit_in_bytes", strconv.Itoa(mb<<20)))
}

// FitsIn reports whether the group uses less than mb, cache included.
func (g *Group) FitsIn(mb int) bool {
	used, err := MemoryUsed(g.path)
	return err == nil && used < int64(mb)<<20
}

// UsedMB is the group's memory without its cache of files, which the kernel can take back. It is 0 for a group that is gone.
func (g *Group) UsedMB() int {
	used, _ := MemoryUsed(g.path)
	prefix := ""
	if g.version == 1 {
		prefix = "total_"
	}
	stat := g.counters("memory.stat")
	return int(max(0, used-stat(prefix+"active_file")-stat(prefix+"inactive_file")) >> 20)
}

// OutOfMemory reports whether the kernel has killed a process for the group's limit.
func (g *Group) OutOfMemory() bool {
	file := "memory.oom_control"
	if g.version == 2 {
		file = "memory.events"
	}
	return g.counters(file)("oom_kill") > 0
}

// counters reads a file with a name and a number on each line. One that is missing is 0.
func (g *Group) counters(file string) func(name string) int64 {
	text, _ := os.ReadFile(filepath.Join(g.dir("memory"), file))
	return func(name string) (count int64) {
		for line := range strings.Lines(string(text)) {
			if number, ok := strings.CutPrefix(line, name+" "); ok {
				count, _ = strconv.ParseInt(strings.TrimSpace(number), 10, 64)
			}
		}
		return count
	}
}

// MemoryUsed is the bytes charged to all the sandboxes of the instance called name.
func MemoryUsed(name string) (int64, error) {
	text, err := os.ReadFile(filepath.Join(mountPoint, name, "memory.current"))
	if errors.Is(err, fs.ErrNotExist) {
		text, err = os.ReadFile(filepath.Join(mountPoint, "memory", name, "memory.usage_in_bytes"))
	}
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}
