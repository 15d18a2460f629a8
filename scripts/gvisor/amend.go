//go:build ignore

// build-gvisor runs this in a copy of gVisor's module, with the path of this folder. Its changes
// are all for speed, and none gives a guest more of the host. docs/drivers.md lists them.
package main

import (
	"log"
	"os"
	"path/filepath"
	"strings"
)

func main() {
	startSooner()
	answerSooner()
}

func startSooner() {
	add("collector.go", "runsc/cmd/sentry")

	// Make the overlay's file also for a sandbox that needs no file server.
	const container = "runsc/container/container.go"
	replace(container, "cu.Release()\n\t\treturn ioFiles, nil, nil, nil, nil",
		"stores, err := c.createGoferFilestores(conf.GetOverlay2(), mountHints)\nif err != nil {\nreturn nil, nil, nil, nil, err\n}\ncu.Release()\nreturn ioFiles, stores, nil, nil, nil")
	replace(container, "\t// Handle rootfs first.\n\trootfsConf :=", "if c.GoferPid.Load() == 0 {\ngoferRootfs = \"/\"\n}\nrootfsConf :=")

	// Show the guest the memory limit of an inherited cgroup, as is done for its CPU limit.
	replace("runsc/sandbox/sandbox.go", "s.CgroupJSON.Cgroup != nil {\n\t\tmemLimit, err := s.CgroupJSON.Cgroup.", "cpuCgroup != nil {\nmemLimit, err := cpuCgroup.")
}

func answerSooner() {
	add("splice.go", "pkg/sentry/syscalls/linux")
	const splice = "pkg/sentry/syscalls/linux/sys_splice.go"
	replaceIn(splice, "func Splice(", "if flags&^(", "if flags != spliceOnFlag && flags&^(")
	replaceIn(splice, "func Splice(", "nonBlock := ", "if flags == spliceOnFlag {\nreturn spliceOn(t, inFile, outFile)\n}\nnonBlock := ")

	add("poller.go", "pkg/fdnotifier")
	replace("pkg/fdnotifier/fdnotifier.go", "go n.waitAndNotify()", "go n.notifyFromPoller()")

	// The kernel of a sandbox with this annotation has one processor, once it has started.
	replace("runsc/boot/loader.go", "gomaxprocs.SetBase(args.NumCPU)\n\tl.lifecycleCPUs.init(args.LifecycleNumCPU, args.NumCPU)", `processors := args.NumCPU
		if args.Spec.Annotations["bulkhead.one-processor"] == "true" {
			processors = 1
		}
		l.lifecycleCPUs.init(max(args.LifecycleNumCPU, args.NumCPU), processors)
		l.lifecycleCPUs.holdForRestore()
		gomaxprocs.SetBase(processors)`)
	const systrap = "pkg/sentry/platform/systrap/"
	add("oneprocessor.go", systrap+"sysmsg")
	// With one host thread for a guest's process, a compiler's thread would hold up the one that serves.
	replace(systrap+"systrap.go", "maxSysmsgThreads = gomaxprocs.Base()", "maxSysmsgThreads = max(gomaxprocs.Base(), 2)\nsysmsg.OneProcessor = gomaxprocs.Base() == 1")
	// Spinning for the next system call pays only in a long run of them, as when a thread walks a folder.
	replace(systrap+"systrap.go", "min(runtime.NumCPU(), gomaxprocs.Base()) == 1", "runtime.NumCPU() == 1")
	replace(systrap+"shared_context.go", "\tsleeping bool\n", "\tsleeping bool\n// run counts the switches since it last did.\nrun int\n")
	replace(systrap+"subprocess.go", "ctx.sleeping = false\n", "ctx.sleeping, ctx.run = false, 0\n")
	replace(systrap+"context_queue.go", "\tfastpath.recordActivity()\n", "if ctx.run++; ctx.run > 16 || !sysmsg.OneProcessor {\nfastpath.recordActivity()\n}\n")
	replace(systrap+"context_queue.go", "import (\n", "import (\n\"gvisor.dev/gvisor/pkg/sentry/platform/systrap/sysmsg\"\n")
	replaceIn(systrap+"subprocess.go", ") waitOnState(", "\tfor curState := ", "sysmsg.LetOthersRun()\nfor curState := ")
	replace(systrap+"sysmsg/sysmsg_unsafe.go", "timeout *unix.Timespec) syscall.Errno {\n", "timeout *unix.Timespec) syscall.Errno {\nif OneProcessor {\nreturn c.sleepAlone(curState, timeout)\n}\n")
}

// add copies a file of this folder into a package.
func add(name, folder string) {
	source, err := os.ReadFile(filepath.Join(os.Args[1], name))
	check(err)
	check(os.WriteFile(filepath.Join(folder, "bulkhead_"+name), []byte(strings.TrimPrefix(string(source), "//go:build ignore\n")), 0o644))
}

// replaceIn is replace within the function that starts with heading.
func replaceIn(path, heading, old, with string) {
	source, err := os.ReadFile(path)
	check(err)
	_, body, _ := strings.Cut(string(source), heading)
	body, _, _ = strings.Cut(body, "\n}\n")
	if n := strings.Count(body, old); n != 1 {
		log.Fatalf("%s in %s holds %q %d times, not once", heading, path, old, n)
	}
	replace(path, body, strings.Replace(body, old, with, 1))
}

func replace(path, old, with string) {
	source, err := os.ReadFile(path)
	check(err)
	if n := strings.Count(string(source), old); n != 1 {
		log.Fatalf("%s holds %q %d times, not once", path, old, n)
	}
	check(os.WriteFile(path, []byte(strings.Replace(string(source), old, with, 1)), 0o644))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
