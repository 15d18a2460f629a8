package transport

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"bulkhead/gateway/session"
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
	w                http.ResponseWriter
	control          *http.ResponseController
	stall, keepAlive time.Duration
	// events is set once the response is an event stream.
	events bool
	err    error
}

func (h *Handler) newResponder(w http.ResponseWriter) *responder {
	return &responder{w: w, control: http.NewResponseController(w), stall: h.config.StallTimeout, keepAlive: h.config.KeepAlive}
}

func (r *responder) startEvents() {
	if !r.events {
		r.events = true
		r.w.Header().Set("Content-Type", "text/event-stream")
		r.w.Header().Set("X-Accel-Buffering", "no") // Or nginx would hold events back.
		r.w.WriteHeader(http.StatusOK)
	}
}

func (r *responder) event(out session.Outgoing) {
	r.startEvents()
	if out.EventID != "" {
		r.write([]byte("id: " + out.EventID + "\n"))
	}
	if out.Pieces == nil && out.EventID != "" {
		r.write([]byte("data:\n\n"))
	} else if out.Pieces != nil {
		r.write([]byte("event: message\ndata: "))
		r.write(out.Pieces...)
		r.write([]byte("\n\n"))
	}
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

func (r *responder) json(out session.Outgoing) {
	r.w.Header().Set("Content-Type", "application/json")
	r.w.Header().Set("Content-Length", strconv.Itoa(out.Size()))
	if known, ok := errors.AsType[*fault.Error](out.Cause); ok && known.RetryAfter > 0 {
		r.w.Header().Set("Retry-After", known.Headers()["Retry-After"])
	}
	r.w.WriteHeader(cmp.Or(out.Status, http.StatusOK))
	r.write(out.Pieces...)
}

func (r *responder) arrayItem(message session.Outgoing, first, last bool) {
	separator := ","
	if first {
		separator = "["
		r.w.Header().Set("Content-Type", "application/json")
	}
	r.write([]byte(separator))
	r.write(message.Pieces...)
	if last {
		r.write([]byte("]"))
	}
}

// pump passes a stream's messages to write until the last, or until the client leaves or stalls,
// or another response takes the stream over. primes says that the client knows an event with no data.
func (r *responder) pump(ctx context.Context, from session.Reader, primes bool, write func(session.Outgoing)) {
	defer from.Close()
	silence := time.NewTicker(r.keepAlive)
	defer silence.Stop()
	defer r.extend() // For what net/http writes after the handler.
	if primes {
		silence.Reset(min(primeAfter, r.keepAlive))
	}
	for r.err == nil {
		message, ok, closed := from.Next()
		if closed {
			return
		}
		if ok {
			write(message)
			continue
		}
		if r.events {
			r.flush()
		}
		select {
		case <-from.Ready:
		case <-silence.C:
			if silence.Reset(r.keepAlive); primes && !r.events {
				from.Prime()
			} else if from.TakesEvents() {
				r.startEvents()
				r.write([]byte(": keep-alive\n\n"))
			}
		case <-ctx.Done():
			return
		}
	}
}
