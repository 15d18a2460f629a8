package agent

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

func (a *agent) commandEnvironment(process sandbox.Process) (map[string]string, error) {
	env := environment(process)
	if process.Reseeds {
		if err := a.epoch.publish(); err != nil {
			return nil, err
		}
		withPreload(env)
	}
	return env, nil
}

func (a *agent) exec(conn *wire.Conn, process sandbox.Process) (rest, error) {
	env, err := a.commandEnvironment(process)
	if err != nil {
		return nil, err
	}
	c, err := a.children.start(process, env)
	if err != nil {
		return nil, err
	}
	return func() error {
		defer c.close()
		go feed(conn, c)
		return conn.Send(c.finish(map[*os.File]io.Writer{c.stdout: conn.Writer(wire.Data), c.stderr: conn.Writer(wire.Stderr)}, process.Timeout))
	}, nil
}

// finish relays pipes until c has exited, which a timeout, if there is one, makes it do.
func (c *child) finish(pipes map[*os.File]io.Writer, timeout time.Duration) sandbox.Exit {
	var timedOut atomic.Bool
	if timeout > 0 {
		go func() {
			select {
			case <-c.exited:
			case <-time.After(timeout):
				timedOut.Store(true)
				c.killSession()
			}
		}()
	}
	c.relay(pipes, nil)
	exit := c.exit
	if exit.TimedOut = timedOut.Load(); exit.TimedOut {
		exit.OutOfMemory = false
	}
	return exit
}

// feed copies the host's input to c, and kills c if the host leaves first.
func feed(conn *wire.Conn, c *child) {
	if conn.ReceiveAll(&patientWriter{w: c.stdin}) == nil {
		_ = c.stdin.Close()
		_, _, _ = conn.ReadFrame()
	}
	c.killIfRunning()
}

func (c *child) killIfRunning() {
	select {
	case <-c.exited:
	default:
		c.killSession()
	}
}

// patientWriter accepts everything and remembers the first failure, so that the
// sender's frames are read to their end.
type patientWriter struct {
	w       io.Writer
	written int
	err     error
}

func (p *patientWriter) Write(b []byte) (int, error) {
	if p.err == nil {
		n, err := p.w.Write(b)
		p.written, p.err = p.written+n, err
	}
	return len(b), nil
}

// relay copies pipes of c's until c has exited, or stop is closed, and all that it
// wrote by then is out. It doesn't wait for a detached process that still holds them.
func (c *child) relay(pipes map[*os.File]io.Writer, stop <-chan struct{}) {
	var copying sync.WaitGroup
	for pipe, w := range pipes {
		copying.Go(func() {
			_, err := io.Copy(w, pipe)
			if raw, closed := pipe.SyscallConn(); closed == nil && errors.Is(err, os.ErrDeadlineExceeded) && pipe.SetReadDeadline(time.Time{}) == nil {
				var left int
				_ = raw.Control(func(fd uintptr) { left, _ = unread(int(fd)) })
				_, _ = io.CopyN(w, pipe, int64(left))
			}
		})
	}
	select {
	case <-c.exited:
	case <-stop:
	}
	for pipe := range pipes {
		_ = pipe.SetReadDeadline(time.Now())
	}
	copying.Wait()
}

func dialLoopback(port uint16) (net.Conn, error) {
	var dialer net.Dialer
	local, err := dialer.DialContext(context.Background(), "tcp", netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port).String())
	if err != nil {
		// A server told to listen on "localhost" may have taken only ::1.
		if local, second := dialer.DialContext(context.Background(), "tcp", netip.AddrPortFrom(netip.IPv6Loopback(), port).String()); second == nil {
			return local, nil
		}
	}
	return local, err
}

func dialPort(conn *wire.Conn, port uint16) (rest, error) {
	local, err := dialLoopback(port)
	if err != nil {
		return nil, err
	}
	return func() error {
		go func() {
			_, _ = io.Copy(local, conn)
			_ = local.Close()
		}()
		_, err := io.Copy(conn, local)
		return err
	}, nil
}
