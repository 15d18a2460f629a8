package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// children starts processes and reaps them, orphans too, as PID 1 must.
type children struct {
	// reaping is held by whoever waits for children, which a tracer does for as long as it runs.
	reaping sync.Mutex

	mu      sync.Mutex
	waiting map[int]*child
}

// child is a process that leads its own session and process group.
type child struct {
	pid                   int
	stdin, stdout, stderr *os.File
	exited                chan struct{}
	exit                  sandbox.Exit // set before exited is closed
}

func newChildren() *children {
	c := &children{waiting: map[int]*child{}}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGCHLD)
	ignoreStops()
	go func() {
		for range signals {
			c.reap()
		}
	}()
	return c
}

// ignoreStops spares the agent a SIGCHLD at each system call of a traced server.
func ignoreStops() {
	const noChildStop, maskBytes = 1, 8
	var action struct{ handler, flags, restorer, mask uint64 }
	if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), 0, uintptr(unsafe.Pointer(&action)), maskBytes, 0, 0); errno == 0 {
		action.flags |= noChildStop
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), uintptr(unsafe.Pointer(&action)), 0, maskBytes, 0, 0)
	}
}

func (c *children) reap() {
	c.reaping.Lock()
	defer c.reaping.Unlock()
	for {
		pid, status, _ := awaitStop(-1, syscall.WNOHANG)
		if pid <= 0 {
			return
		}
		if !status.Stopped() {
			c.ended(pid, status)
		}
	}
}

func (c *children) ended(pid int, status syscall.WaitStatus) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ended := c.waiting[pid]
	if ended == nil {
		return
	}
	delete(c.waiting, pid)
	ended.exit = sandbox.Exit{Code: status.ExitStatus()}
	if status.Signaled() {
		ended.exit = sandbox.Exit{Code: 128 + int(status.Signal()), Signal: int(status.Signal())}
		ended.exit.OutOfMemory = status.Signal() == syscall.SIGKILL && oomKilled()
	}
	close(ended.exited)
}

// oomKilled reports whether the guest's kernel has ever killed for want of memory.
func oomKilled() bool {
	counters, _ := os.ReadFile("/proc/vmstat")
	_, count, found := strings.Cut(string(counters), "\noom_kill ")
	return found && !strings.HasPrefix(count, "0")
}

// start runs process with env. Its first standard streams are those given, and the
// rest are pipes, which the caller closes.
func (c *children) start(process sandbox.Process, env map[string]string, given ...*os.File) (*child, error) {
	return c.spawn(process, env, syscall.SysProcAttr{}, given)
}

func (c *children) spawn(process sandbox.Process, env map[string]string, sys syscall.SysProcAttr, given []*os.File) (*child, error) {
	if len(process.Argv) == 0 {
		return nil, errors.New("the command is empty")
	}
	dir := cmp.Or(process.Dir, sandbox.ServerDir)
	program, err := lookPath(process.Argv[0], env["PATH"], dir)
	if err != nil {
		return nil, err
	}
	executable, argv := program, process.Argv
	if process.NoSubprocesses {
		argv = wire.Chore(wire.ChoreConfine, append([]string{program}, argv...)...)
		executable = argv[0]
	}
	sys.Setsid = true
	attr := &syscall.ProcAttr{Dir: dir, Sys: &sys}
	user := process.RunsAs()
	if !process.Root {
		attr.Sys.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID}
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		attr.Env = append(attr.Env, name+"="+env[name])
	}
	started := &child{exited: make(chan struct{})}
	for i, ours := range []**os.File{&started.stdin, &started.stdout, &started.stderr} {
		if i < len(given) {
			attr.Files = append(attr.Files, given[i].Fd())
			continue
		}
		read, write, err := os.Pipe()
		if err != nil {
			started.close()
			return nil, err
		}
		theirs := write
		if *ours = read; i == 0 {
			*ours, theirs = write, read
		}
		defer func() { _ = theirs.Close() }()
		// Opening /dev/stderr checks the pipe's owner.
		_ = theirs.Chown(int(user.UID), int(user.GID))
		attr.Files = append(attr.Files, theirs.Fd())
	}
	// The lock keeps the reaper from finding an exit before its waiter.
	c.mu.Lock()
	defer c.mu.Unlock()
	if started.pid, err = syscall.ForkExec(executable, argv, attr); err != nil {
		started.close()
		return nil, fmt.Errorf("run %s: %w", program, err)
	}
	c.waiting[started.pid] = started
	return started, nil
}

func (c *child) close() {
	_, _, _ = c.stdin.Close(), c.stdout.Close(), c.stderr.Close()
}

// killSession ends c and the processes under it, but for those that called setsid.
// Its own group goes last, so that all are told to die before it is seen to.
func (c *child) killSession() {
	_ = syscall.Kill(-c.pid, syscall.SIGSTOP)
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		session, _ := unix.Getsid(pid)
		if group, err := unix.Getpgid(pid); err == nil && pid > 0 && session == c.pid && group != c.pid {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	}
	_ = syscall.Kill(-c.pid, syscall.SIGKILL)
}

// killAll ends every process but the agent and the caller.
func killAll() { _ = syscall.Kill(-1, syscall.SIGKILL) }

// environment is process's own variables over the defaults of its user.
func environment(process sandbox.Process) map[string]string {
	env := map[string]string{"PATH": sandbox.DefaultPath, "LANG": "C.UTF-8", "HOME": sandbox.ServerHome, "USER": "server"}
	if process.Root {
		env["HOME"], env["USER"] = "/root", "root"
	}
	maps.Copy(env, process.Env)
	return env
}

// lookPath finds a program as a shell would for a process in dir.
func lookPath(name, search, dir string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, folder := range filepath.SplitList(search) {
		if !filepath.IsAbs(folder) {
			folder = filepath.Join(dir, folder)
		}
		candidate := filepath.Join(folder, name)
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return candidate, nil
		}
	}
	return "", fmt.Errorf("there is no program %q on the PATH (%s)", name, search)
}
