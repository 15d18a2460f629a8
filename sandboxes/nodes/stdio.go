package nodes

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// maxLastWords bounds the unread output that is kept of a sandbox that has gone.
const maxLastWords = 4 << 20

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
	// lastWords is guarded by reading.
	lastWords bytes.Buffer
}

type socket struct {
	net.Conn
	read, written int64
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
		n, err := c.Read(p)
		c.read += int64(n)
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
	return s.lastWords.Read(p)
}

func (s *stdio) Write(p []byte) (done int, _ error) {
	for done < len(p) {
		c := s.await()
		if c == nil {
			return done, io.ErrClosedPipe
		}
		s.writing.Lock()
		n, err := c.Write(p[done:])
		c.written += int64(n)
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
// and then closes it.
func (s *stdio) withSocket(use func(*socket)) {
	s.mu.Lock()
	c := s.socket
	s.socket = nil
	s.mu.Unlock()
	if c == nil {
		return
	}
	_ = c.SetDeadline(time.Now()) // It fails only on a closed connection, which nobody waits on.
	s.reading.Lock()
	defer s.reading.Unlock()
	s.writing.Lock()
	defer s.writing.Unlock()
	use(c)
	_ = c.Close()
}

// detach returns how many bytes crossed the socket.
func (s *stdio) detach() (read, written int64) {
	s.withSocket(func(c *socket) { read, written = c.read, c.written })
	return read, written
}

// finish makes writes fail. Read returns what had arrived, if that is to be kept, and then io.EOF.
func (s *stdio) finish(keep bool) {
	s.withSocket(func(c *socket) {
		// Once this end is shut, a read never waits.
		if keep && c.Conn.(*net.UnixConn).CloseRead() == nil && c.SetDeadline(time.Time{}) == nil {
			_, _ = s.lastWords.ReadFrom(io.LimitReader(c, maxLastWords)) // Any error is its end.
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	s.changed.Broadcast()
}
