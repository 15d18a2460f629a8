package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"bulkhead/runtime/guest/wire"
)

const (
	// maxLastWords bounds the unread output that is kept of a guest that has gone.
	maxLastWords = 4 << 20
	// lastWordsTime bounds the reading of it, which a closed socket never makes wait.
	lastWordsTime = time.Second
)

// stdio is a server's standard input and output, over any number of connections in turn.
// A connection carries the bare bytes, and a call reads and writes it on its own goroutine.
//
// One goroutine may Read while another Writes. Both wait while no connection is attached.
type stdio struct {
	// reading and writing are held during a call on the link.
	reading, writing sync.Mutex

	mu       sync.Mutex
	changed  sync.Cond
	link     *link
	finished bool
	// torn says that a detach failed, so that bytes may be missing.
	torn      bool
	lastWords bytes.Buffer
}

// link is one connection, and the bytes that have crossed it.
type link struct {
	conn          *wire.Conn
	read, written int64
}

func newStdio() *stdio {
	s := &stdio{}
	s.changed.L = &s.mu
	return s
}

// await returns the link, or nil once there will be none.
func (s *stdio) await() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.link == nil && !s.finished {
		s.changed.Wait()
	}
	return s.link
}

func (s *stdio) uses(l *link) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link == l
}

func (s *stdio) Read(p []byte) (n int, _ error) {
	for l := s.await(); l != nil; l = s.await() {
		var err error
		s.reading.Lock()
		if s.uses(l) {
			n, err = l.conn.Read(p)
			l.read += int64(n)
		}
		s.reading.Unlock()
		switch {
		case n > 0 || len(p) == 0:
			return n, nil
		case err != nil && s.uses(l):
			return 0, io.EOF // The agent hangs up after the server's last byte.
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastWords.Read(p)
}

func (s *stdio) Write(p []byte) (done int, _ error) {
	for done < len(p) {
		l := s.await()
		if l == nil {
			return done, io.ErrClosedPipe
		}
		var n int
		var err error
		s.writing.Lock()
		if s.uses(l) {
			n, err = l.conn.Write(p[done:])
			l.written += int64(n)
		}
		s.writing.Unlock()
		if done += n; err != nil && s.uses(l) {
			return done, io.ErrClosedPipe
		}
	}
	return done, nil
}

func (s *stdio) attach(ctx context.Context, c *Client) error {
	conn, err := c.open(ctx, wire.Request{Op: wire.OpAttach}, nil)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished || s.torn || s.link != nil {
		return errors.Join(errors.New("the server's input and output can't be carried on"), conn.Close())
	}
	s.link = &link{conn: conn}
	s.changed.Broadcast()
	return nil
}

// take returns the link, if there is one, once Read and Write have let go of it.
func (s *stdio) take() *link {
	s.mu.Lock()
	l := s.link
	s.link = nil
	s.mu.Unlock()
	if l != nil {
		_ = l.conn.SetDeadline(time.Now()) // It fails only on a closed connection, which nobody waits on.
		s.reading.Lock()
		defer s.reading.Unlock()
		s.writing.Lock()
		defer s.writing.Unlock()
		_ = l.conn.SetDeadline(time.Time{})
	}
	return l
}

// detach ends the link, and leaves all that was on its way, in either direction, with the
// agent. So a copy of the guest that is made now neither repeats nor misses a byte.
func (s *stdio) detach(ctx context.Context, c *Client) error {
	l := s.take()
	if l == nil {
		return errors.New("the server is not attached")
	}
	defer func() { _ = l.conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = l.conn.Close() })()
	err := c.call(ctx, wire.Request{Op: wire.OpDetach, Offset: l.written}, func(conn *wire.Conn, reply wire.Reply) error {
		if _, err := io.CopyN(conn.Writer(wire.Data), l.conn, max(reply.Offset-l.read, 0)); err != nil {
			return err
		}
		if err := conn.WriteFrame(wire.End, nil); err != nil {
			return err
		}
		_, err := receiveReply(conn)
		return err
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.torn = err != nil
	return err
}

// finish says that the guest is gone. Writes fail, and Read returns what did arrive, then io.EOF.
func (s *stdio) finish() {
	var rest []byte
	if l := s.take(); l != nil {
		_ = l.conn.SetReadDeadline(time.Now().Add(lastWordsTime))
		rest, _ = io.ReadAll(io.LimitReader(l.conn, maxLastWords)) // Any error is its end.
		_ = l.conn.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	s.lastWords.Write(rest)
	s.changed.Broadcast()
}
