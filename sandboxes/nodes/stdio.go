package nodes

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"bulkhead/runtime/rpc"
)

// maxLastWords bounds the unread output that is kept of a sandbox that has gone.
const maxLastWords = 4 << 20

// What was on its way from another host is waited for, and bounded by the buffers between the two.
const (
	lastWordsPatience = time.Second
	detachPatience    = 5 * time.Second
	maxOnItsWay       = 64 << 20
)

// stdio is a server's standard input and output, over the sockets that the worker lends in turn.
//
// One goroutine may Read while another Writes. Both wait while there is no socket.
type stdio struct {
	// reading and writing are held during a call on the socket.
	reading, writing sync.Mutex

	mu       sync.Mutex
	changed  sync.Cond
	socket   *socket
	finished bool
	// unread came from a socket that has been closed. reading guards it.
	unread bytes.Buffer
}

type socket struct {
	net.Conn
	read, written int64
	// closed is set with both reading and writing held.
	closed bool
}

func (c *socket) Read(p []byte) (int, error) {
	if c.closed {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(p)
	c.read += int64(n)
	return n, err
}

func (c *socket) Write(p []byte) (int, error) {
	if c.closed {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Write(p)
	c.written += int64(n)
	return n, err
}

func newStdio() *stdio {
	s := &stdio{}
	s.changed.L = &s.mu
	return s
}

// await returns the socket, or nil once there will be none.
func (s *stdio) await() *socket {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.socket == nil && !s.finished {
		s.changed.Wait()
	}
	return s.socket
}

// interrupted reports whether err came of the socket being taken away.
func interrupted(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed)
}

func (s *stdio) Read(p []byte) (int, error) {
	for c := s.await(); c != nil; c = s.await() {
		s.reading.Lock()
		from := io.Reader(c)
		if s.unread.Len() > 0 {
			from = &s.unread
		}
		n, err := from.Read(p)
		s.reading.Unlock()
		if n > 0 || err == nil {
			return n, nil
		}
		if !interrupted(err) {
			return 0, io.EOF
		}
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	return s.unread.Read(p)
}

func (s *stdio) Write(p []byte) (done int, _ error) {
	for done < len(p) {
		c := s.await()
		if c == nil {
			return done, io.ErrClosedPipe
		}
		s.writing.Lock()
		n, err := c.Write(p[done:])
		s.writing.Unlock()
		if done += n; err != nil && !interrupted(err) {
			return done, io.ErrClosedPipe
		}
	}
	return done, nil
}

func (s *stdio) attach(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished {
		_ = conn.Close()
		return
	}
	s.socket = &socket{Conn: conn}
	s.changed.Broadcast()
}

// withSocket calls use with the socket, if there is one, once Read and Write have let go of it,
// and then closes it. A write to another host gets patience, since TLS can't cut one short.
func (s *stdio) withSocket(patience time.Duration, use func(*socket)) {
	s.mu.Lock()
	c := s.socket
	s.socket = nil
	s.mu.Unlock()
	if c == nil {
		return
	}
	if _, relayed := c.Conn.(*rpc.Relayed); !relayed {
		patience = 0
	}
	_, _ = c.SetReadDeadline(time.Now()), c.SetWriteDeadline(time.Now().Add(patience)) // They fail only on a closed connection, which nobody waits on.
	s.reading.Lock()
	defer s.reading.Unlock()
	s.writing.Lock()
	defer s.writing.Unlock()
	use(c)
	_, c.closed = c.Close(), true
}

// detach returns how many bytes crossed the socket. After an error, some were lost between hosts.
func (s *stdio) detach() (read, written int64, err error) {
	s.withSocket(detachPatience, func(c *socket) {
		if relayed, ok := c.Conn.(*rpc.Relayed); ok {
			if _, err = relayed.Write(nil); err == nil { // It fails if the last write did.
				err = errors.Join(relayed.CloseWrite(), c.SetReadDeadline(time.Now().Add(detachPatience)))
			}
			if err == nil {
				_, err = s.unread.ReadFrom(io.LimitReader(c, maxOnItsWay))
			}
		}
		read, written = c.read, c.written
	})
	return read, written, err
}

// finish makes writes fail. Read returns what had arrived, if that is to be kept, and then io.EOF.
func (s *stdio) finish(keep bool) {
	s.withSocket(0, func(c *socket) {
		if local, ok := c.Conn.(*net.UnixConn); ok && keep {
			keep = local.CloseRead() == nil // Once this end is shut, a read never waits.
		}
		if keep && c.SetReadDeadline(time.Now().Add(lastWordsPatience)) == nil {
			_, _ = s.unread.ReadFrom(io.LimitReader(c, maxLastWords)) // Any error is its end.
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	s.changed.Broadcast()
}
