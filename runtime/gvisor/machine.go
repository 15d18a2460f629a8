package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/tail"
	"bulkhead/runtime/datadrive"
	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/host"
	"bulkhead/runtime/sandbox"
)

const (
	// kernelMB is allowed on top of a sandbox's memory, for gVisor's own.
	kernelMB = 64
	// kernelTasks is allowed on top of the host tasks that a guest's processes need.
	kernelTasks = 256
	// tasksPerProcess covers a guest process's stubs and a thread in the sentry.
	tasksPerProcess = 4
	// startCPUs is what runsc may use to start a sandbox. It is also the fewest
	// processors that gVisor shows a guest, so raising a limit to it changes nothing else.
	startCPUs = 2
)

type machine struct {
	*driverkit.Life
	driver  *Driver
	id      string
	link    sandbox.Link
	runDir  string // the door, and runsc's state
	diskDir string // the file that backs the private overlay
	// console is what the agent prints.
	console *tail.Buffer
	stdio   *stdio
	// primed says that gVisor's kernel runs, and waits for a snapshot.
	primed bool
	// data is the mounted data drive, if there is one.
	data *os.File
}

// New implements sandbox.Driver.
func (d *Driver) New(_ context.Context, id string, link sandbox.Link) (_ sandbox.Machine, err error) {
	m := &machine{driver: d, id: id, link: link, runDir: filepath.Join(d.site.RunDir, id), diskDir: filepath.Join(d.site.DiskDir, id), console: tail.New(4096)}
	if m.Life, err = d.site.NewLife(id, m.runDir, filepath.Join(m.runDir, "root"), m.dataDir(), m.diskDir); err != nil {
		return nil, err
	}
	m.Console = m.console
	if m.stdio, err = newStdio(); err != nil {
		return nil, errors.Join(err, m.Life.Destroy())
	}
	return m, nil
}

// Destroy ends the socket last, so that no server sees the end of its input and acts on it.
func (m *machine) Destroy() error {
	defer m.stdio.close()
	return m.Life.Destroy()
}

func (m *machine) Stdio() (net.Conn, error) { return m.stdio.open() }

func (m *machine) Boot(ctx context.Context, spec sandbox.Spec) error {
	if err := m.start(ctx, spec, "run", "--detach"); err != nil {
		return err
	}
	return m.Cgroup.LimitCPU(spec.Limits.CPUs)
}

func (m *machine) Prime(ctx context.Context, spec sandbox.Spec) error {
	m.primed = true
	return m.start(ctx, spec, "create")
}

func (m *machine) Restore(ctx context.Context, spec sandbox.Spec, dir string) error {
	if err := m.stdio.load(dir); err != nil {
		return fmt.Errorf("restore the server's unread input and output: %w", err)
	}
	args := []string{"restore", "--detach", "--image-path=" + dir}
	if m.primed {
		if out, err := m.runsc(ctx, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("runsc restore: %w: %s %s", err, out, m.console)
		}
	} else if err := m.start(ctx, spec, args...); err != nil {
		return err
	}
	return m.Cgroup.LimitCPU(spec.Limits.CPUs)
}

func (m *machine) runsc(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(m.driver.dir, runscPart), slices.Concat(flags, []string{"--root=" + m.runDir}, args, []string{m.id})...)
	// None of our environment, and none of our terminal's signals.
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func (m *machine) start(ctx context.Context, spec sandbox.Spec, args ...string) error {
	limits := spec.Limits
	err := errors.Join(m.Limit(limits, kernelMB), m.Cgroup.LimitCPU(max(limits.CPUs, startCPUs)), m.Cgroup.LimitTasks(limits.Processes*tasksPerProcess+kernelTasks))
	if err != nil {
		return fmt.Errorf("limit the sandbox: %w", err)
	}
	config, err := json.Marshal(m.ociSpec(spec))
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(m.runDir, "config.json"), config, 0o600); err != nil {
		return err
	}
	door, err := openDoor(m.doorPath())
	if err != nil {
		return err
	}
	defer func() { _ = door.Close() }()
	printed, console, err := os.Pipe()
	if err != nil {
		return err
	}
	consoleEnded := make(chan struct{})
	go func() {
		_, _ = io.Copy(m.console, printed)
		_ = printed.Close()
		close(consoleEnded)
	}()

	pidFile := filepath.Join(m.runDir, "pid")
	cmd := m.runsc(ctx, append(args, "--bundle="+m.runDir, "--pid-file="+pidFile, fmt.Sprintf("--pass-fd=3:%d", wire.ConsoleFD))...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = door, m.stdio.guest, m.stdio.guest, []*os.File{console}
	if err := errors.Join(m.runWithMounts(ctx, cmd, spec.Data), console.Close()); err != nil {
		if m.Cgroup.Remove() == nil {
			<-consoleEnded
		}
		return fmt.Errorf("runsc %s: %w: %s", args[0], err, strings.TrimSpace(m.stdio.complaint()+m.console.String()))
	}
	if err := m.Cgroup.ForbidDevices(); err != nil {
		return fmt.Errorf("limit the sandbox's devices: %w", err)
	}
	return m.watch(pidFile)
}

func (m *machine) dataDir() string { return filepath.Join(m.runDir, "data") }

// runWithMounts runs runsc with mounts that only it and its children see.
func (m *machine) runWithMounts(ctx context.Context, runsc *exec.Cmd, drive string) error {
	return host.InOwnMounts(func() error {
		// runsc starts gVisor's kernel as nobody, who may not get through the folders
		// above the real one, such as a home.
		helpers := m.driver.site.OpenDir
		if err := syscall.Mount(filepath.Join(m.driver.dir, helpersDir), helpers, "", syscall.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount gVisor's programs: %w", err)
		}
		runsc.Env = append(runsc.Env, "GVISOR_SIDECAR_BINARIES_DIR="+helpers)
		if drive != "" {
			if err := datadrive.Mount(ctx, drive, m.dataDir()); err != nil {
				return err
			}
			data, err := os.Open(m.dataDir())
			if err != nil {
				return err
			}
			m.data = data
			m.OnDestroy(func() { _ = data.Close() })
		}
		return runsc.Run()
	})
}

// watch closes done when the sentry, which is gVisor's kernel, has exited.
func (m *machine) watch(pidFile string) error {
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return fmt.Errorf("read runsc's pid file: %w", err)
	}
	sentry, err := host.OpenProcess(pid)
	if err != nil {
		return fmt.Errorf("the sandbox stopped at once: %w: %s", err, m.console)
	}
	go func() {
		_ = sentry.Wait(time.Time{})
		_ = sentry.Close()
		m.Died(m.console.String())
	}()
	return nil
}

func (m *machine) doorPath() string { return filepath.Join(m.runDir, "door") }

func (m *machine) Dial(ctx context.Context) (net.Conn, error) { return dialDoor(ctx, m.doorPath()) }

func (m *machine) Snapshot(ctx context.Context, dir string) error {
	if !m.stdio.used.Load() {
		return m.checkpoint(ctx, dir)
	}
	// The guest stands still, so that the socket is saved as it was at the checkpoint.
	if err := m.command(ctx, "pause"); err != nil {
		return err
	}
	return errors.Join(m.checkpoint(ctx, dir), m.stdio.save(dir), m.Resume(ctx))
}

func (m *machine) checkpoint(ctx context.Context, dir string) error {
	return m.WithRoom(func() error {
		// Only an uncompressed checkpoint can be loaded while the guest already runs.
		return m.command(ctx, "checkpoint", "--leave-running", "--compression=none", "--image-path="+dir)
	})
}

// Pause needs nothing of gVisor's kernel but stillness, since that caches no write to a data drive.
func (m *machine) Pause(ctx context.Context) error {
	if err := m.command(ctx, "pause"); err != nil || m.data == nil {
		return err
	}
	return unix.Syncfs(int(m.data.Fd()))
}

func (m *machine) Resume(ctx context.Context) error { return m.command(ctx, "resume") }

func (m *machine) command(ctx context.Context, name string, args ...string) error {
	if out, err := m.runsc(ctx, append([]string{name}, args...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("runsc %s: %w: %s", name, err, out)
	}
	return nil
}

func (m *machine) DiskBytes() int64 { return new(diskuse.Counter).Add(m.diskDir) }
