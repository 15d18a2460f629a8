package catalog

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/mcphttp"
	"bulkhead/internal/mcpspec"
	"bulkhead/internal/rawjson"
	"bulkhead/internal/redact"
	"bulkhead/runtime/egress/broker"
	"bulkhead/runtime/pool"
)

// Upstream is one running copy of a server, or one session with a remote one.
// Whatever its transport, it carries one message on each line.
type Upstream struct {
	// Route is what it was opened or woken with.
	Route Route

	id  string
	box *pool.Sandbox // nil for a remote server
	// decoders bounds the memory that reading its previews' responses takes.
	decoders func() chan struct{}

	// The rest is for a server that speaks HTTP.
	endpoint endpoint
	config   mcphttp.Config
	// switching is held while conn is replaced, and holds up Read and Write.
	switching sync.RWMutex
	conn      *mcphttp.Conn
	// newline ends a line that was cut short with the connection before conn.
	newline bool
	life    context.Context // its cause is why the upstream ended
	end     context.CancelCauseFunc
}

// Suspended is what wakes an Upstream. It is a stored format.
type Suspended struct {
	// StateID names the sleeping sandbox. A remote server has an ID instead.
	StateID  string        `json:"state_id,omitempty"`
	ID       string        `json:"id,omitempty"`
	Endpoint endpoint      `json:"endpoint,omitzero"`
	HTTP     mcphttp.State `json:"http,omitzero"`
}

// reason is an error whose text is a sentence for the caller.
type reason string

func (r reason) Error() string { return string(r) }

// Open starts a copy of the server, which the caller destroys. scope names the
// data folder that it gets, if the server keeps any. The copy is of the version that
// serves by then, which its Route names.
func (s *Service) Open(ctx context.Context, route Route, scope string) (*Upstream, error) {
	for {
		server, err := s.serving(route)
		if err != nil {
			return nil, err
		}
		if server.route.Isolation != route.Isolation {
			return nil, ErrUpgraded
		}
		up, err := s.start(server.route, Suspended{Endpoint: endpointOf(*server.offered, server.transport)}, func() (*pool.Sandbox, error) {
			return s.runtime.ClaimFor(ctx, route.TenantID, route.Name, scope)
		})
		if err != nil || server.offering.Load() == int64(server.route.Version) {
			return up, err
		}
		up.Destroy() // The pool changed meanwhile, so it could be of either version.
	}
}

// ErrUpgraded fails a request that was routed for a version which no longer serves.
var ErrUpgraded = &fault.Error{
	Kind: fault.Unavailable, Code: "server_upgraded", RetryAfter: time.Second,
	Message: "The server got a new version while this request was on its way, and the request did not run. Send it again.",
}

// Resume brings back an Upstream that slept, whichever version it is of. A NotFound
// error means that it can never wake.
func (s *Service) Resume(ctx context.Context, route Route, state Suspended) (*Upstream, error) {
	return s.start(route, state, func() (*pool.Sandbox, error) {
		return s.runtime.Wake(ctx, route.TenantID, route.Name, state.StateID)
	})
}

func (s *Service) start(route Route, state Suspended, sandbox func() (*pool.Sandbox, error)) (_ *Upstream, err error) {
	e := state.Endpoint
	u := &Upstream{Route: route, decoders: sync.OnceValue(broker.NewDecoders), id: state.ID, endpoint: e, config: mcphttp.Config{URL: e.URL, SSE: e.SSE, Tools: pinnedTools(route.Pins), Patience: s.config.AnswerTimeout}}
	if e.remote() {
		u.config.Transport = withHeaders{s.Transport(route), e.Headers}
		if u.id == "" {
			u.id = "rm" + strings.ToLower(rand.Text()[:18])
		}
	} else {
		if u.box, err = sandbox(); err != nil {
			return nil, err
		}
		if u.id = u.box.ID(); e.URL == "" {
			return u, nil
		}
		u.config.Transport = mcphttp.Over(func(ctx context.Context) (net.Conn, error) { return u.box.DialPort(ctx, e.Port) })
	}
	u.life, u.end = context.WithCancelCause(context.Background())
	if err := u.connect(state.HTTP, state.StateID != "" || state.ID != ""); err != nil {
		u.Destroy()
		return nil, err
	}
	return u, nil
}

func pinnedTools(pins *Pins) []json.RawMessage {
	if pins == nil || pins.Stateless == nil {
		return nil
	}
	return pins.Stateless.Lists[mcpspec.Tools.Field]
}

// connect needs switching held, or nobody else to know u yet.
func (u *Upstream) connect(state mcphttp.State, again bool) error {
	u.config.State = state
	conn, err := mcphttp.Open(u.config)
	if err != nil {
		return err
	}
	u.conn, u.newline = conn, again
	var boxDone <-chan struct{}
	if u.box != nil {
		boxDone = u.box.Done()
	}
	go func() {
		select {
		case <-boxDone:
			u.end(reason(u.box.Ended().Reason))
			conn.Suspend()
		case <-conn.Done():
			if errors.Is(conn.Err(), net.ErrClosed) { // We hung up.
				return
			}
			// If the server has exited, that is the better explanation.
			if u.box != nil {
				select {
				case <-boxDone:
					u.end(reason(u.box.Ended().Reason))
				case <-time.After(exitGrace / 2):
				}
			}
			u.end(reason(u.Mask(fmt.Sprintf("The server %v.", conn.Err()))))
		}
	}()
	return nil
}

// ID names it in records.
func (u *Upstream) ID() string { return u.id }

// Warm reports whether it was started ahead of demand.
func (u *Upstream) Warm() bool { return u.box != nil && u.box.Warm() }

// Stdio carries its messages both ways, and ends when it does.
func (u *Upstream) Stdio() io.ReadWriter {
	if u.life == nil {
		return u.box.Stdio()
	}
	return lines{u}
}

// Send writes one line, in pieces, as Stdio would. If leaving is not nil, it is asked at the last
// moment whether the line may go, and not at all if the line can't: over HTTP, that is after Send
// has returned and a connection is made.
func (u *Upstream) Send(line [][]byte, leaving func() bool) error {
	if u.life != nil {
		return lines{u}.current().Send(bytes.TrimSuffix(slices.Concat(line...), []byte("\n")), leaving)
	}
	if leaving != nil && !leaving() {
		return nil
	}
	for _, piece := range line {
		if _, err := u.box.Stdio().Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// lines outlasts the connection that a failed Sleep replaces.
type lines struct{ *Upstream }

func (l lines) current() *mcphttp.Conn {
	l.switching.RLock()
	defer l.switching.RUnlock()
	return l.conn
}

func (l lines) Write(p []byte) (int, error) { return l.current().Write(p) }

func (l lines) Read(p []byte) (int, error) {
	for {
		l.switching.Lock()
		conn, newline := l.conn, l.newline
		l.newline = false
		l.switching.Unlock()
		if newline {
			return copy(p, "\n"), nil
		}
		if n, err := conn.Read(p); n > 0 || err == nil || l.current() == conn {
			return n, err
		}
	}
}

// Done is closed when it has ended.
func (u *Upstream) Done() <-chan struct{} {
	if u.life == nil {
		return u.box.Done()
	}
	return u.life.Done()
}

// Reason is a sentence on why it ended. It may be called once Done is closed.
func (u *Upstream) Reason() string {
	if u.life == nil {
		return u.box.Ended().Reason
	}
	return context.Cause(u.life).Error()
}

// Stderr is the end of what the server logged, masked.
func (u *Upstream) Stderr() string {
	if u.box == nil {
		return ""
	}
	return u.box.Stderr()
}

// EndLog waits until Stderr has all that the server has logged. Destroy must follow.
func (u *Upstream) EndLog(ctx context.Context) {
	if u.box != nil {
		u.box.EndLog(ctx)
	}
}

// Hidden replaces the server's exposed secrets. It is nil if there are none.
func (u *Upstream) Hidden() *redact.Set {
	if u.box == nil {
		return nil
	}
	return u.box.Hidden()
}

// Mask hides those secrets in text.
func (u *Upstream) Mask(text string) string { return u.Hidden().String(text) }

// MaskBody is Mask for a message's params, result or error, which stays valid.
func (u *Upstream) MaskBody(body rawjson.Value) (_ rawjson.Value, changed bool) {
	return maskBody(body, u.Hidden())
}

// BlockedSince lists the hosts that its sandbox has been refused since t.
func (u *Upstream) BlockedSince(t time.Time) []string {
	if u.box == nil {
		return nil
	}
	return u.box.BlockedSince(t)
}

// Sleep ends it in a way that Resume undoes. After an error it runs on.
func (u *Upstream) Sleep(ctx context.Context) (state Suspended, err error) {
	if u.life == nil {
		state.StateID, err = u.box.Sleep(ctx)
		return state, err
	}
	u.switching.Lock()
	defer u.switching.Unlock()
	if u.life.Err() != nil {
		return state, context.Cause(u.life)
	}
	state = Suspended{Endpoint: u.endpoint, HTTP: u.conn.Suspend()}
	if u.box == nil {
		state.ID = u.id
	} else if state.StateID, err = u.box.Sleep(ctx); err != nil {
		return Suspended{}, errors.Join(err, u.connect(state.HTTP, true))
	}
	u.end(reason("The session went to sleep."))
	return state, nil
}

// Destroy ends it, and returns when the host is rid of it. It may be repeated.
func (u *Upstream) Destroy() {
	if u.box != nil {
		defer u.box.Destroy()
	}
	if u.life == nil {
		return
	}
	u.end(reason("The session was stopped."))
	switch conn := (lines{u}).current(); {
	case conn == nil:
	case u.box == nil:
		_ = conn.Close() // It tells the remote server.
	default:
		conn.Suspend()
	}
}

// Transport is for Bulkhead's own requests on a server's behalf. It refuses the
// addresses that sandboxes are refused, and brokers the secrets bound to the server.
func (s *Service) Transport(route Route) http.RoundTripper {
	return s.runtime.Transport(route.TenantID, route.ServerID)
}
