package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"bulkhead/internal/fault"
)

const (
	// writeChunk is how much a client must read within each StallTimeout.
	writeChunk = 64 << 10
	// primeAfter is how long a call may be silent before it can be resumed.
	primeAfter = time.Second
)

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
	if out.eventID != "" {
		r.write([]byte("id: " + out.eventID + "\n"))
	}
	if out.pieces == nil && out.eventID != "" {
		r.write([]byte("data:\n\n"))
	} else if out.pieces != nil {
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

func (r *responder) json(out outgoing) {
	r.w.Header().Set("Content-Type", "application/json")
	r.w.Header().Set("Content-Length", strconv.Itoa(out.size()))
	if known, ok := errors.AsType[*fault.Error](out.cause); ok && known.RetryAfter > 0 {
		r.w.Header().Set("Retry-After", known.Headers()["Retry-After"])
	}
	r.w.WriteHeader(cmp.Or(out.status, http.StatusOK))
	r.write(out.pieces...)
}

func (r *responder) arrayItem(message outgoing, first, last bool) {
	separator := ","
	if first {
		separator = "["
		r.w.Header().Set("Content-Type", "application/json")
	}
	r.write([]byte(separator))
	r.write(message.pieces...)
	if last {
		r.write([]byte("]"))
	}
}

// pump passes a stream's messages to write until the last, or until the client
// leaves or stalls, or another response takes the stream over.
func (s *session) pump(ctx context.Context, from reading, out *responder, write func(outgoing)) {
	defer s.detach(from)
	keepAlive := s.space.config.KeepAlive
	silence := time.NewTicker(keepAlive)
	defer silence.Stop()
	defer out.extend() // For what net/http writes after the handler.
	if from.primes && !out.events {
		silence.Reset(min(primeAfter, keepAlive))
	}
	for out.err == nil {
		message, ok, closed := s.pop(from)
		if closed {
			return
		}
		if ok {
			write(message)
			continue
		}
		if out.events {
			out.flush()
		}
		select {
		case <-from.ready:
		case <-silence.C:
			if silence.Reset(keepAlive); from.primes && !out.events {
				s.prime(from.stream)
			} else if from.takesEvents {
				out.keepAlive()
			}
		case <-ctx.Done():
			return
		}
	}
}
