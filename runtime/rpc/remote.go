package rpc

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"bulkhead/internal/linux"
)

// Each side pings a silent connection between hosts. A server gives its client up first, so that a worker
// which is cut off has stopped acting for a front by the time that the front counts it lost.
const (
	pingAfter      = 2 * time.Second
	ServerPatience = 7 * time.Second
	ClientPatience = 12 * time.Second

	dialTimeout = 4 * time.Second
	maxStreams  = 10_000
	// hangUpPatience is the wait for the other side to close a relay that has ended.
	hangUpPatience = 5 * time.Second
)

type remote struct {
	address string
	tls     *tls.Config
	end     context.CancelFunc
}

// NewRemote returns a client of a server on another host.
func NewRemote(address string, config *tls.Config) *Client {
	life, end := context.WithCancel(context.Background())
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
		if err == nil {
			context.AfterFunc(life, func() { _ = conn.Close() })
		}
		return conn, err
	}
	return &Client{life: life, remote: &remote{address, config, end}, http: &http.Client{Transport: &http.Transport{
		DialContext: dial, TLSClientConfig: config.Clone(), TLSHandshakeTimeout: dialTimeout, ForceAttemptHTTP2: true,
		HTTP2: &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: ClientPatience - pingAfter},
	}}}
}

// Relayed is a socket on another host, whose bytes the server copies both ways. It closes with its Client.
// After CloseWrite the server stops reading that socket, and Read returns all that it had read and then io.EOF.
type Relayed struct {
	*tls.Conn
	forget func() bool
}

// Close never waits for the other host.
func (r *Relayed) Close() error {
	r.forget()
	return r.NetConn().Close()
}

// The reply to a Handoff between hosts is a line of JSON, and then the socket's bytes.
func (h Handoff[Req]) relayed(ctx context.Context, client *Client, value Req) (_ net.Conn, err error) {
	opened, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: client.remote.tls}).DialContext(ctx, "tcp", client.remote.address)
	if err != nil {
		return nil, explain(ctx, err)
	}
	conn := &Relayed{Conn: opened.(*tls.Conn)}
	conn.forget = context.AfterFunc(client.life, func() { _ = conn.NetConn().Close() })
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var line []byte
	err = h.ask(ctx, conn, client, value)
	for next := make([]byte, 1); err == nil && next[0] != '\n' && len(line) < maxHandoffBytes; line = append(line, next[0]) {
		_, err = io.ReadFull(conn, next)
	}
	var out reply[None]
	if err = cmp.Or(err, json.Unmarshal(line, &out)); !stop() || err != nil {
		return nil, explain(ctx, err)
	}
	if out.Failure != nil {
		if client.CatchUp != nil {
			client.CatchUp(out.Mark)
		}
		return nil, out.Failure.Err()
	}
	return conn, nil
}

// serveRelayed counts as a call for as long as it relays, so a session's relays have all ended before the next begins.
func serveRelayed[Req any](w http.ResponseWriter, r *http.Request, s *Server, in *request[Req], handle func(context.Context, Req) (Descriptor, error)) {
	hijacked, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	far := hijacked.(*tls.Conn)
	defer func() { _ = far.NetConn().Close() }()
	out := answer(r.Context(), s, in, func(ctx context.Context, value Req) (None, error) {
		handed, err := handle(ctx, value)
		if err != nil {
			return None{}, err
		}
		near, err := reopen(handed)
		if err != nil {
			return None{}, err
		}
		defer func() { _ = near.Close() }()
		defer context.AfterFunc(ctx, func() { _, _ = far.NetConn().Close(), near.Close() })()
		if json.NewEncoder(far).Encode(reply[None]{}) == nil {
			relay(near, far)
		}
		return None{}, nil
	})
	if out.Failure != nil {
		_ = json.NewEncoder(far).Encode(out) // The caller finds its reply cut short.
	}
}

// reopen closes a non-blocking socket, and returns a copy that has deadlines.
func reopen(socket Descriptor) (*os.File, error) {
	defer func() { _ = socket.Close() }()
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	failed := raw.Control(func(fd uintptr) { copied, err = linux.Dup(fd) })
	if err = errors.Join(failed, err); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "relayed"), nil
}

// relay never shuts near down, since its lender may keep it open for the next borrower.
func relay(near *os.File, far *tls.Conn) {
	var inward sync.WaitGroup
	inward.Go(func() {
		if _, err := io.Copy(struct{ io.Writer }{near}, far); err != nil {
			_, _ = io.Copy(io.Discard, far) // What near wrote before it went is still to be passed on.
		}
		_ = near.SetReadDeadline(time.Now())
	})
	_, _ = io.Copy(far, struct{ io.Reader }{near})
	// A close with bytes unread would reset the connection, and could cost the other side the last that it was sent.
	_, _ = far.CloseWrite(), far.SetReadDeadline(time.Now().Add(hangUpPatience))
	_ = near.SetWriteDeadline(time.Now().Add(hangUpPatience))
	inward.Wait()
}
