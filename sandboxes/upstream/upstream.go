// Package upstream is the connection to one running copy of a server: in a sandbox, over
// stdio or HTTP, or a session with a remote one. The gateway calls through it, and a
// build inspects through it.
//
// Whatever the transport, it carries one message on each line. It promises that its
// State holds no secret, and that what it says of a server's end is masked.
package upstream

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
	"sync/atomic"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/internal/redact"
	"bulkhead/internal/tail"
	"bulkhead/mcp/mcphttp"
	"bulkhead/runtime/egress/broker"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// exitGrace is how long after a connection fails a server's exit is awaited.
const exitGrace = time.Second

// Config says how to reach the server.
type Config struct {
	// Sandbox is where it runs. It is nil for a remote server, which Transport reaches.
	Sandbox   *nodes.Sandbox
	Transport http.RoundTripper
	// Tools and Patience are as in mcphttp.Config.
	Tools    []json.RawMessage
	Patience time.Duration
	// Changed, if set, is called when Conn.State has changed. It may call only that.
	Changed func()
}

// Conn is the connection. One goroutine may read from it while another sends.
type Conn struct {
	id  string
	box *nodes.Sandbox // nil for a remote server
	// decoders bounds the memory that reading its previews' responses takes.
	decoders func() chan struct{}

	// The rest is for a server that speaks HTTP.
	endpoint Endpoint
	config   mcphttp.Config
	// session is the newest state of conn.
	session atomic.Pointer[mcphttp.State]
	// switching is held while conn is replaced, and holds up Read and Write.
	switching sync.RWMutex
	conn      *mcphttp.Conn
	// newline ends a line that was cut short with the connection before conn.
	newline bool
	life    context.Context // its cause is why the upstream ended
	end     context.CancelCauseFunc
}

// State is what takes a Conn up again. It is a stored format.
type State struct {
	// StateID names the sleeping sandbox. One that is awake, and a remote server, has an ID instead.
	StateID  string        `json:"state_id,omitempty"`
	ID       string        `json:"id,omitempty"`
	Endpoint Endpoint      `json:"endpoint,omitzero"`
	HTTP     mcphttp.State `json:"http,omitzero"`
}

// reason is an error whose text is a sentence for the caller.
type reason string

func (r reason) Error() string { return string(r) }

// Open connects to a copy, or with the State of an earlier Conn carries on with it. The
// Conn owns the sandbox from then on, even after an error.
func Open(state State, config Config) (*Conn, error) {
	e := state.Endpoint
	u := &Conn{
		id: state.ID, box: config.Sandbox, decoders: sync.OnceValue(broker.NewDecoders), endpoint: e,
		config: mcphttp.Config{URL: e.URL, SSE: e.SSE, Tools: config.Tools, Patience: config.Patience},
	}
	u.session.Store(&state.HTTP)
	u.config.Changed = func(session mcphttp.State) {
		if u.session.Store(&session); config.Changed != nil {
			config.Changed()
		}
	}
	if e.Remote() {
		u.config.Transport = withHeaders{config.Transport, e.Headers}
		if u.id == "" {
			u.id = "rm" + strings.ToLower(rand.Text()[:18])
		}
	} else {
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

// connect needs switching held, or nobody else to know u yet.
func (u *Conn) connect(state mcphttp.State, again bool) error {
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
				case <-time.After(exitGrace):
				}
			}
			u.end(reason(u.Mask(fmt.Sprintf("The server %v.", conn.Err()))))
		}
	}()
	return nil
}

// ID names it in records.
func (u *Conn) ID() string { return u.id }

// Warm reports whether it was started ahead of demand.
func (u *Conn) Warm() bool { return u.box != nil && u.box.Warm() }

// Driver names its sandbox's, and is empty for a remote server.
func (u *Conn) Driver() string {
	if u.box == nil {
		return ""
	}
	return u.box.Driver()
}

// Stdio carries its messages both ways, and ends when it does.
func (u *Conn) Stdio() io.ReadWriter {
	if u.life == nil {
		return u.box.Stdio()
	}
	return lines{u}
}

// Send writes one line, in pieces, as Stdio would. If leaving is not nil, it is asked at the last
// moment whether the line may go, and not at all if the line can't: over HTTP, that is after Send
// has returned and a connection is made.
func (u *Conn) Send(line [][]byte, leaving func() bool) error {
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
type lines struct{ *Conn }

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
func (u *Conn) Done() <-chan struct{} {
	if u.life == nil {
		return u.box.Done()
	}
	return u.life.Done()
}

// Reason is a sentence on why it ended. It may be called once Done is closed.
func (u *Conn) Reason() string {
	if u.life == nil {
		return u.box.Ended().Reason
	}
	return context.Cause(u.life).Error()
}

// Stderr is the end of what the server logged, masked.
func (u *Conn) Stderr() string {
	if u.box == nil {
		return ""
	}
	return u.box.Stderr()
}

// Log is Stderr, with its time before each line.
func (u *Conn) Log() string {
	if u.box == nil {
		return ""
	}
	return tail.Stamp(u.box.Log())
}

// EndLog waits until Stderr has all that the server has logged. Destroy must follow.
func (u *Conn) EndLog(ctx context.Context) {
	if u.box != nil {
		u.box.EndLog(ctx)
	}
}

// Hidden replaces the server's exposed secrets. It is nil if there are none.
func (u *Conn) Hidden() *redact.Set {
	if u.box == nil {
		return nil
	}
	return u.box.Hidden()
}

// Mask hides those secrets in text.
func (u *Conn) Mask(text string) string { return u.Hidden().String(text) }

// MaskBody is Mask for a message's params, result or error, which stays valid.
func (u *Conn) MaskBody(body rawjson.Value) (_ rawjson.Value, changed bool) {
	return MaskBody(body, u.Hidden())
}

// DeniedSince lists the hosts that its sandbox has been refused since t.
func (u *Conn) DeniedSince(t time.Time) []nodes.Denial {
	if u.box == nil {
		return nil
	}
	return u.box.DeniedSince(t)
}

// OnRefusal is that of its sandbox.
func (u *Conn) OnRefusal(listen func()) {
	if u.box != nil {
		u.box.OnRefusal(listen)
	}
}

// Exposed returns the values of the exposed secrets that its sandbox was given, by name.
func (u *Conn) Exposed() map[string]string {
	if u.box == nil {
		return nil
	}
	return u.box.Exposed()
}

// CutOff takes away a sandbox's network, until it next wakes.
func (u *Conn) CutOff() {
	if u.box != nil {
		u.box.SetEgress(sandbox.Egress{Block: []string{"*"}})
	}
}

// State is what takes it up again while it runs on, after this process has died. It never waits.
func (u *Conn) State() State {
	session := *u.session.Load()
	session.LastEvent = "" // It is stale, and would have events sent twice.
	return State{ID: u.id, Endpoint: u.endpoint, HTTP: session}
}

// Leave hangs up, and returns what takes it up again. Its sandbox and its session run on.
func (u *Conn) Leave() State {
	state := u.State()
	if u.life != nil {
		state.HTTP = lines{u}.current().Suspend()
		u.end(reason("Bulkhead is restarting."))
	}
	if u.box != nil {
		u.box.Leave()
	}
	return state
}

// Sleep ends it in a way that Open undoes. After an error it runs on.
func (u *Conn) Sleep(ctx context.Context) (state State, err error) {
	if u.life == nil {
		state.StateID, err = u.box.Sleep(ctx)
		return state, err
	}
	u.switching.Lock()
	defer u.switching.Unlock()
	if u.life.Err() != nil {
		return state, context.Cause(u.life)
	}
	state = State{Endpoint: u.endpoint, HTTP: u.conn.Suspend()}
	if u.box == nil {
		state.ID = u.id
	} else if state.StateID, err = u.box.Sleep(ctx); err != nil {
		return State{}, errors.Join(err, u.connect(state.HTTP, true))
	}
	u.end(reason("The session went to sleep."))
	return state, nil
}

// Destroy ends it, and returns when the host is rid of it. It may be repeated.
func (u *Conn) Destroy() {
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
