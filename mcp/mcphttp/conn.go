// Package mcphttp presents an MCP server that speaks Streamable HTTP, of either
// era, or the older HTTP+SSE, as the stream of lines that a stdio server is.
//
//	conn, err := mcphttp.Open(mcphttp.Config{
//		URL:       "http://127.0.0.1:8000/mcp",
//		Transport: mcphttp.Over(func(ctx context.Context) (net.Conn, error) { return box.DialPort(ctx, 8000) }),
//	})
//	conn.Write(request)  // One JSON-RPC message and a newline.
//	conn.Read(buffer)    // The server's messages, one on each line.
//
//	state := conn.Suspend() // Before a snapshot. It hangs up, and leaves the session open.
//	conn, err = mcphttp.Open(mcphttp.Config{URL: …, Transport: …, State: state})
//
// It promises that a request which fails in HTTP gets a JSON-RPC error of its
// own, that it reaches no origin but the URL's, that it holds a bounded amount
// of what the server sends, and that no error quotes the URL or a body that is
// not JSON-RPC, where a secret might be. It does not time requests out: send
// notifications/cancelled, which also frees the request's connection.
package mcphttp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/contain"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp/revisions"
)

const (
	// maxInFlight bounds the requests that await the server.
	maxInFlight = 1024
	// bufferedMessages is how many messages of the largest size may be in memory.
	bufferedMessages = 3
	maxRedirects     = 3
)

// Config says how to reach a server. URL and Transport are required.
type Config struct {
	URL string
	// Transport adds any credentials, and decides what may be dialed.
	Transport http.RoundTripper
	// SSE selects the HTTP+SSE transport of 2024-11-05.
	SSE bool
	// Tools are the server's tools, if they are known. A stateless server wants
	// some arguments mirrored in headers, and says which in its list of tools.
	Tools []json.RawMessage
	// State is what Suspend returned, to carry on from there.
	State State
	// Changed, if set, is told the State whenever the session's own part of it changes, before the
	// reply that follows can be read. It must not call the Conn.
	Changed func(State)
	// MaxMessageBytes bounds a message from the server: 32 MiB.
	MaxMessageBytes int
	// Patience is how long the server may take to accept a message that has no
	// reply, or to name its endpoint: 30 seconds.
	Patience time.Duration
}

// State is what a session needs to outlive its connections. It is stored as JSON.
type State struct {
	Session  string `json:"session,omitempty"`
	Revision string `json:"revision,omitempty"`
	// LastEvent is where the server's own stream had got to.
	LastEvent string `json:"last_event,omitempty"`
	// Replay holds the messages whose effect ends with a connection: open
	// subscriptions, and over HTTP+SSE the handshake too.
	Replay []string `json:"replay,omitempty"`
}

// Conn is one session with a server. One goroutine may Read while another Writes.
type Conn struct {
	config Config
	url    *url.URL
	client *http.Client
	life   context.Context
	end    context.CancelCauseFunc
	work   sync.WaitGroup
	// buffered counts the bytes of messages that are being received.
	buffered atomic.Int64

	lines *io.PipeReader
	// emitting keeps lines whole.
	emitting sync.Mutex
	out      *io.PipeWriter
	// unsent is the start of a line that Write has not seen the end of.
	unsent []byte
	// ready is closed once an HTTP+SSE session has its endpoint and its replay.
	ready    chan struct{}
	endpoint *url.URL
	replayed chan struct{}

	mu       sync.Mutex
	state    State
	inFlight map[string]context.CancelFunc
	params   map[string][]revisions.Param
}

// Over returns a transport whose every connection comes from dial.
func Over(dial func(context.Context) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxResponseHeaderBytes: 64 << 10, MaxIdleConnsPerHost: 16, DisableCompression: true,
		// Node closes an idle connection after 5 seconds, and a POST that meets that is lost.
		IdleConnTimeout: 3 * time.Second,
	}
}

// Open returns at once. The server is first reached in the background.
func Open(config Config) (*Conn, error) {
	target, err := url.Parse(config.URL)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" || config.Transport == nil {
		return nil, errors.New("mcphttp: an http or https URL and a transport are required")
	}
	config.MaxMessageBytes, config.Patience = cmp.Or(config.MaxMessageBytes, 32<<20), cmp.Or(config.Patience, 30*time.Second)
	c := &Conn{
		config: config, url: target, state: config.State, ready: make(chan struct{}), replayed: make(chan struct{}, 1),
		inFlight: map[string]context.CancelFunc{}, params: map[string][]revisions.Param{},
	}
	c.client = &http.Client{Transport: config.Transport, CheckRedirect: c.checkRedirect}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.lines, c.out = io.Pipe()
	context.AfterFunc(c.life, func() { _ = c.out.Close() })
	for _, tool := range config.Tools {
		c.learn(rawjson.Value(tool))
	}
	if config.SSE {
		c.spawn(c.runSSE)
		return c, nil
	}
	c.state.Replay = nil
	for _, line := range config.State.Replay {
		c.sendStreamable(parse([]byte(line)))
	}
	if config.State.Session != "" {
		c.spawn(c.listen)
	}
	return c, nil
}

func (c *Conn) sameOrigin(u *url.URL) bool { return u.Scheme == c.url.Scheme && u.Host == c.url.Host }

// checkRedirect allows what Python's servers do to add a slash to the path.
func (c *Conn) checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects || !c.sameOrigin(next.URL) || next.Method != via[0].Method {
		return http.ErrUseLastResponse
	}
	return nil
}

// Read returns the server's messages, and io.EOF once the session is over.
func (c *Conn) Read(p []byte) (int, error) { return c.lines.Read(p) }

// Write sends each whole line. It waits for the server to accept a message that
// has no reply, so that later ones can't overtake it.
func (c *Conn) Write(p []byte) (int, error) {
	for rest := p; c.Err() == nil; {
		line, after, whole := bytes.Cut(rest, []byte("\n"))
		if c.unsent, rest = append(c.unsent, line...), after; !whole {
			return len(p), nil
		}
		line, c.unsent = c.unsent, nil
		if err := c.Send(line, nil); err != nil {
			return 0, err
		}
	}
	return 0, c.Err()
}

// Send is Write for one message, which it keeps. If leaving is not nil, it is asked whether the
// message may go once the server is connected and waits for it, and again after a redirect.
func (c *Conn) Send(line []byte, leaving func() bool) error {
	if err := c.Err(); err != nil {
		return err
	}
	m := parse(line)
	switch m.leaving = leaving; {
	case m.members == nil:
	case c.config.SSE:
		c.sendSSE(m)
	default:
		c.sendStreamable(m)
	}
	return nil
}

// Done is closed once the session is over.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Err says why the session is over, in words that follow "The server". It is
// net.ErrClosed after Close or Suspend, and nil until Done is closed.
func (c *Conn) Err() error { return context.Cause(c.life) }

// Suspend hangs up without ending the session, and returns what Open needs to
// carry on. Requests in flight are lost.
func (c *Conn) Suspend() State {
	c.mu.Lock()
	c.end(net.ErrClosed)
	c.mu.Unlock()
	c.work.Wait()
	c.client.CloseIdleConnections()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

// Close ends the session, and gives the server a second to hear of it.
func (c *Conn) Close() error {
	open := c.Err() == nil
	if state := c.Suspend(); open && state.Session != "" {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if response, err := c.do(ctx, http.MethodDelete, c.url, message{}, c.sessionHeaders()); err == nil {
			_ = response.Body.Close()
		}
		c.client.CloseIdleConnections()
	}
	return nil
}

func (c *Conn) spawn(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() == nil {
		c.work.Go(func() {
			defer contain.Panic(c.end)
			work()
		})
	}
}

func (c *Conn) do(ctx context.Context, method string, target *url.URL, m message, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(m.raw))
	if err != nil {
		return nil, errors.New("has an address that can't be used")
	}
	if m.leaving != nil {
		request.GetBody = func() (io.ReadCloser, error) {
			return io.NopCloser(askingBody{sync.OnceValue(m.leaving), bytes.NewReader(m.raw)}), nil
		}
		request.Body, _ = request.GetBody()
	}
	request.Header = header
	if header.Set("Accept", eventStream); method == http.MethodPost {
		header.Set("Accept", "application/json, "+eventStream)
		header.Set("Content-Type", "application/json")
	}
	response, err := c.client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("could not be reached: %w", failed.Err)
	}
	return response, err
}

// askingBody gives a transport its first byte only with leave. A transport reads none
// until it has a connection and has written the headers.
type askingBody struct {
	mayLeave func() bool
	rest     io.Reader
}

func (b askingBody) Read(p []byte) (int, error) {
	if !b.mayLeave() {
		return 0, errors.New("the request was withdrawn")
	}
	return b.rest.Read(p)
}

// emit hands a message to Read. It takes ownership of data.
func (c *Conn) emit(data []byte) {
	for i, b := range data {
		if b == '\n' || b == '\r' {
			data[i] = ' '
		}
	}
	c.emitting.Lock()
	defer c.emitting.Unlock()
	_, _ = c.out.Write(append(data, '\n')) // It fails only once the session is over.
}

// fail answers a request in the server's stead.
func (c *Conn) fail(id rawjson.Value, err error) {
	c.emit(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32603,"message":%s}}`, []byte(id), []byte(rawjson.Quote("The server "+err.Error()+"."))))
}

// message is as much of a JSON-RPC message as a transport needs.
type message struct {
	raw     []byte
	members rawjson.Object
	method  string
	id      rawjson.Value
	// leaving is what Send was given.
	leaving func() bool
}

func parse(raw []byte) message {
	members := rawjson.Parse(raw)
	return message{raw: raw, members: members, method: rawjson.Text(members.Get("method")), id: members.Get("id")}
}

func (m message) isRequest() bool { return m.method != "" && m.id != nil }

// answers allows for the servers that give a number back as a string.
func (m message) answers(id rawjson.Value) bool {
	return m.method == "" && m.id != nil && bytes.Equal(bytes.Trim(m.id, `"`), bytes.Trim(id, `"`))
}

// The replay is bounded, and what doesn't fit is left out.
const maxReplay, maxReplayBytes = 256, 1 << 20

func (c *Conn) remember(m message) {
	c.change(func(state *State) {
		size := len(m.raw)
		for _, line := range state.Replay {
			size += len(line)
		}
		if len(state.Replay) < maxReplay && size <= maxReplayBytes {
			state.Replay = append(slices.Clip(state.Replay), string(m.raw))
		}
	})
}

// forget undoes remember, unless the Conn has hung up, which is what a replay is for.
func (c *Conn) forget(m message) {
	c.change(func(state *State) {
		if i := slices.Index(state.Replay, string(m.raw)); i >= 0 && c.life.Err() == nil {
			state.Replay = slices.Concat(state.Replay[:i], state.Replay[i+1:])
		}
	})
}

// change must leave the elements of Replay as they are, since Changed may keep them.
func (c *Conn) change(edit func(*State)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if edit(&c.state); c.config.Changed != nil {
		c.config.Changed(c.state)
	}
}
