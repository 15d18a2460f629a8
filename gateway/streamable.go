package gateway

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/fault"
)

const (
	sessionHeader  = "Mcp-Session-Id"
	revisionHeader = "Mcp-Protocol-Version"

	// lastBatchRevision is the last revision of MCP that has JSON-RPC batches.
	lastBatchRevision = "2025-03-26"
	// bodiesPerTenant is how many bodies of the largest size a tenant may have in
	// memory at once.
	bodiesPerTenant = 8
)

// revisions are those with a handshake and sessions. The oldest is here because a
// server may settle on it, even though its own HTTP transport is not served.
var revisions = []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"}

// serveStreamable is MCP's Streamable HTTP transport. It returns an error only
// when it has written nothing.
func (g *Gateway) serveStreamable(w http.ResponseWriter, r *http.Request, from caller) error {
	if !slices.Contains([]string{http.MethodPost, http.MethodGet, http.MethodDelete}, r.Method) {
		w.Header().Set("Allow", "GET, POST, DELETE")
		return &rejection{status: http.StatusMethodNotAllowed, code: codeConnection, text: "An MCP endpoint takes POST, GET and DELETE."}
	}
	var s *session
	if id := r.Header.Get(sessionHeader); id != "" {
		var err error
		if s, err = g.findSession(id, from); err != nil {
			return err
		}
		if named := r.Header.Get(revisionHeader); named != "" && !slices.Contains(revisions, named) && named != s.agreedRevision() {
			return reject(codeConnection, "MCP revision %.32q is not supported. Use one of %s.", named, strings.Join(revisions, ", "))
		}
	}
	switch {
	case r.Method == http.MethodPost:
		return g.post(w, r, from, s)
	case s == nil:
		return reject(codeConnection, "%s needs an %s header. POST an initialize request to get one.", r.Method, sessionHeader)
	case r.Method == http.MethodDelete:
		s.end("The client closed the session.")
		g.release(s.grant, s.id) // So that the client can open another at once.
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	if _, events := accepts(r); !events {
		return &rejection{status: http.StatusNotAcceptable, code: codeConnection, text: "A GET must accept text/event-stream."}
	}
	listener, out := s.listen(), g.newResponder(w)
	defer s.closeStream(listener)
	out.startEvents()
	s.pump(r.Context(), listener, out, s.ended, func(message outgoing) bool {
		out.event(message)
		return true
	})
	return nil
}

func (g *Gateway) post(w http.ResponseWriter, r *http.Request, from caller, s *session) error {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return &rejection{status: http.StatusUnsupportedMediaType, code: codeConnection, text: "A POST must have Content-Type: application/json."}
	}
	takesJSON, takesEvents := accepts(r)
	if !takesJSON && !takesEvents {
		return &rejection{status: http.StatusNotAcceptable, code: codeConnection, text: "A POST must accept application/json or text/event-stream."}
	}
	body, release, err := g.readBody(w, r, from.grant.Tenant.ID)
	defer release()
	if err != nil {
		return err
	}
	messages, batch, refused := parseMessages(body, fromClient)
	if refused != nil {
		return refused
	}
	opening := s == nil
	if opening {
		// This is also what server/discover gets. It is no error of the 2026
		// revision's, so a client that probes with it falls back to initialize.
		if first := messages[0]; batch || first.kind != request || first.method != methodInitialize {
			refused := reject(codeConnection, "There is no session. Send an initialize request by itself, then its reply's %s header with every message.", sessionHeader)
			if !batch && first.kind == request {
				refused.id = first.id
			}
			return refused
		}
		if s, err = g.openSession(r.Context(), from); err != nil {
			return err
		}
	} else if revision := s.agreedRevision(); batch && revision > lastBatchRevision {
		return reject(codeInvalidRequest, "MCP revision %s has no batches. Send each message by itself.", revision)
	}

	// Whether a session's id is sent depends on the reply, so nothing may precede it.
	replies := newStream(takesEvents && !opening)
	var forwarding sync.WaitGroup
	defer forwarding.Wait() // A batch may end with notifications.
	defer s.closeStream(replies)
	awaited := 0
	for _, m := range messages {
		if m.kind == request {
			awaited++
		}
	}
	forward := func() {
		for _, m := range messages {
			s.forward(r.Context(), m, replies)
		}
	}
	if awaited == 0 {
		forward()
		w.WriteHeader(http.StatusAccepted)
		return nil
	}
	if batch {
		forwarding.Go(forward) // A server may read the later ones only once its first replies are taken.
	} else {
		forward()
	}

	out, first, established := g.newResponder(w), true, !opening
	s.pump(r.Context(), replies, out, nil, func(message outgoing) bool {
		if message.isReply {
			awaited--
		}
		if opening && message.isResult {
			established = true
			w.Header().Set(sessionHeader, s.id)
		}
		switch {
		case out.events || !takesJSON || replies.takesEvents && (batch || !message.isReply || message.pieces == nil):
			out.event(message)
		case batch:
			out.arrayItem(message, first, awaited == 0)
		default:
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Length", strconv.Itoa(message.size()))
			out.write(message.pieces...)
		}
		first = false
		return awaited > 0
	})
	if !established {
		s.end("The handshake did not complete.")
	}
	return nil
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

// pump passes a stream's messages to write, until write returns false, the client
// leaves or stalls, the stream is closed or stop is.
func (s *session) pump(ctx context.Context, from *stream, out *responder, stop <-chan struct{}, write func(outgoing) bool) {
	silence := time.NewTicker(s.gateway.config.KeepAlive)
	defer silence.Stop()
	defer out.extend() // For what net/http writes after the handler.
	for out.err == nil {
		message, ok, closed := s.pop(from)
		if closed || ok && !write(message) {
			return
		}
		if ok {
			continue
		}
		if out.events {
			out.flush()
		}
		select {
		case <-from.ready:
		case <-silence.C:
			if from.takesEvents {
				out.keepAlive()
			}
		case <-stop:
			return
		case <-ctx.Done():
			return
		}
	}
}

// readBody reads a POST's body, which counts against its tenant until release.
func (g *Gateway) readBody(w http.ResponseWriter, r *http.Request, tenantID string) (body []byte, release func(), err error) {
	limit, charged := g.config.MaxMessageBytes, 0
	tooLarge := fault.New(fault.TooLarge, "too_large", "A message may be at most %d bytes.", limit)
	release = func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.tenantBytes.add(tenantID, -charged)
	}
	if r.ContentLength > int64(limit) {
		return nil, release, tooLarge
	}
	control := http.NewResponseController(w)
	body, err = io.ReadAll(stallReader{r.Body, control, g.config.StallTimeout, func(n int) error {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.tenantBytes.add(tenantID, n)
		if charged += n; charged > limit {
			return tooLarge
		}
		if g.tenantBytes[tenantID] > bodiesPerTenant*limit {
			busy := fault.New(fault.Throttled, "too_many_bytes", "This tenant has %d bytes of requests in flight, which is its limit.", bodiesPerTenant*limit)
			busy.RetryAfter = time.Second
			return busy
		}
		return nil
	}})
	if err == nil {
		_ = control.SetReadDeadline(time.Time{}) // Left in place, it would end a long call.
	} else if _, known := errors.AsType[*fault.Error](err); !known {
		err = fault.New(fault.Malformed, "incomplete_body", "The request's body did not arrive in full.")
	}
	return body, release, err
}

// accepts reports which kinds of response a request can take.
func accepts(r *http.Request) (json, events bool) {
	ranges := r.Header.Values("Accept")
	if len(ranges) == 0 {
		return true, true
	}
	for item := range strings.SplitSeq(strings.Join(ranges, ","), ",") {
		mediaType, _, _ := strings.Cut(item, ";")
		switch strings.ToLower(strings.TrimSpace(mediaType)) {
		case "*/*":
			return true, true
		case "application/json", "application/*":
			json = true
		case "text/event-stream", "text/*":
			events = true
		}
	}
	return json, events
}

func (s *session) agreedRevision() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.revision
}
