package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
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
// One goroutine may Read while another Writes. Both wait while no connection is attached,
// and while it is lent.
type stdio struct {
	// socket opens the machine's own socket. It may be nil.
	socket func() (net.Conn, error)
	// turn has a value in it while the link is being made, lent or ended.
	turn chan struct{}
	// reading and writing are held during a call on the link.
	reading, writing sync.Mutex

	mu       sync.Mutex
	changed  sync.Cond
	link     *link
	finished bool
	// lent says that another process uses the link, whose counts are then behind.
	lent bool
	// torn says that a detach failed, so that bytes may be missing.
	torn      bool
	lastWords bytes.Buffer
}

func newStdio(socket func() (net.Conn, error)) *stdio {
	s := &stdio{socket: socket, turn: make(chan struct{}, 1)}
	s.changed.L = &s.mu
	return s
}

// await returns the link, or nil once there will be none.
func (s *stdio) await() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	for (s.link == nil || s.lent) && !s.finished {
		s.changed.Wait()
	}
	return s.link
}

func (s *stdio) uses(l *link) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link == l && !s.lent
}

// broke reports whether err is the end of l, and not an interruption.
func (s *stdio) broke(l *link, err error) bool {
	return err != nil && !errors.Is(err, os.ErrDeadlineExceeded) && s.uses(l)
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
		case s.broke(l, err):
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
		if done += n; s.broke(l, err) {
			return done, io.ErrClosedPipe
		}
	}
	return done, nil
}

var errNoLink = errors.New("the server's input and output can't be carried on")

// takeTurn waits until nothing else changes the link. endTurn must follow.
func (s *stdio) takeTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *stdio) endTurn() { <-s.turn }

func (s *stdio) connect(ctx context.Context, c *Client) (*link, error) {
	var direct bool
	conn, err := c.open(ctx, wire.Request{Op: wire.OpAttach}, func(_ *wire.Conn, reply wire.Reply) error {
		direct = reply.Direct && s.socket != nil
		return nil
	})
	if err != nil || !direct {
		return &link{conn: conn}, err
	}
	_ = conn.Close()
	socket, err := s.socket()
	return &link{conn: wire.NewUnbuffered(socket), direct: true}, err
}

func (s *stdio) isDirect() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link != nil && s.link.direct
}

func (s *stdio) attach(ctx context.Context, c *Client) error {
	l, err := s.connect(ctx, c)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished || s.torn || s.link != nil {
		return errors.Join(errNoLink, l.conn.Close())
	}
	s.link = l
	s.changed.Broadcast()
	return nil
}

// take returns the link, if there is one, once Read and Write have let go of it.
func (s *stdio) take() (l *link, lent bool) {
	s.mu.Lock()
	l, lent = s.link, s.lent
	s.link, s.lent = nil, false
	s.mu.Unlock()
	if l != nil {
		s.interrupt(l)
	}
	return l, lent
}

// interrupt returns once no Read or Write is waiting on l.
func (s *stdio) interrupt(l *link) {
	_ = l.conn.SetDeadline(time.Now()) // It fails only on a closed connection, which nobody waits on.
	s.reading.Lock()
	defer s.reading.Unlock()
	s.writing.Lock()
	defer s.writing.Unlock()
	_ = l.conn.SetDeadline(time.Time{})
}

func (s *stdio) detach(ctx context.Context, c *Client) error {
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	defer s.endTurn()
	return s.handBack(ctx, c)
}

// handBack ends the link, and leaves all that was on its way, in either direction, with the
// agent. So a copy of the guest that is made now neither repeats nor misses a byte. On a
// direct link those bytes stay in the socket, where the machine's snapshot finds them.
//
// If the link is still lent, nobody knows how many bytes have crossed it. The agent then takes
// in the input up to its end, and gets back the output that has arrived. A microVM's output
// that had not yet arrived is lost.
func (s *stdio) handBack(ctx context.Context, c *Client) error {
	l, uncounted := s.take()
	if l == nil {
		return errors.New("the server is not attached")
	}
	defer func() { _ = l.conn.Close() }()
	if l.direct {
		return nil
	}
	defer context.AfterFunc(ctx, func() { _ = l.conn.Close() })()
	if uncounted {
		l.written = math.MaxInt64
		l.endInput()
	}
	err := c.call(ctx, wire.Request{Op: wire.OpDetach, Offset: l.written}, func(conn *wire.Conn, reply wire.Reply) error {
		unread := max(reply.Offset-l.read, 0)
		if uncounted {
			unread = l.arrived()
		}
		if _, err := io.CopyN(conn.Writer(wire.Data), l.conn, unread); err != nil {
			return err
		}
		if err := conn.WriteFrame(wire.End, nil); err != nil {
			return err
		}
		_, err := receiveReply(conn)
		return err
	})
	if err != nil {
		s.tear()
	}
	return err
}

func (s *stdio) tear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.torn = true
	s.changed.Broadcast()
}

// finish says that the guest is gone. Writes fail, and Read returns what did arrive, then io.EOF.
// What has arrived on a lent link is the borrower's to read.
func (s *stdio) finish() {
	_ = s.takeTurn(context.Background()) // With the guest gone, no turn lasts.
	defer s.endTurn()
	var rest []byte
	if l, lent := s.take(); l != nil {
		if !lent {
			_ = l.conn.SetReadDeadline(time.Now().Add(lastWordsTime))
			rest, _ = io.ReadAll(io.LimitReader(l.conn, maxLastWords)) // Any error is its end.
		}
		l.hangUp()
		_ = l.conn.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	s.lastWords.Write(rest)
	s.changed.Broadcast()
}
