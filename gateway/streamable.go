package gateway

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"bulkhead/mcp/revisions"
)

// serveMCP tells the three transports apart. It returns an error only when it has
// written nothing.
func (g *Gateway) serveMCP(w http.ResponseWriter, r *http.Request, from caller) error {
	id, revision := r.Header.Get(revisions.HeaderSession), r.Header.Get(revisions.HeaderRevision)
	switch {
	case r.Method != http.MethodPost && revision == revisions.Stateless && id == "":
		w.Header().Set("Allow", http.MethodPost)
		return &rejection{status: http.StatusMethodNotAllowed, code: codeConnection, text: "MCP revision " + revision + " has only POST."}
	case r.Method != http.MethodPost && r.Method != http.MethodGet && r.Method != http.MethodDelete:
		w.Header().Set("Allow", "GET, POST, DELETE")
		return &rejection{status: http.StatusMethodNotAllowed, code: codeConnection, text: "An MCP endpoint takes POST, GET and DELETE."}
	case r.Method == http.MethodPost && r.URL.RawQuery != "" && r.URL.Query().Has(sseParameter):
		return g.postSSE(w, r, from)
	}
	if takesJSON, takesEvents := accepts(r); !takesEvents && (r.Method == http.MethodGet || r.Method == http.MethodPost && !takesJSON) {
		return &rejection{status: http.StatusNotAcceptable, code: codeConnection, text: "A GET must accept text/event-stream, and a POST that or application/json."}
	}
	var s *session
	if id != "" && revision != revisions.Stateless {
		var err error
		if s, err = from.findSession(id, overStreamable); err != nil {
			return err
		}
		if revision != "" && !slices.Contains(revisions.WithHandshake, revision) && revision != s.revision() {
			return reject(codeConnection, "MCP revision %.32q is not supported in a session. Use one of %s.", revision, strings.Join(revisions.WithHandshake, ", "))
		}
	}
	switch {
	case r.Method == http.MethodPost:
		return g.post(w, r, from, s)
	// A client of 2024-11-05 knows no header for the revision.
	case s == nil && r.Method == http.MethodGet && id == "" && revision < revisions.LastWithBatches:
		return g.serveSSE(w, r, from)
	case s == nil:
		return reject(codeConnection, "%s needs an %s header. POST an initialize request to get one.", r.Method, revisions.HeaderSession)
	case r.Method == http.MethodDelete:
		s.end("The client closed the session.")
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	events, found := s.resume(r.Header.Get("Last-Event-ID"))
	if !found {
		return reject(codeConnection, "That stream can't be resumed. Its events are kept for %v, and not across a restart.", keepFor)
	}
	out := g.newResponder(w)
	out.startEvents()
	s.pump(r.Context(), events, out, out.event)
	return nil
}

// post serves a POST of Streamable HTTP. s is nil if it names no session.
func (g *Gateway) post(w http.ResponseWriter, r *http.Request, from caller, s *session) error {
	body, err := g.readPost(w, r, from)
	if err != nil {
		return err
	}
	defer body.release()
	first, opening := body.messages[0], s == nil
	var id, revision string
	switch {
	case opening && isStateless(r.Header, first):
		return g.postStateless(w, r, from, body)
	case opening && (body.batch || first.kind != request || first.method != methodInitialize):
		refused := reject(codeConnection, "There is no session. Send an initialize request by itself, then its reply's %s header with every message.", revisions.HeaderSession)
		if !body.batch && first.kind == request {
			refused.id = first.id
		}
		return refused
	case opening:
		if s, id, err = from.openSession(overStreamable); err != nil {
			return err
		}
	default:
		if revision = s.revision(); body.batch && revision > revisions.LastWithBatches {
			return reject(codeInvalidRequest, "MCP revision %s has no batches. Send each message by itself.", revision)
		}
	}

	takesJSON, takesEvents := accepts(r)
	// Whether a session's id is sent depends on the reply, so nothing may precede it.
	takesEvents = takesEvents && !opening
	replies := &stream{takesEvents: takesEvents, resumable: takesEvents, primes: takesEvents && revision >= revisions.LastWithHandshake}
	for _, m := range body.messages {
		if m.kind == request {
			replies.awaited++
		}
	}
	forward := func() {
		for _, m := range body.messages {
			s.forward(r.Context(), from, body, m, replies)
		}
	}
	if replies.awaited == 0 {
		forward()
		w.WriteHeader(http.StatusAccepted)
		return nil
	}
	events := replies.read()
	if body.batch {
		var forwarding sync.WaitGroup
		defer forwarding.Wait() // A batch may end with notifications.
		forwarding.Go(forward)  // A server may read the later ones only once its first replies are taken.
	} else {
		forward()
	}

	out, isFirst, established := g.newResponder(w), true, !opening
	s.pump(r.Context(), events, out, func(message outgoing) {
		if opening && message.isResult {
			established = true
			w.Header().Set(revisions.HeaderSession, id)
		}
		switch {
		case opening && message.cause != nil:
			err = message.cause
		case out.events || !takesJSON || takesEvents && (body.batch || !message.isReply || message.pieces == nil):
			out.event(message)
		case body.batch:
			out.arrayItem(message, isFirst, message.last)
		default:
			out.json(message)
		}
		isFirst = false
	})
	if !established {
		s.end("The handshake did not complete.")
	}
	return err
}
