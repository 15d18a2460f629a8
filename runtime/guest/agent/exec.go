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

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

func (a *agent) exec(conn *wire.Conn, process sandbox.Process) (rest, error) {
	c, err := a.children.start(process, environment(process))
	if err != nil {
		return nil, err
	}
	return func() error {
		defer c.close()
		go feed(conn, c)
		var timedOut atomic.Bool
		if process.Timeout > 0 {
			go func() {
				select {
				case <-c.exited:
				case <-time.After(process.Timeout):
					timedOut.Store(true)
					c.killSession()
				}
			}()
		}
		c.relay(conn.Writer(wire.Data), conn.Writer(wire.Stderr))
		exit := c.exit
		if exit.TimedOut = timedOut.Load(); exit.TimedOut {
			exit.OutOfMemory = false
		}
		return conn.Send(exit)
	}, nil
}

// feed copies the host's input to c, and kills c if the host leaves first.
func feed(conn *wire.Conn, c *child) {
	if conn.ReceiveAll(&patientWriter{w: c.stdin}) == nil {
		_ = c.stdin.Close()
		_, _, _ = conn.ReadFrame()
	}
	select {
	case <-c.exited:
	default:
		c.killSession()
	}
}

// patientWriter accepts everything and remembers the first failure, so that the
// sender's frames are read to their end.
type patientWriter struct {
	w   io.Writer
	err error
}

func (p *patientWriter) Write(b []byte) (int, error) {
	if p.err == nil {
		_, p.err = p.w.Write(b)
	}
	return len(b), nil
}

// relay copies c's output until c has exited and all that it wrote is out. It
// doesn't wait for a detached process that still holds the pipes.
func (c *child) relay(stdout, stderr io.Writer) {
	var copying sync.WaitGroup
	for pipe, w := range map[*os.File]io.Writer{c.stdout: stdout, c.stderr: stderr} {
		copying.Go(func() {
			_, err := io.Copy(w, quietFile{pipe})
			if errors.Is(err, os.ErrDeadlineExceeded) && pipe.SetReadDeadline(time.Time{}) == nil {
				left, _ := unread(pipe)
				_, _ = io.CopyN(w, pipe, int64(left))
			}
		})
	}
	<-c.exited
	_, _ = c.stdout.SetReadDeadline(time.Now()), c.stderr.SetReadDeadline(time.Now())
	copying.Wait()
}

// unread returns how many bytes wait in a pipe, given either end.
func unread(pipe *os.File) (n int, err error) {
	raw, err := pipe.SyscallConn()
	if err != nil {
		return 0, err
	}
	failed := raw.Control(func(fd uintptr) { n, err = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	return n, errors.Join(failed, err)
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
