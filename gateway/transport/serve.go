package transport

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/gateway/session"
	"bulkhead/internal/fault"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/tenants"
)

const (
	// sseParameter carries the session's id in the address that an HTTP+SSE client
	// posts to. The id is of no use without the key.
	sseParameter = "session"
	// labelHeader names a conversation, for a client that has no sessions or opens one for each call.
	labelHeader   = "Bulkhead-Session"
	maxLabelBytes = 256
)

func errLongLabel(id jsontext.Value) error {
	refused := jsonrpc.Reject(jsonrpc.CodeInvalidRequest, "%s may be at most %d bytes.", labelHeader, maxLabelBytes)
	refused.ID = id
	return refused
}

// whileAllowed is for a stream that stays open. It ends the request once its key is rotated, loses
// the server or gets another toolset. A key that is revoked ends the session instead, which tells the client why.
func (x *exchange) whileAllowed() (stop func()) {
	ctx, cancel := context.WithCancel(x.r.Context())
	x.r = x.r.WithContext(ctx)
	go func(from session.Caller) {
		from.Grant.AwaitLoss(ctx, func(now *tenants.Grant) bool {
			return now.Toolset() == from.Grant.Toolset() && (from.Combined || now.MayUse(from.Route.Name))
		})
		select {
		case <-from.Grant.Done():
		default:
			cancel()
		}
	}(x.from)
	return cancel
}

// serve tells the three transports apart.
func (x *exchange) serve() error {
	r := x.r
	if allowed, refused := bridge.CheckHTTPMethod(r); refused != nil {
		x.w.Header().Set("Allow", allowed)
		return refused
	}
	if r.Method == http.MethodPost && r.URL.RawQuery != "" && r.URL.Query().Has(sseParameter) {
		return x.postSSE()
	}
	if takesJSON, takesEvents := accepts(r); !takesEvents && (r.Method == http.MethodGet || r.Method == http.MethodPost && !takesJSON) {
		return &jsonrpc.Rejection{Status: http.StatusNotAcceptable, Code: jsonrpc.CodeConnection, Text: "A GET must accept text/event-stream, and a POST that or application/json."}
	}
	switch id := bridge.SessionID(r.Header); {
	case id != "":
		return x.serveSession(id)
	case r.Method == http.MethodPost:
		return x.postSessionless()
	case bridge.OpensSSE(r):
		return x.openSSE()
	}
	return jsonrpc.Reject(jsonrpc.CodeConnection, "%s needs an %s header. POST an initialize request to get one.", r.Method, bridge.HeaderSession)
}

// serveSession is Streamable HTTP.
func (x *exchange) serveSession(id string) error {
	s, err := x.sessions.Find(x.r.Context(), x.from, id, session.Streamable)
	if errors.Is(err, session.ErrNotFound) && x.r.Method == http.MethodPost {
		return x.startOver(err)
	}
	if err != nil {
		return err
	}
	defer s.Release()
	if refused := s.Peer().CheckHeader(x.r.Header); refused != nil {
		return refused
	}
	switch x.r.Method {
	case http.MethodPost:
		return x.post(s)
	case http.MethodDelete:
		s.End("The client closed the session.")
		x.w.WriteHeader(http.StatusNoContent)
		return nil
	}
	defer x.whileAllowed()()
	events, found := s.Resume(x.r.Header.Get("Last-Event-ID"))
	if !found {
		return jsonrpc.Reject(jsonrpc.CodeConnection, "That stream can't be resumed. Its events are kept for %v, and not across a restart.", session.KeepFor)
	}
	out := x.handler.newResponder(x.w)
	out.startEvents()
	out.pump(x.r.Context(), events, false, out.event)
	return nil
}

func (x *exchange) forward(s *session.Session, b *body, replies *session.Stream) {
	for _, m := range b.messages {
		s.Forward(x.r.Context(), session.Post{Caller: x.from, Header: x.r.Header, Body: b, Replies: replies}, m)
	}
}

// accept forwards messages whose replies, if they have any, go elsewhere.
func (x *exchange) accept(s *session.Session, b *body, replies *session.Stream) error {
	x.forward(s, b, replies)
	x.w.WriteHeader(http.StatusAccepted)
	return nil
}

func (x *exchange) post(s *session.Session) error {
	b, err := x.readBody()
	if err != nil {
		return err
	}
	defer b.Release()
	peer := s.Peer()
	if b.batch {
		if refused := peer.CheckBatch(); refused != nil {
			return refused
		}
	}
	if b.requests() == 0 {
		return x.accept(s, b, nil)
	}
	takesJSON, takesEvents := accepts(x.r)
	replies := s.NewStream(b.requests(), takesEvents)
	if b.batch {
		var forwarding sync.WaitGroup
		defer forwarding.Wait() // A batch may end with notifications.
		// A server may read the later ones only once its first replies are taken.
		forwarding.Go(func() { x.forward(s, b, replies.Stream) })
	} else {
		x.forward(s, b, replies.Stream)
	}
	out, first := x.handler.newResponder(x.w), true
	out.pump(x.r.Context(), replies, takesEvents && peer.TakesEmptyEvents(), func(message session.Outgoing) {
		switch {
		case out.events || !takesJSON || takesEvents && (b.batch || !message.IsReply || message.Pieces == nil):
			out.event(message)
		case b.batch:
			out.arrayItem(message, first, message.Last)
		default:
			out.json(message)
		}
		first = false
	})
	return nil
}

func (x *exchange) postSessionless() error {
	b, err := x.readBody()
	if err != nil {
		return err
	}
	defer b.Release()
	return x.serveSessionless(b)
}

// startOver lets a client that still sends an ended session's id open another. Anything else gets notFound.
func (x *exchange) startOver(notFound error) error {
	b, err := x.readBody()
	if fault.Is(err, fault.Unavailable) || fault.Is(err, fault.Throttled) {
		return err // It may be an initialize, for which a client takes 404 as final.
	} else if err != nil {
		return notFound
	}
	defer b.Release()
	if b.batch || b.messages[0].Kind != jsonrpc.Request || b.messages[0].Method != mcp.Initialize {
		return notFound
	}
	return x.serveSessionless(b)
}

func (x *exchange) serveSessionless(b *body) error {
	switch alone, refused := bridge.Sessionless(x.r.Header, b.messages, b.batch); {
	case refused != nil:
		return refused
	case len(x.r.Header.Get(labelHeader)) > maxLabelBytes:
		return errLongLabel(b.messages[0].ID)
	case alone:
		return x.postAlone(b)
	}
	return x.open(b)
}

// open starts a session of Streamable HTTP with its initialize.
func (x *exchange) open(b *body) error {
	s, id, err := x.sessions.Open(x.from, session.Streamable, x.r.Header.Get(labelHeader))
	if err != nil {
		return err
	}
	// Whether the session's id is sent depends on the reply, so no event may precede it.
	replies, out, established := s.NewStream(1, false), x.handler.newResponder(x.w), false
	x.forward(s, b, replies.Stream)
	out.pump(x.r.Context(), replies, false, func(reply session.Outgoing) {
		if established = reply.IsResult; established {
			x.w.Header().Set(bridge.HeaderSession, id)
		}
		switch takesJSON, _ := accepts(x.r); {
		case reply.Cause != nil:
			err = reply.Cause
		case takesJSON:
			out.json(reply)
		default:
			out.event(reply)
		}
	})
	if !established {
		s.End("The handshake did not complete.")
	}
	return err
}

// postAlone serves a message that needs no session.
func (x *exchange) postAlone(b *body) error {
	s, err := x.sessions.Standalone(x.r.Context(), x.from.Grant, x.r.Header.Get(labelHeader), bridge.NameOfSender(b.messages[0]))
	if err != nil {
		return err
	}
	defer s.Release()
	if b.requests() == 0 {
		return x.accept(s, b, nil)
	}
	if b.messages[0].Method == mcp.Listen {
		defer x.whileAllowed()()
	}
	takesJSON, takesEvents := accepts(x.r)
	replies, out := s.NewStream(1, takesEvents), x.handler.newResponder(x.w)
	x.forward(s, b, replies.Stream)
	out.pump(x.r.Context(), replies, false, func(message session.Outgoing) {
		if !out.events && message.IsReply && message.Pieces != nil && (takesJSON || message.Status != 0) {
			out.json(message)
		} else {
			out.event(message)
		}
	})
	return nil
}

// openSSE is the stream of the HTTP+SSE transport, which carries all that a
// server sends and lasts as long as its session.
func (x *exchange) openSSE() error {
	if len(x.r.Header.Get(labelHeader)) > maxLabelBytes {
		return errLongLabel(nil)
	}
	defer x.whileAllowed()()
	s, id, err := x.sessions.Open(x.from, session.SSE, x.r.Header.Get(labelHeader))
	if err != nil {
		return err
	}
	defer s.End("The client closed its stream.")
	events, _ := s.Resume("")
	out := x.handler.newResponder(x.w)
	out.startEvents()
	out.write([]byte("event: endpoint\ndata: " + x.r.URL.EscapedPath() + "?" + sseParameter + "=" + id + "\n\n"))
	out.pump(x.r.Context(), events, false, out.event)
	return nil
}

func (x *exchange) postSSE() error {
	s, err := x.sessions.Find(x.r.Context(), x.from, x.r.URL.Query().Get(sseParameter), session.SSE)
	if err != nil {
		return err
	}
	defer s.Release()
	b, err := x.readBody()
	if err != nil {
		return err
	}
	defer b.Release()
	return x.accept(s, b, s.Listener())
}
