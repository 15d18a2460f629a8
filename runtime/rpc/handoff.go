package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"

	"bulkhead/internal/linux"
)

// maxHandoffBytes bounds a Handoff's request, and its failure.
const maxHandoffBytes = 1 << 20

// Descriptor is a socket or a file.
type Descriptor interface {
	syscall.Conn
	io.Closer
}

// Handoff is the path of a procedure whose reply is an open socket or file, so that its bytes
// cross no further process. The reply is one byte with the descriptor attached, and then JSON.
type Handoff[Req any] string

// Handle adds the procedure to a server, which closes its own copy of what it hands over.
func (h Handoff[Req]) Handle(s *Server, handle func(context.Context, Req) (Descriptor, error)) {
	s.mux.HandleFunc(string(h), func(w http.ResponseWriter, r *http.Request) {
		var in request[Req]
		body, err := io.ReadAll(io.LimitReader(r.Body, maxHandoffBytes))
		if err != nil || json.Unmarshal(body, &in) != nil {
			panic(http.ErrAbortHandler)
		}
		if r.TLS != nil {
			serveRelayed(w, r, s, &in, handle)
			return
		}
		out := answer(r.Context(), s, &in, handle)
		if out.Failure == nil {
			defer func() { _ = out.Value.Close() }()
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		defer func() { _ = conn.Close() }()
		_ = sendHandoff(conn.(*net.UnixConn), out) // The caller finds its reply cut short.
	})
}

func sendHandoff(conn *net.UnixConn, out *reply[Descriptor]) error {
	rest, err := json.Marshal(reply[None]{Failure: out.Failure, Mark: out.Mark})
	if err != nil {
		return err
	}
	message := append([]byte{0}, rest...)
	if out.Failure != nil {
		_, err = conn.Write(message)
		return err
	}
	raw, err := out.Value.SyscallConn()
	if err != nil {
		return err
	}
	failed := raw.Control(func(fd uintptr) { _, _, err = conn.WriteMsgUnix(message, linux.Rights(fd), nil) })
	return errors.Join(failed, err)
}

// File calls it.
func (h Handoff[Req]) File(ctx context.Context, client *Client, value Req) (*os.File, error) {
	conn, err := client.socket.Dial(ctx)
	if err != nil {
		return nil, explain(ctx, err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := h.ask(ctx, conn, client, value); err != nil {
		return nil, explain(ctx, err)
	}
	file, out, err := receiveHandoff(conn)
	if err != nil {
		return nil, explain(ctx, err)
	}
	if client.CatchUp != nil {
		client.CatchUp(out.Mark)
	}
	return file, out.Failure.Err()
}

func (h Handoff[Req]) ask(ctx context.Context, conn net.Conn, client *Client, value Req) error {
	body, err := json.Marshal(request[Req]{Session: client.Session, Value: value})
	if err != nil {
		return err
	}
	in, err := http.NewRequestWithContext(ctx, http.MethodPost, url(client, h), bytes.NewReader(body))
	if err != nil {
		return err
	}
	return in.Write(conn)
}

// Conn is File for a connected socket. From another host it is a *Relayed.
func (h Handoff[Req]) Conn(ctx context.Context, client *Client, value Req) (net.Conn, error) {
	if client.remote != nil {
		return h.relayed(ctx, client, value)
	}
	file, err := h.File(ctx, client, value)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return net.FileConn(file)
}

func explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return unreachable(err)
}

func receiveHandoff(conn *net.UnixConn) (file *os.File, out reply[None], err error) {
	control := make([]byte, len(linux.Rights(0)))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, out, err
	}
	if fd, ok := linux.Passed(control[:size]); ok {
		file = os.NewFile(fd, "handoff")
	}
	err = json.NewDecoder(io.LimitReader(conn, maxHandoffBytes)).Decode(&out)
	if err == nil && out.Failure == nil && file == nil {
		err = errors.New("no descriptor came, perhaps because this process has too many")
	}
	if err != nil && file != nil {
		_, file = file.Close(), nil
	}
	return file, out, err
}
