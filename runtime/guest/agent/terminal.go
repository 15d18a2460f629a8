package agent

import (
	"bytes"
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
	closeBoth := func() { _, _ = ours.Close(), theirs.Close() }
	if err != nil {
		closeBoth()
		return nil, err
	}
	return func() error {
		defer closeBoth()
		go func() {
			typeInto(ours, theirs, conn)
			c.killIfRunning()
		}()
		c.relay(map[*os.File]io.Writer{ours: conn.Writer(wire.Data)}, nil)
		return conn.Send(c.exit)
	}, nil
}

// typeInto passes on the host's keys and sizes, until the host leaves.
func typeInto(terminal, theirs *os.File, conn *wire.Conn) {
	for {
		var size sandbox.TerminalSize
		switch kind, payload, err := conn.ReadFrame(); {
		case err != nil:
			return
		case kind == wire.Data:
			_ = control(theirs, func(fd int) error { return clearForSignal(fd, payload) })
			_, _ = terminal.Write(payload) // It fails only once the process has gone.
		case json.Unmarshal(payload, &size) == nil:
			_ = control(terminal, func(fd int) error {
				return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Columns, Row: size.Rows})
			})
		}
	}
}

// clearForSignal drops unread input ahead of keys that send a signal, as Linux does itself. gVisor
// would hold Ctrl-C behind a line that was typed ahead, and that the running program never reads.
func clearForSignal(fd int, keys []byte) error {
	mode, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil || mode.Lflag&unix.ISIG == 0 || !bytes.ContainsAny(keys, string([]byte{mode.Cc[unix.VINTR], mode.Cc[unix.VQUIT], mode.Cc[unix.VSUSP]})) {
		return err
	}
	return unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCIFLUSH)
}
