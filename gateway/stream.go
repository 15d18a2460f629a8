package gateway

import (
	"io"
	"net/http"
	"slices"
	"time"
)

const (
	// maxQueued is how many bytes may wait for a session's clients before the
	// gateway stops reading from its server.
	maxQueued = 4 << 20
	// The backlog keeps the newest messages within both limits.
	maxBacklog      = 256
	maxBacklogBytes = 1 << 20
	// writeChunk is how much a client must read within each StallTimeout.
	writeChunk = 64 << 10
)

// outgoing is a message on its way to a client.
type outgoing struct {
	// pieces is nil for the end of a cancelled call.
	pieces            [][]byte
	isReply, isResult bool
}

func (o outgoing) size() (n int) {
	for _, piece := range o.pieces {
		n += len(piece)
	}
	return n
}

// stream is the queue of one HTTP response. Its session's mutex guards it.
type stream struct {
	// takesEvents says that it can carry more than replies.
	takesEvents bool
	ready       chan struct{}
	queue       []outgoing
	closed      bool
}

func newStream(takesEvents bool) *stream {
	return &stream{takesEvents: takesEvents, ready: make(chan struct{}, 1)}
}

func signal(ready chan struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}

// push needs s.mu held. What is pushed to a closed stream is lost.
func (s *session) push(to *stream, out outgoing) {
	if !to.closed {
		to.queue = append(to.queue, out)
		s.queued += out.size()
		signal(to.ready)
	}
}

// pop returns the stream's next message, if there is one.
func (s *session) pop(from *stream) (out outgoing, ok, closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(from.queue) == 0 {
		return out, false, from.closed
	}
	out, from.queue[0] = from.queue[0], outgoing{}
	from.queue = from.queue[1:]
	s.queued -= out.size()
	signal(s.room)
	return out, true, false
}

// hold needs s.mu held.
func (s *session) hold(out outgoing) {
	s.backlog = append(s.backlog, out)
	total := 0
	for i, held := range slices.Backward(s.backlog) {
		if total += held.size(); total > maxBacklogBytes || len(s.backlog)-i > maxBacklog {
			s.backlog = slices.Delete(s.backlog, 0, i+1)
			return
		}
	}
}

// listen opens the session's GET stream. It replaces an earlier one, whose
// client may be long gone without the gateway having noticed.
func (s *session) listen() *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		s.listener.closed = true
		signal(s.listener.ready)
	}
	s.listener = newStream(true)
	for _, out := range s.backlog {
		s.push(s.listener, out)
	}
	s.backlog = nil
	return s.listener
}

// closeStream drops what a response will now never send.
func (s *session) closeStream(st *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, out := range st.queue {
		s.queued -= out.size()
	}
	st.queue, st.closed = nil, true
	if s.listener == st {
		s.listener = nil
	}
	signal(s.room)
}

// waitForRoom holds the server back while its clients are behind. It reports
// whether the session goes on.
func (s *session) waitForRoom() bool {
	for {
		s.mu.Lock()
		full, over := s.queued > maxQueued, s.reason != ""
		s.mu.Unlock()
		if !full || over {
			return !over
		}
		select {
		case <-s.room:
		case <-s.ended:
		}
	}
}

// responder writes messages to one HTTP response, as JSON or as events. It
// gives up on a client that stops reading.
type responder struct {
	w       http.ResponseWriter
	control *http.ResponseController
	stall   time.Duration
	// events is set once the response is an event stream.
	events bool
	err    error
}

func (g *Gateway) newResponder(w http.ResponseWriter) *responder {
	return &responder{w: w, control: http.NewResponseController(w), stall: g.config.StallTimeout}
}

func (r *responder) startEvents() {
	if !r.events {
		r.events = true
		r.w.Header().Set("Content-Type", "text/event-stream")
		r.w.Header().Set("X-Accel-Buffering", "no") // Or nginx would hold events back.
		r.w.WriteHeader(http.StatusOK)
	}
}

func (r *responder) event(out outgoing) {
	r.startEvents()
	if out.pieces != nil {
		r.write([]byte("event: message\ndata: "))
		r.write(out.pieces...)
		r.write([]byte("\n\n"))
	}
}

func (r *responder) keepAlive() {
	r.startEvents()
	r.write([]byte(": keep-alive\n\n"))
}

func (r *responder) write(pieces ...[]byte) {
	for _, piece := range pieces {
		for chunk := range slices.Chunk(piece, writeChunk) {
			if r.extend(); r.err == nil {
				_, r.err = r.w.Write(chunk)
			}
		}
	}
}

// flush sends what is buffered. The deadline is lifted for the silence that may
// follow, because HTTP/2 resets a stream whose deadline passes.
func (r *responder) flush() {
	if r.extend(); r.err == nil {
		r.err = r.control.Flush()
		_ = r.control.SetWriteDeadline(time.Time{}) // As in extend.
	}
}

func (r *responder) extend() {
	_ = r.control.SetWriteDeadline(time.Now().Add(r.stall)) // It fails only on a closed connection, as the write will.
}

// stallReader fails when a request's body stops arriving.
type stallReader struct {
	body    io.Reader
	control *http.ResponseController
	stall   time.Duration
	// charge is told of each read, and may refuse it.
	charge func(n int) error
}

func (r stallReader) Read(p []byte) (int, error) {
	_ = r.control.SetReadDeadline(time.Now().Add(r.stall)) // It fails only on a closed connection, as the read will.
	n, err := r.body.Read(p)
	if refused := r.charge(n); refused != nil {
		return n, refused
	}
	return n, err
}
