// Package guest is the host's side of the guest agent, whose own code is in
// agent and whose protocol is in wire.
//
// Nothing that the agent says is trusted: every call ends with its context,
// every reply is bounded, and its text is only ever text.
//
// A server's input and output are one socket with no frames, which reaches the server in one of two ways:
//
//   - Direct: the server holds the other end itself, and a snapshot saves what is unread in the socket. Only
//     gVisor offers this. There each system call of a guest is two switches between host processes, so a call
//     that the agent has no part in is quicker.
//   - Relayed: the server has two pipes, which the agent joins to a connection. Before a snapshot each end says
//     how much it wrote, the agent takes in the rest of the input, and the host gives back the output that it
//     has not used.
//
// Either way the host can let go at any byte, and carry on with the source or with a copy. The host's end can
// be lent to the front. The worker keeps a descriptor of its own, so the server doesn't notice a front's death.
package guest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"syscall"
	"time"

	"bulkhead/internal/contain"
	"bulkhead/internal/tail"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// maxText bounds a sentence from the agent.
const maxText = 2048

const maxListBytes = 32 << 20

// Refusal is an operation that the agent could not do, in the agent's words,
// which name only paths of the guest.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// ErrTooLarge is returned when the guest sends more than the caller's limit.
var ErrTooLarge = errors.New("the guest sent more than the limit")

// Broken reports whether err is that of a connection to a guest that has gone.
func Broken(err error) bool {
	for _, sign := range []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.ECONNREFUSED, syscall.EPIPE} {
		if errors.Is(err, sign) {
			return true
		}
	}
	return false
}

// Client talks to the agent of one machine. It is safe for concurrent use.
type Client struct {
	dial func(context.Context) (net.Conn, error)
}

// NewClient returns a client that opens its connections with dial.
func NewClient(dial func(context.Context) (net.Conn, error)) *Client { return &Client{dial} }

// open starts an operation and runs then, if set, on its connection. Cancelling
// ctx ends both. On success the caller owns the connection, free of ctx.
func (c *Client) open(ctx context.Context, req wire.Request, then func(*wire.Conn, wire.Reply) error) (*wire.Conn, error) {
	raw, err := c.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("guest %s: %w", req.Op, err)
	}
	frame := wire.NewConn
	if req.Op == wire.OpAttach { // Its socket may be lent.
		frame = wire.NewUnbuffered
	}
	conn := frame(raw)
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if req.Identity.Entropy != nil { // Only now, since the dial may have waited for the guest.
		req.Identity.UnixNano = time.Now().UnixNano()
	}
	if err = converse(conn, req, then); !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("guest %s: %w", req.Op, err)
	}
	return conn, nil
}

// converse is where all of the agent's answers are read, so a panic fails only their operation.
func converse(conn *wire.Conn, req wire.Request, then func(*wire.Conn, wire.Reply) error) (err error) {
	defer contain.Panic(func(cause error) { err = cause })
	if err := conn.Send(req); err != nil {
		return err
	}
	reply, err := receiveReply(conn)
	if err != nil || then == nil {
		return err
	}
	return then(conn, reply)
}

// call is open for an operation that is over when it returns.
func (c *Client) call(ctx context.Context, req wire.Request, then func(*wire.Conn, wire.Reply) error) error {
	conn, err := c.open(ctx, req, then)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func receiveReply(conn *wire.Conn) (reply wire.Reply, err error) {
	if err := conn.Receive(&reply); err != nil {
		return reply, err
	}
	if reply.Error != "" {
		return reply, Refusal(sentence(reply.Error))
	}
	return reply, nil
}

func sentence(s string) string { return tail.Text(s[:min(len(s), maxText)]) }

// Setup gives a freshly booted guest its root filesystem and limits.
func (c *Client) Setup(ctx context.Context, spec sandbox.Spec) error {
	return c.call(ctx, wire.Request{Op: wire.OpSetup, Layers: len(spec.Layers), Limits: spec.Limits}, nil)
}

// Refresh gives a new guest, or a copy of one, the time, fresh entropy and its address. Its
// processes then reseed, and a server that was held goes on.
func (c *Client) Refresh(ctx context.Context, link sandbox.Link) error {
	return c.call(ctx, wire.Request{Op: wire.OpRefresh, Identity: newIdentity(link)}, nil)
}

// BeforeCopy comes before a snapshot of commands that will have copies. A Ping follows it.
func (c *Client) BeforeCopy(ctx context.Context) error {
	return c.call(ctx, wire.Request{Op: wire.OpBeforeCopy}, nil)
}

// Adopt is Refresh for a guest that is the only copy.
func (c *Client) Adopt(ctx context.Context, link sandbox.Link) error {
	return c.call(ctx, wire.Request{Op: wire.OpAdopt, Identity: newIdentity(link)}, nil)
}

func newIdentity(link sandbox.Link) wire.Identity {
	identity := wire.Identity{Entropy: make([]byte, 64), Address: link.Address, Gateway: link.Gateway}
	_, _ = rand.Read(identity.Entropy) // It never fails.
	return identity
}

// Ping returns once the agent has answered.
func (c *Client) Ping(ctx context.Context) error {
	return c.call(ctx, wire.Request{Op: wire.OpPing}, nil)
}

// Quiesce returns once the guest holds no connection, which a snapshot requires.
func (c *Client) Quiesce(ctx context.Context) error {
	return c.call(ctx, wire.Request{Op: wire.OpQuiesce}, func(conn *wire.Conn, _ wire.Reply) error {
		if _, _, err := conn.ReadFrame(); err == nil {
			return errors.New("the agent did not hang up")
		}
		return nil
	})
}

// StartOptions say how a server is run.
type StartOptions struct {
	// Baking is for a server that is to be snapshotted once it has settled.
	Baking bool
	// DataDrive mounts the machine's data drive at sandbox.DataDir.
	DataDrive bool
	Mounts    []sandbox.Mount
	// Port is where the server speaks, if not on stdio. Its stdout then joins its
	// stderr, and a dial of that port waits until it first listens.
	Port uint16
	// Direct gives the server the machine's own socket as its stdin and stdout, in place of
	// pipes that the agent relays. Not every server can use one, and not every driver has one.
	Direct bool
}

// Start starts the server. A machine has one.
func (c *Client) Start(ctx context.Context, process sandbox.Process, options StartOptions) error {
	return c.call(ctx, wire.Request{Op: wire.OpStart, Process: process, Baking: options.Baking, DataDrive: options.DataDrive, Mounts: options.Mounts, Port: options.Port, Direct: options.Direct}, nil)
}

// MountData mounts the data drive of a machine that has no server.
func (c *Client) MountData(ctx context.Context, user sandbox.User) error {
	return c.call(ctx, wire.Request{Op: wire.OpMountData, Process: sandbox.Process{User: &user}}, nil)
}

// Warm spends time now to shorten a restored server's first call.
func (c *Client) Warm(ctx context.Context, patience time.Duration) error {
	return c.call(ctx, wire.Request{Op: wire.OpWarm, Patience: patience}, nil)
}

// Settled is the state of a server that is ready for its snapshot.
type Settled struct {
	// Exit is set if the server ended instead.
	Exit *sandbox.Exit
	// Unseedable, if set, says why copies of it would share random numbers.
	Unseedable string
	// Held, if set, says why it is held partway through its start, until a Refresh.
	Held string
}

// Exec runs a process to its end. Any of its streams may be nil. Cancelling ctx,
// or a failed write to stdout or stderr, kills it with its children.
func (c *Client) Exec(ctx context.Context, process sandbox.Process, stdin io.Reader, stdout, stderr io.Writer) (exit sandbox.Exit, err error) {
	err = c.call(ctx, wire.Request{Op: wire.OpExec, Process: process}, func(conn *wire.Conn, _ wire.Reply) error {
		go func() {
			defer contain.Panic(func(error) { _ = conn.Close() }) // Its input may be unpacked as it is read.
			// A process may end without reading its input, so these errors mean nothing.
			if stdin != nil {
				_, _ = io.Copy(conn.Writer(wire.Data), stdin)
			}
			_ = conn.WriteFrame(wire.End, nil)
		}()
		return conn.ReceiveOutput(orDiscard(stdout), orDiscard(stderr), &exit)
	})
	return exit, err
}

func orDiscard(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	return w
}

// WriteFile creates a file and its parents, all owned by the server's user.
func (c *Client) WriteFile(ctx context.Context, path string, mode fs.FileMode, content io.Reader) error {
	return c.upload(ctx, wire.Request{Op: wire.OpWrite, Path: path, Mode: mode}, content)
}

// PutFile replaces a file whole or not at all, as root. With no mode, it keeps its own.
func (c *Client) PutFile(ctx context.Context, path string, mode fs.FileMode, content io.Reader) error {
	return c.upload(ctx, wire.Request{Op: wire.OpPut, Path: path, Mode: mode}, content)
}

// List returns a folder's entries by name.
func (c *Client) List(ctx context.Context, path string) ([]sandbox.File, error) {
	return downloadList[sandbox.File](ctx, c, wire.Request{Op: wire.OpList, Path: path}, sandbox.MaxListed)
}

// downloadList reads a JSON list of about so many small objects at most.
func downloadList[T any](ctx context.Context, c *Client, req wire.Request, most int) (items []T, err error) {
	defer contain.Panic(func(cause error) { items, err = nil, cause })
	var list bytes.Buffer
	if err := c.download(ctx, req, &list, maxListBytes); err != nil {
		return nil, err
	}
	// Checked before the decoding, which would take far more memory than "{}," does.
	if bytes.Count(list.Bytes(), []byte("{")) > 4*most || bytes.Count(list.Bytes(), []byte(",")) > 10*most || json.Unmarshal(list.Bytes(), &items) != nil {
		return nil, Refusal("the list can't be read")
	}
	return items, nil
}

// Remove removes a file, or a folder and all that is in it.
func (c *Client) Remove(ctx context.Context, path string) error {
	return c.call(ctx, wire.Request{Op: wire.OpRemove, Path: path}, nil)
}

func (c *Client) upload(ctx context.Context, req wire.Request, content io.Reader) error {
	return c.call(ctx, req, func(conn *wire.Conn, _ wire.Reply) error {
		if err := conn.SendAll(content); err != nil {
			return err
		}
		_, err := receiveReply(conn)
		return err
	})
}

// ReadFile copies a regular file of at most limit bytes to w.
func (c *Client) ReadFile(ctx context.Context, path string, w io.Writer, limit int64) error {
	return c.download(ctx, wire.Request{Op: wire.OpRead, Path: path}, w, limit)
}

// Pack ends the guest's processes and copies what they wrote outside /tmp to w,
// as an erofs image of at most limit bytes. The host never parses it.
func (c *Client) Pack(ctx context.Context, w io.Writer, limit int64) error {
	return c.download(ctx, wire.Request{Op: wire.OpPack}, w, limit)
}

// PackImage is Pack for the OCI image that was unpacked in the guest.
func (c *Client) PackImage(ctx context.Context, w io.Writer, limit int64) error {
	return c.download(ctx, wire.Request{Op: wire.OpPackImage}, w, limit)
}

func (c *Client) download(ctx context.Context, req wire.Request, w io.Writer, limit int64) error {
	return c.call(ctx, req, func(conn *wire.Conn, _ wire.Reply) error {
		return conn.ReceiveAll(&limitedWriter{w, limit})
	})
}

type limitedWriter struct {
	w    io.Writer
	left int64
}

func (l *limitedWriter) Write(p []byte) (int, error) {
	if l.left -= int64(len(p)); l.left < 0 {
		return 0, ErrTooLarge
	}
	return l.w.Write(p)
}

// DialPort connects to a TCP port on the guest's loopback.
func (c *Client) DialPort(ctx context.Context, port uint16) (net.Conn, error) {
	conn, err := c.open(ctx, wire.Request{Op: wire.OpDial, Port: port}, nil)
	if err != nil {
		return nil, err
	}
	return conn, nil
}
