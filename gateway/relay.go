package gateway

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	methodInitialize = "initialize"
	methodCancelled  = "notifications/cancelled"
	methodProgress   = "notifications/progress"
	methodLog        = "notifications/message"

	// maxCalls bounds the requests of one session that await the server.
	maxCalls = 256
)

// call is a client's request, from its arrival to its reply.
type call struct {
	// id is the client's. The server sees serverID, which is unique in the
	// session whatever ids the client chooses.
	id       jsontext.Value
	serverID string
	method   string
	// hello is the params of an initialize request.
	hello    []byte
	progress string
	stream   *stream
	timeout  *time.Timer
	// done is closed when the call is concluded.
	done chan struct{}
}

// forward is the only way from a client to the server. Every message passes
// admit, and the server then gets the bytes that admit saw. A request's reply
// arrives on replies.
func (s *session) forward(ctx context.Context, m *message, replies *stream) {
	var c *call
	if m.kind == request {
		c = s.begin(m, replies)
	}
	if refusal := s.admit(m); refusal != nil {
		if c != nil {
			s.conclude(c, refusal)
		}
		return
	}
	switch {
	case c != nil:
		// Not ctx: before 2026, a client that disconnects has not cancelled.
		s.send(c.done, m.withID([]byte(c.serverID))...)
	case m.method == methodCancelled:
		s.cancel(m)
	default:
		s.mu.Lock()
		ctx, cancel := context.WithTimeout(ctx, s.route.CallTimeout)
		s.mu.Unlock()
		defer cancel()
		s.send(ctx.Done(), m.raw)
	}
}

// admit decides whether a client's message may reach the server, and returns the
// reply to one that may not. Checks on what a caller may do belong here.
func (s *session) admit(m *message) (refusal *message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.reason != "":
		return errorReply(nil, codeConnection, s.reason)
	case m.method == methodInitialize && (m.kind != request || s.lastID > 1):
		return errorReply(nil, codeInvalidRequest, "This session is already initialized. Leave out Mcp-Session-Id to start another.")
	case m.kind == request && len(s.calls) > maxCalls:
		return errorReply(nil, codeConnection, fmt.Sprintf("This session has %d requests in flight, which is its limit.", maxCalls))
	}
	return nil
}

func (s *session) begin(m *message, replies *stream) *call {
	c := &call{
		id: m.id.Clone(), method: m.method, progress: identity(lookup(m.params, "_meta", "progressToken")),
		stream: replies, done: make(chan struct{}),
	}
	if m.method == methodInitialize {
		c.hello = m.params
	}
	s.record.Used()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	c.serverID = strconv.FormatUint(s.lastID, 10)
	s.calls = append(s.calls, c)
	limit := s.route.CallTimeout
	c.timeout = time.AfterFunc(limit, func() {
		if s.conclude(c, errorReply(nil, codeTimeout, fmt.Sprintf("The server did not answer within %v, its limit for a call.", limit))) {
			s.tell(fmt.Appendf(nil, `{"jsonrpc":"2.0","method":%q,"params":{"requestId":%s,"reason":"timed out"}}`, methodCancelled, c.serverID))
		}
	})
	return c
}

// conclude is the only way that a call ends, whoever answers it and whether or
// not its client is still there. Whatever must happen before a caller sees a
// reply belongs here. A nil reply means that the client cancelled. It reports
// whether the call was still open.
func (s *session) conclude(c *call, reply *message) bool {
	s.mu.Lock()
	i := slices.Index(s.calls, c)
	if i >= 0 {
		s.calls = slices.Delete(s.calls, i, i+1)
		s.idleAt = time.Now().Add(s.route.IdleTimeout)
		s.idle.Reset(s.route.IdleTimeout)
	}
	s.mu.Unlock()
	if i < 0 {
		return false
	}
	c.timeout.Stop()
	close(c.done)
	if c.method == methodInitialize && reply != nil && reply.result != nil {
		s.handshake(c.hello, reply)
	}

	out := outgoing{isReply: true}
	if reply == nil && !c.stream.takesEvents {
		// A cancelled request should get no response, but a JSON body can't be empty.
		reply = errorReply(nil, codeCancelled, "The request was cancelled.")
	}
	if reply != nil {
		out.pieces, out.isResult = reply.withID(c.id), reply.result != nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.push(c.stream, out)
	return true
}

// cancel passes on a client's cancellation under the id that the server knows.
func (s *session) cancel(m *message) {
	id, at := member(m.params, "requestId")
	s.mu.Lock()
	c := s.newestCall(func(c *call) bool { return identity(c.id) == identity(id) })
	s.mu.Unlock()
	if c != nil && s.conclude(c, nil) {
		s.tell([]byte(`{"jsonrpc":"2.0","method":"`+methodCancelled+`","params":`), m.params[:at], []byte(c.serverID), m.params[at+len(id):], []byte("}"))
	}
}

// newestCall needs s.mu held.
func (s *session) newestCall(match func(*call) bool) *call {
	for _, c := range slices.Backward(s.calls) {
		if match(c) {
			return c
		}
	}
	return nil
}

// send hands a line to the server, unless giveUp or the session's end comes first.
func (s *session) send(giveUp <-chan struct{}, pieces ...[]byte) {
	select {
	case s.stdin <- bytes.Join(append(pieces, []byte("\n")), nil):
	case <-giveUp:
	case <-s.ended:
	}
}

// tell is send for a line that isn't worth a long wait.
func (s *session) tell(pieces ...[]byte) {
	ctx, cancel := context.WithTimeout(context.Background(), s.gateway.config.StallTimeout)
	defer cancel()
	s.send(ctx.Done(), pieces...)
}

func (s *session) writeServer() {
	for {
		select {
		case line := <-s.stdin:
			if _, err := s.box.Stdio().Write(line); err != nil {
				// If the server has ended, watch will give the better reason.
				if !s.await(s.box.Done()) {
					s.end("The server closed its standard input.")
				}
				return
			}
		case <-s.ended:
			return
		}
	}
}

// readServer relays the server's output until it ends.
func (s *session) readServer() {
	limit := s.gateway.config.MaxMessageBytes
	lines := newLineReader(s.box.Stdio(), limit)
	for s.waitForRoom() {
		line, tooLong, err := lines.next()
		if err != nil {
			return
		}
		if tooLong {
			s.record.Note(fmt.Sprintf("bulkhead: dropped a line of more than %d bytes from stdout", limit))
			s.failCallOf(line, fmt.Sprintf("The server's reply is larger than the limit of %d bytes.", limit))
			continue
		}
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		messages, _, refused := parseMessages(line, fromServer)
		if refused != nil {
			s.record.Note("stdout: " + string(line[:min(len(line), 1024)]))
			var broken outline
			broken.add(line)
			s.failCallOf(broken.text, "The server's reply can't be relayed. "+refused.text)
		}
		for _, m := range messages {
			// Queues count a message's own size, so it must not pin a padded line.
			if len(m.raw) < len(line)/2 {
				alone, _, _ := parseMessages(bytes.Clone(m.raw), fromServer)
				m = alone[0]
			}
			s.receive(m)
		}
	}
}

// failCallOf fails the call that a line which can't be relayed was meant to
// answer, if its outline shows one. The call would otherwise wait for its timeout.
func (s *session) failCallOf(outline []byte, reason string) {
	if messages, _, _ := parseMessages(outline, fromServer); len(messages) == 1 && messages[0].kind == response {
		s.receive(errorReply(messages[0].id, codeInternal, reason))
	}
}

// receive is the only way from the server to a client.
func (s *session) receive(m *message) {
	if m.kind == response {
		// A few servers give a number back as a string.
		id := strings.Trim(string(m.id), `"`)
		s.mu.Lock()
		c := s.newestCall(func(c *call) bool { return c.serverID == id })
		s.mu.Unlock()
		if c != nil {
			s.conclude(c, m)
		}
		return
	}
	var token string
	if m.method == methodProgress {
		token = identity(lookup(m.params, "progressToken"))
	}
	// Stdio doesn't say which call a request or a log line belongs to. The newest
	// call's stream is the best guess, and it reaches a client that has no GET.
	followsCall := m.kind == request || m.method == methodLog || m.method == methodCancelled

	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.newestCall(func(c *call) bool {
		return c.stream.takesEvents && !c.stream.closed && (followsCall || token != "" && c.progress == token)
	})
	out := outgoing{pieces: [][]byte{m.raw}}
	switch {
	case c != nil:
		s.push(c.stream, out)
	case s.listener != nil:
		s.push(s.listener, out)
	case m.method != methodProgress:
		s.hold(out)
	}
}
