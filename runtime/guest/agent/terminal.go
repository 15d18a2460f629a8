package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// control runs an ioctl on a file without taking it out of the poller, as Fd would.
func control(f *os.File, do func(fd int) error) (err error) {
	raw, closed := f.SyscallConn()
	if closed != nil {
		return closed
	}
	return cmp.Or(raw.Control(func(fd uintptr) { err = do(int(fd)) }), err)
}

// openTerminal returns the agent's and the process's ends of a new pseudo-terminal.
func openTerminal() (ours, theirs *os.File, err error) {
	if ours, err = os.OpenFile("/dev/pts/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, nil, err
	}
	err = control(ours, func(fd int) error {
		number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		if err = cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
			theirs, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
		}
		return err
	})
	if err != nil {
		_ = ours.Close()
	}
	return ours, theirs, err
}

func (a *agent) terminal(conn *wire.Conn, process sandbox.Process) (rest, error) {
	env, err := a.commandEnvironment(process)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := openTerminal()
	if err != nil {
		return nil, err
	}
	c, err := a.children.spawn(process, env, syscall.SysProcAttr{Setctty: true}, []*os.File{theirs, theirs, theirs})
	if _ = theirs.Close(); err != nil {
		_ = ours.Close()
		return nil, err
	}
	return func() error {
		defer func() { _ = ours.Close() }()
		go func() {
			typeInto(ours, conn)
			c.killIfRunning()
		}()
		c.relay(map[*os.File]io.Writer{ours: conn.Writer(wire.Data)}, nil)
		return conn.Send(c.exit)
	}, nil
}

// typeInto passes on the host's keys and sizes, until the host leaves.
func typeInto(terminal *os.File, conn *wire.Conn) {
	for {
		var size sandbox.TerminalSize
		switch kind, payload, err := conn.ReadFrame(); {
		case err != nil:
			return
		case kind == wire.Data:
			_, _ = terminal.Write(payload) // It fails only once the process has gone.
		case json.Unmarshal(payload, &size) == nil:
			_ = control(terminal, func(fd int) error {
				return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Columns, Row: size.Rows})
			})
		}
	}
}
