package rpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"

	"bulkhead/internal/contain"
)

// cancelRetry is the wait for a call that its own cancellation overtook.
const cancelRetry = 20 * time.Millisecond

// ErrUnreachable is in the error of a call that got no reply. The call may have run.
var ErrUnreachable = errors.New("the other process did not answer")

// Client calls one server. Set its fields before its first call.
type Client struct {
	// Session is sent with each call, for Server.Enter.
	Session string
	// CatchUp, if set, is given each reply's mark before the call returns.
	CatchUp func(mark uint64)

	http *http.Client
	// life is what each request is sent with.
	life context.Context
	// A server on this host has a socket, and any other is remote.
	socket Socket
	remote *remote
}

// NewClient connects at each call that finds no idle connection.
func NewClient(socket Socket) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return socket.Dial(ctx) }
	return &Client{life: context.Background(), socket: socket, http: &http.Client{Transport: &http.Transport{DialContext: dial, MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Second}}}
}

// Close closes the idle connections. It also fails the calls to another host, which may never answer.
func (c *Client) Close() {
	if c.remote != nil {
		c.remote.end()
	}
	c.http.CloseIdleConnections()
}

func url[P ~string](c *Client, procedure P) string {
	if c.remote != nil {
		return "https://bulkhead" + string(procedure)
	}
	return "http://bulkhead" + string(procedure)
}

func unreachable(cause error) error { return fmt.Errorf("%w: %w", ErrUnreachable, cause) }

// Server answers calls. Add the handlers before Serve.
type Server struct {
	// Enter, if set, admits a call of a session. leave is called after its handler.
	Enter func(ctx context.Context, session string) (_ context.Context, leave func() (mark uint64), err error)

	// MaxRequestBytes, if set, is a lower limit, for a caller that is trusted less.
	MaxRequestBytes int64

	mux      http.ServeMux
	cancels  sync.Map // by the call's ID
	handling sync.RWMutex
}

const cancel Call[string, None] = "/bulkhead.rpc/Cancel"

// Serve answers until stop is called, which ends the handlers' contexts and waits for them.
func (s *Server) Serve(listener net.Listener) (stop func()) {
	s.mux.Handle(string(cancel), connect.NewUnaryHandlerSimple(string(cancel), func(_ context.Context, in *request[string]) (*reply[None], error) {
		if end, found := s.cancels.Load(in.Value); found {
			end.(context.CancelFunc)()
		}
		return &reply[None]{}, nil
	}, options))
	ctx, end := context.WithCancel(context.Background())
	server := &http.Server{BaseContext: func(net.Listener) context.Context { return ctx }, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, cmp.Or(s.MaxRequestBytes, maxMessageBytes))
		if s.handling.TryRLock() {
			defer s.handling.RUnlock()
			s.mux.ServeHTTP(w, r)
		}
	})}
	// A probe of the port is a failed handshake, and a front reports its own.
	server.ErrorLog, server.ReadHeaderTimeout = log.New(io.Discard, "", 0), dialTimeout
	server.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: ServerPatience - pingAfter, MaxConcurrentStreams: maxStreams}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // It ends with Close.
	return sync.OnceFunc(func() {
		end()
		_ = server.Close()
		serving.Wait()
		s.handling.Lock()
	})
}

// answer runs one handler, whose panic fails only its call.
func answer[Req, Reply any](ctx context.Context, s *Server, in *request[Req], handle func(context.Context, Req) (Reply, error)) (out *reply[Reply]) {
	out = &reply[Reply]{}
	ctx, end := context.WithCancel(ctx)
	defer end()
	if in.ID != "" {
		s.cancels.Store(in.ID, end)
		defer s.cancels.Delete(in.ID)
	}
	if s.Enter != nil {
		admitted, leave, err := s.Enter(ctx, in.Session)
		if err != nil {
			out.Failure = FailureOf(err)
			return out
		}
		ctx = admitted
		defer func() { out.Mark = leave() }()
	}
	defer contain.Panic(func(cause error) { out.Failure = FailureOf(cause) })
	value, err := handle(ctx, in.Value)
	out.Value, out.Failure = value, FailureOf(err)
	return out
}

// Call is the path of a procedure with one reply.
type Call[Req, Reply any] string

// Handle adds the procedure to a server.
func (c Call[Req, Reply]) Handle(s *Server, handle func(context.Context, Req) (Reply, error)) {
	s.mux.Handle(string(c), connect.NewUnaryHandlerSimple(string(c), func(ctx context.Context, in *request[Req]) (*reply[Reply], error) {
		return answer(ctx, s, in, handle), nil
	}, options))
}

// Do calls it. If it fails after ctx has ended, the error is ctx's cause.
func (c Call[Req, Reply]) Do(ctx context.Context, client *Client, value Req) (none Reply, _ error) {
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	in, over := &request[Req]{Session: client.Session, Value: value}, make(chan struct{})
	defer close(over)
	if ctx.Done() != nil {
		in.ID = rand.Text()
		defer context.AfterFunc(ctx, func() { client.cancelUntil(over, in.ID) })()
	}
	// None of the caller's context goes with the request: its values may be an HTTP trace.
	out, err := connect.NewClient[request[Req], reply[Reply]](client.http, url(client, c), options).CallUnary(client.life, connect.NewRequest(in))
	if err != nil {
		return none, unreachable(err)
	}
	if client.CatchUp != nil {
		client.CatchUp(out.Msg.Mark)
	}
	if out.Msg.Failure != nil && ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	return out.Msg.Value, out.Msg.Failure.Err()
}

func (c *Client) cancelUntil(over <-chan struct{}, id string) {
	for {
		_, _ = cancel.Do(context.Background(), c, id) // If the server has gone, so has the call.
		select {
		case <-over:
			return
		case <-time.After(cancelRetry):
		}
	}
}

// Stream is the path of a procedure with any number of replies. Server.Enter doesn't apply to it.
type Stream[Req, Reply any] string

// Handle adds the procedure to a server.
func (p Stream[Req, Reply]) Handle(s *Server, handle func(ctx context.Context, in Req, send func(Reply) error) error) {
	s.mux.Handle(string(p), connect.NewServerStreamHandlerSimple(string(p), func(ctx context.Context, in *request[Req], out *connect.ServerStream[reply[Reply]]) error {
		if err := handle(ctx, in.Value, func(value Reply) error { return out.Send(&reply[Reply]{Value: value}) }); err != nil {
			return out.Send(&reply[Reply]{Failure: FailureOf(err)})
		}
		return nil
	}, options))
}

// Each calls take with each reply, until either side fails or the handler returns.
func (p Stream[Req, Reply]) Each(ctx context.Context, client *Client, value Req, take func(Reply) error) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	replies, err := connect.NewClient[request[Req], reply[Reply]](client.http, url(client, p), options).CallServerStream(ctx, connect.NewRequest(&request[Req]{Value: value}))
	if err != nil {
		return unreachable(err)
	}
	defer func() {
		hangUp() // Or Close would read the rest.
		_ = replies.Close()
	}()
	for replies.Receive() {
		err := replies.Msg().Failure.Err()
		if err == nil {
			err = take(replies.Msg().Value)
		}
		if err != nil {
			return err
		}
	}
	if err := replies.Err(); err != nil {
		return unreachable(err)
	}
	return nil
}
