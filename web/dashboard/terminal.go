package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"golang.org/x/sync/semaphore"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/tenants"
	"bulkhead/web/api"
	"bulkhead/web/auth"
	"bulkhead/web/visit"
)

const (
	// maxTerminalMessage bounds what a browser sends at once, and a piece of output.
	maxTerminalMessage = 64 << 10
	// maxUndrawnBytes is how far the output may be ahead of what the browser has drawn.
	maxUndrawnBytes  = 256 << 10
	terminalPatience = 30 * time.Second
	// recheckEvery is how long a terminal can outlast its person's sign-in or role.
	recheckEvery = time.Second
)

// terminals join a browser's WebSocket to a shell in a sandbox. static/terminal.js is the other end.
type terminals struct {
	onDemand    *ondemand.Service
	people      auth.People
	commandsAPI api.Commands
}

func (h terminals) open(v *visit.Visit) error {
	// Any site's page may open a WebSocket, and the browser may send the cookie with it.
	if !slices.Equal(v.Header.Values("Origin"), []string{v.Origin()}) || v.Header.Get("Upgrade") == "" {
		return fault.New(fault.Malformed, "not_a_terminal", "This address is for the terminal on a sandbox's page.")
	}
	if _, err := h.onDemand.Get(v.Context(), api.Caller(v), v.Params("id")); err != nil {
		return err
	}
	v.Streamed = true
	conn, buffered, _, err := ws.UpgradeHTTP(v.Request, v.Writer)
	if conn != nil {
		defer func() { _ = conn.Close() }()
	}
	if err != nil {
		return nil //nolint:nilerr // The upgrade has answered.
	}
	ctx, end := context.WithCancelCause(v.Context())
	screen := &screen{ctx: ctx, conn: conn, undrawn: semaphore.NewWeighted(maxUndrawnBytes)}
	input := make(chan ondemand.TerminalInput)
	var helpers sync.WaitGroup
	helpers.Go(func() {
		screen.read(buffered, input)
		end(nil)
	})
	helpers.Go(func() { end(h.watchPerson(ctx, v, screen)) })
	_, err = h.commandsAPI.OnRecord(v, "sandbox/terminal", nil, func(starting func() error) (ondemand.Exit, error) {
		return h.onDemand.Terminal(ctx, api.Caller(v), v.Params("id"), starting, input, screen)
	})
	if end(err); err != nil && !errors.Is(context.Cause(ctx), context.Canceled) {
		_ = screen.send(ws.OpText, []byte(v.Explain(context.Cause(ctx)).Message))
	}
	_, _ = screen.send(ws.OpClose, nil), conn.Close()
	helpers.Wait()
	return nil
}

// watchPerson returns once the person may no longer have the terminal. Its pings keep proxies from hanging up.
func (h terminals) watchPerson(ctx context.Context, v *visit.Visit, s *screen) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(recheckEvery):
		}
		if err := h.people.Recheck(v, tenants.RoleTenantAdmin); err != nil {
			return err
		}
		if s.send(ws.OpPing, nil) != nil {
			return context.Canceled
		}
	}
}

// screen is the browser's end of a terminal.
type screen struct {
	ctx     context.Context
	undrawn *semaphore.Weighted

	mu   sync.Mutex
	conn net.Conn
	owed int64
}

func (s *screen) send(op ws.OpCode, payload []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if op == ws.OpBinary {
		s.owed += int64(len(payload))
	}
	_ = s.conn.SetWriteDeadline(time.Now().Add(terminalPatience))
	return wsutil.WriteServerMessage(s.conn, op, payload)
}

func (s *screen) Write(output []byte) (int, error) {
	for piece := range slices.Chunk(output, maxTerminalMessage) {
		if err := s.undrawn.Acquire(s.ctx, int64(len(piece))); err != nil {
			return 0, err
		}
		if err := s.send(ws.OpBinary, piece); err != nil {
			return 0, err
		}
	}
	return len(output), nil
}

func (s *screen) drawn(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	bytes = max(0, min(bytes, s.owed))
	s.owed -= bytes
	s.undrawn.Release(bytes)
}

// read passes on what the browser sends, until it leaves or breaks the protocol.
func (s *screen) read(from io.Reader, input chan<- ondemand.TerminalInput) {
	defer close(input)
	frames := &wsutil.Reader{Source: from, State: ws.StateServerSide, MaxFrameSize: maxTerminalMessage}
	for {
		head, err := frames.NextFrame()
		if err != nil || head.OpCode == ws.OpClose {
			return
		}
		payload, err := io.ReadAll(io.LimitReader(frames, maxTerminalMessage+1))
		if err != nil || len(payload) > maxTerminalMessage {
			return
		}
		var note struct {
			ondemand.TerminalSize
			Drawn int64
		}
		in := ondemand.TerminalInput{Keys: payload}
		if head.OpCode != ws.OpBinary {
			_ = json.Unmarshal(payload, &note) // A pong, or anything else, says nothing.
			s.drawn(note.Drawn)
			if in = (ondemand.TerminalInput{Size: note.TerminalSize}); note.Columns == 0 {
				continue
			}
		}
		select {
		case input <- in:
		case <-s.ctx.Done():
			return
		}
	}
}
