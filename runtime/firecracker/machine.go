package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"bulkhead/internal/tail"
	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/host"
	"bulkhead/runtime/sandbox"
)

const (
	// maxTasks is enough for Firecracker's own threads, one for each vCPU, and KVM's.
	maxTasks = 64
	// The console is the guest's serial port and Firecracker's log. The last
	// consoleKept bytes are kept, and at most that many are read per consolePause.
	consoleKept  = 8 << 10
	consolePause = 100 * time.Millisecond
	// apiReadyLine is what Firecracker logs once its socket accepts.
	apiReadyLine = "API server started."
)

type machine struct {
	*driverkit.Life
	driver *Driver
	link   sandbox.Link
	jail   jail
	// ram is the jail's ramDir.
	ram     jail
	pid     int
	process *os.Process
	api     *api
	console *tail.Buffer

	// These are set by Boot or Restore.
	limits sandbox.Limits
	disk   *os.File
}

// New implements sandbox.Driver. It returns when Firecracker waits in its jail.
func (d *Driver) New(ctx context.Context, id string, link sandbox.Link) (_ sandbox.Machine, err error) {
	home := filepath.Join(d.site.DiskDir, "jails", filepath.Base(d.firecracker), id)
	m := &machine{driver: d, link: link, jail: jail{filepath.Join(home, "root"), link.UID}, console: tail.New(consoleKept)}
	if link.UID < firstUID {
		return nil, fmt.Errorf("the link belongs to the user %d, who is not one of the driver's", link.UID)
	}
	if m.Life, err = d.site.NewLife(id, home); err != nil {
		return nil, err
	}
	m.api, m.Console = newAPI(m.jail), m.console
	if err = m.spawn(id); err == nil {
		err = m.awaitLine(ctx, apiReadyLine)
	}
	if err == nil {
		err = errors.Join(m.api.quieten(ctx), m.mountRAM())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start Firecracker: %w", err), m.Destroy())
	}
	return m, nil
}

func (m *machine) mountRAM() error {
	ram, err := m.jail.mountRAM(m.pid)
	if err == nil {
		m.ram = jail{ram.Path(), m.jail.uid}
		m.OnDestroy(func() { _ = ram.Close() })
	}
	return err
}

func (m *machine) spawn(id string) error {
	uid := strconv.Itoa(m.jail.uid)
	args := []string{
		"--id", id, "--exec-file", m.driver.firecracker, "--uid", uid, "--gid", uid,
		"--chroot-base-dir", filepath.Join(m.driver.site.DiskDir, "jails"), "--netns", m.link.Namespace,
		"--cgroup-version", strconv.Itoa(m.Cgroup.Version()), "--parent-cgroup", strings.TrimPrefix(m.driver.site.Cgroups.Path(), "/"),
		"--cgroup", "pids.max=" + strconv.Itoa(maxTasks),
	}
	if m.Cgroup.Version() == 1 {
		// The jailer joins only the hierarchies in which it sets something.
		args = append(args, "--cgroup", "memory.swappiness=0", "--cgroup", "cpu.shares=1024", "--cgroup", "freezer.state=THAWED")
	}
	// There is no fsize limit: it would also cap the snapshot's memory file and the drives, and kill the VM at a write past it.
	// Firecracker's seccomp filter is on unless a flag here turns it off.
	cmd := exec.CommandContext(context.Background(), m.driver.jailer, append(args, "--", "--api-sock", "/"+apiSocket)...)
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS}
	printed, console, err := os.Pipe()
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = console, console
	if err := errors.Join(cmd.Start(), console.Close()); err != nil {
		return errors.Join(err, printed.Close())
	}
	m.pid, m.process = cmd.Process.Pid, cmd.Process
	reaped := make(chan struct{})
	m.OnDestroy(func() {
		_ = cmd.Process.Kill() // It may not have joined its cgroup yet.
		<-reaped
	})
	process, err := host.OpenProcess(m.pid)
	go func() {
		defer close(reaped)
		m.readConsole(printed)
		if process != nil { // This waits without a thread, which cmd.Wait doesn't.
			_, _ = process.Wait(time.Time{}), process.Close()
		}
		m.Died(fmt.Sprintf("%s(%v)", m.console, cmd.Wait()))
	}()
	return err
}

func (m *machine) readConsole(printed *os.File) {
	defer func() { _ = printed.Close() }()
	for {
		if _, err := io.CopyN(m.console, printed, consoleKept); err != nil {
			return
		}
		select {
		case <-time.After(consolePause):
		case <-m.Done():
		}
	}
}

// awaitLine returns once the console has shown line.
func (m *machine) awaitLine(ctx context.Context, line string) error {
	for {
		kept, _, changed := m.console.Since(0)
		if strings.Contains(string(kept), line) {
			return nil
		}
		select {
		case <-changed:
		case <-m.Done():
			return fmt.Errorf("the VM stopped: %s", m.Err().Console)
		case <-ctx.Done():
			return fmt.Errorf("%w: %s", context.Cause(ctx), m.console)
		}
	}
}

// Stdio has nothing to return: a vsock connection doesn't survive a snapshot.
func (m *machine) Stdio() (net.Conn, error) {
	return nil, errors.New("a microVM has no socket for its server to hold")
}

// Dial speaks Firecracker's side of vsock: a line that names the port, and a line back.
func (m *machine) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := m.jail.dial(ctx, vsockSocket)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "CONNECT %d\n", wire.VsockPort)
	// The agent never speaks first, so this read takes nothing of its.
	answer := make([]byte, 32)
	var n int
	if err == nil {
		n, err = conn.Read(answer)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if line := string(answer[:n]); err == nil && (!strings.HasPrefix(line, "OK ") || !strings.HasSuffix(line, "\n")) {
		err = fmt.Errorf("the VM answered a dial with %q", line)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}
