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

// pseudoTerminal has the agent's end and the process's.
type pseudoTerminal struct{ ours, theirs *os.File }

func openTerminal() (t *pseudoTerminal, err error) {
	t = &pseudoTerminal{}
	if t.ours, err = os.OpenFile("/dev/pts/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, err
	}
	err = control(t.ours, func(fd int) error {
		number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		if err = cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
			t.theirs, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
		}
		return err
	})
	if err != nil {
		t.close()
	}
	return t, err
}

func (t *pseudoTerminal) close() { _, _ = t.ours.Close(), t.theirs.Close() }

// Write types keys.
func (t *pseudoTerminal) Write(keys []byte) (int, error) {
	_ = control(t.theirs, func(fd int) error { return clearForSignal(fd, keys) })
	return t.ours.Write(keys)
}

func (t *pseudoTerminal) resize(size sandbox.TerminalSize) error {
	return control(t.ours, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Columns, Row: size.Rows})
	})
}

// startOnTerminal is start on a new pseudo-terminal, which the caller closes.
func (c *children) startOnTerminal(process sandbox.Process, env map[string]string, size sandbox.TerminalSize) (started *child, t *pseudoTerminal, err error) {
	if t, err = openTerminal(); err != nil {
		return nil, nil, err
	}
	if err = t.resize(size); err == nil {
		started, err = c.spawn(process, env, syscall.SysProcAttr{Setctty: true}, []*os.File{t.theirs, t.theirs, t.theirs})
	}
	if err != nil {
		t.close()
	}
	return started, t, err
}

func (a *agent) terminal(conn *wire.Conn, process sandbox.Process) (rest, error) {
	env, err := a.commandEnvironment(process)
	if err != nil {
		return nil, err
	}
	c, t, err := a.children.startOnTerminal(process, env, sandbox.TerminalSize{})
	if err != nil {
		return nil, err
	}
	return func() error {
		defer t.close()
		go func() {
			typeInto(t, conn)
			c.killIfRunning()
		}()
		return conn.Send(c.finish(map[*os.File]io.Writer{t.ours: conn.Writer(wire.Data)}, 0))
	}, nil
}

// typeInto passes on the host's keys and sizes, until the host leaves. Those fail only once the process has gone.
func typeInto(t *pseudoTerminal, conn *wire.Conn) {
	for {
		var size sandbox.TerminalSize
		switch kind, payload, err := conn.ReadFrame(); {
		case err != nil:
			return
		case kind == wire.Data:
			_, _ = t.Write(payload)
		case json.Unmarshal(payload, &size) == nil:
			_ = t.resize(size)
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
