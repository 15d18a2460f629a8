package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"sync"
)

const (
	// window is the most bytes that a writer may be ahead of the peer's reader.
	window = 1 << 20
	// ackEvery is how many bytes a reader consumes before it says so.
	ackEvery = window / 8
)

var errBadOffset = errors.New("the peer named an offset outside the stream")

// Stream is a two-way byte stream that outlives its connections. Each end keeps
// what it wrote until the other has consumed it, so a connection may be cut at
// any byte, by a snapshot for one, and the next carries on without loss or repeat.
//
// One goroutine may Read while another Writes. Both block while no connection
// is attached, once their buffer is exhausted.
type Stream struct {
	// flushing is held while frames are written, and is taken before mu.
	flushing sync.Mutex

	mu      sync.Mutex
	changed sync.Cond
	link    *link
	used    bool // a connection has been attached before
	closed  bool
	// paused holds up Read and Write, from Detach to the next connection.
	paused bool

	out          []byte // written and not yet consumed by the peer
	outBase      uint64 // the offset of out[0]
	peerConsumed uint64
	outEnded     bool

	in       bytes.Buffer
	received uint64
	inEnded  bool
}

// link is one connection of a Stream, and how far it has got.
type link struct {
	conn    *Conn
	sent    uint64
	acked   uint64
	endSent bool
	done    chan struct{}
}

// position is what each end tells the other when a connection is attached.
type position struct {
	Oldest   uint64 `json:"oldest"`
	Received uint64 `json:"received"`
	Consumed uint64 `json:"consumed"`
}

// NewStream returns a stream with no connection.
func NewStream() *Stream {
	s := &Stream{}
	s.changed.L = &s.mu
	return s
}

// Serve carries the agent's end over conn, and returns when conn has ended.
func (s *Stream) Serve(conn *Conn) error {
	s.drop()
	if err := conn.Send(s.position()); err != nil {
		return err
	}
	var peer position
	if err := conn.Receive(&peer); err != nil {
		return err
	}
	l, err := s.attach(conn, peer)
	if err != nil {
		return err
	}
	<-l.done
	return nil
}

// Connect carries the host's end over conn. The channel is closed when conn has
// ended. A new Stream picks up where the last host stopped consuming.
func (s *Stream) Connect(conn *Conn) (<-chan struct{}, error) {
	s.drop()
	var peer position
	if err := conn.Receive(&peer); err != nil {
		return nil, err
	}
	if max(peer.Oldest, peer.Received) > math.MaxInt64 { // It would wrap around.
		return nil, errBadOffset
	}
	s.mu.Lock()
	if !s.used {
		s.used, s.received, s.outBase = true, peer.Oldest, peer.Received
	}
	s.mu.Unlock()
	if err := conn.Send(s.position()); err != nil {
		return nil, err
	}
	l, err := s.attach(conn, peer)
	if err != nil {
		return nil, err
	}
	return l.done, nil
}

// Detach tells the peer exactly what was consumed and asks it to hang up, which
// closes Connect's channel. Read and Write then wait for the next connection, so
// a copy of the peer made meanwhile neither repeats nor misses a byte.
func (s *Stream) Detach() {
	s.mu.Lock()
	s.paused = true
	s.mu.Unlock()
	s.flush(1)
	if l := s.current(); l != nil {
		if l.conn.WriteFrame(detach, nil) != nil {
			_ = l.conn.Close()
		}
	}
}

func (s *Stream) current() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link
}

// drop ends the current connection, so that the position stands still.
func (s *Stream) drop() {
	if l := s.current(); l != nil {
		_ = l.conn.Close()
		<-l.done
	}
}

func (s *Stream) position() position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return position{Oldest: s.outBase, Received: s.received, Consumed: s.consumed()}
}

func (s *Stream) consumed() uint64 { return s.received - uint64(s.in.Len()) }
func (s *Stream) written() uint64  { return s.outBase + uint64(len(s.out)) }

func (s *Stream) attach(conn *Conn, peer position) (*link, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, io.ErrClosedPipe
	}
	if s.link != nil {
		return nil, errors.New("the stream already has a connection")
	}
	if peer.Received < s.outBase || peer.Received > s.written() {
		return nil, errBadOffset
	}
	l := &link{conn: conn, sent: peer.Received, done: make(chan struct{})}
	if err := s.release(l, peer.Consumed); err != nil {
		return nil, err
	}
	s.link, s.paused = l, false
	go s.receive(l)
	go s.flush(ackEvery)
	return l, nil
}

// release forgets the bytes that the peer has consumed.
func (s *Stream) release(l *link, consumed uint64) error {
	if consumed > l.sent {
		return errBadOffset
	}
	s.peerConsumed = consumed
	if consumed > s.outBase {
		s.out, s.outBase = s.out[consumed-s.outBase:], consumed
	}
	s.changed.Broadcast()
	return nil
}

// receive never waits for the reader, since the window bounds what can arrive.
// So an acknowledgement is never stuck behind data.
func (s *Stream) receive(l *link) {
	for {
		kind, payload, err := l.conn.ReadFrame()
		if err != nil || s.accept(l, kind, payload) != nil {
			break
		}
	}
	_ = l.conn.Close()
	s.mu.Lock()
	s.link = nil
	s.changed.Broadcast()
	s.mu.Unlock()
	close(l.done)
}

func (s *Stream) accept(l *link, kind Kind, payload []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case kind == Data && s.in.Len()+len(payload) <= window:
		s.in.Write(payload)
		s.received += uint64(len(payload))
	case kind == End:
		s.inEnded = true
	case kind == ack && len(payload) == 8:
		return s.release(l, binary.BigEndian.Uint64(payload))
	default: // A detach, or a peer that breaks the rules.
		return unexpected(kind)
	}
	s.changed.Broadcast()
	return nil
}

// flush sends what is due on the caller's goroutine, which spares a call one
// hand-over. A failure only ends the connection: the next one sends it again.
func (s *Stream) flush(ackAfter uint64) {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	for {
		l, kind, payload := s.due(ackAfter)
		if l == nil {
			return
		}
		if l.conn.WriteFrame(kind, payload) != nil {
			return
		}
	}
}

// due returns the next frame to send, or a nil link.
func (s *Stream) due(ackAfter uint64) (*link, Kind, []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.link
	switch {
	case l == nil:
	case s.consumed()-l.acked >= ackAfter:
		l.acked = s.consumed()
		return l, ack, binary.BigEndian.AppendUint64(nil, l.acked)
	case l.sent < s.written():
		unsent := s.out[l.sent-s.outBase:]
		unsent = unsent[:min(len(unsent), chunk)]
		l.sent += uint64(len(unsent))
		return l, Data, unsent
	case s.outEnded && !l.endSent:
		l.endSent = true
		return l, End, nil
	}
	return nil, 0, nil
}

func (s *Stream) Write(p []byte) (int, error) {
	done := 0
	for done < len(p) {
		s.mu.Lock()
		for (s.paused || s.written()-s.peerConsumed >= window) && !s.closed {
			s.changed.Wait()
		}
		if s.closed || s.outEnded {
			s.mu.Unlock()
			return done, io.ErrClosedPipe
		}
		n := min(len(p)-done, int(window-(s.written()-s.peerConsumed)))
		s.out = append(s.out, p[done:done+n]...)
		s.mu.Unlock()
		done += n
		s.flush(ackEvery)
	}
	return done, nil
}

func (s *Stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	for s.paused || s.in.Len() == 0 {
		if s.inEnded && !s.paused || s.closed && (s.paused || s.link == nil) {
			s.mu.Unlock()
			return 0, io.EOF
		}
		s.changed.Wait()
	}
	n, err := s.in.Read(p)
	ackDue := s.link != nil && s.consumed()-s.link.acked >= ackEvery
	s.mu.Unlock()
	if ackDue {
		s.flush(ackEvery)
	}
	return n, err
}

// CloseWrite makes the peer's Read return io.EOF after the last byte.
func (s *Stream) CloseWrite() {
	s.mu.Lock()
	s.outEnded = true
	s.mu.Unlock()
	s.flush(ackEvery)
}

// Finish says that the peer is gone and no connection will follow. Writes fail,
// and Read returns what did arrive, unless the stream was detached, then io.EOF.
func (s *Stream) Finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.changed.Broadcast()
}
