package runtimetest

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"bulkhead/runtime/host"
)

// Processes lists the pids of the living processes in an instance's cgroups.
func Processes(instance host.Instance) []string { return inCgroup("/" + instance.Name + "/") }

// ProcessesOf lists the pids of one sandbox's living processes. Tests kill them, so
// an empty id, which would name the root cgroup and the whole host, has none.
func ProcessesOf(id string) []string {
	if id == "" {
		return nil
	}
	return inCgroup("/" + id + "\n")
}

func inCgroup(part string) []string {
	var pids []string
	paths, _ := filepath.Glob("/proc/[0-9]*")
	for _, path := range paths {
		groups, _ := os.ReadFile(path + "/cgroup")
		status, _ := os.ReadFile(path + "/status")
		if strings.Contains(string(groups), part) && strings.Contains(string(status), "VmRSS:") {
			pids = append(pids, filepath.Base(path))
		}
	}
	return pids
}

// Leftovers lists the processes, cgroups, mounts and run-time files of an instance.
func Leftovers(instance host.Instance) []string {
	var left []string
	for _, pid := range Processes(instance) {
		left = append(left, "process "+pid)
	}
	for _, pattern := range []string{"/sys/fs/cgroup/" + instance.Name, "/sys/fs/cgroup/*/" + instance.Name, instance.RunDir()} {
		found, _ := filepath.Glob(pattern)
		left = append(left, found...)
	}
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		if strings.Contains(line, instance.Name) || strings.Contains(line, instance.DataDir+"/") {
			left = append(left, fmt.Sprintf("mount %q", line))
		}
	}
	return left
}

// ProcessorTime is what the living host processes of one sandbox have used.
func ProcessorTime(id string) time.Duration {
	var total time.Duration
	for _, pid := range ProcessesOf(id) {
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		_, after, _ := strings.Cut(string(stat), ") ")
		// Its own time and its reaped children's, in hundredths of a second.
		if fields := strings.Fields(after); len(fields) > 15 {
			for _, field := range fields[11:15] {
				ticks, _ := strconv.Atoi(field)
				total += time.Duration(ticks) * 10 * time.Millisecond
			}
		}
	}
	return total
}
