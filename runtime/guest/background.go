package guest

import (
	"bytes"
	"context"
	"io"
	"time"

	"bulkhead/internal/contain"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// ErrNoProcess is the refusal of a handle that the guest doesn't know, or has forgotten.
const ErrNoProcess Refusal = wire.NoSuchProcess

// Spawn starts a process that outlives the call, on a pseudo-terminal if size is set.
func (c *Client) Spawn(ctx context.Context, process sandbox.Process, label string, size *sandbox.TerminalSize) (started sandbox.Background, err error) {
	err = c.call(ctx, wire.Request{Op: wire.OpSpawn, Process: process, Label: label, Size: size}, func(_ *wire.Conn, reply wire.Reply) error {
		if reply.Background == nil {
			return Refusal("the process was not described")
		}
		started = *reply.Background
		return nil
	})
	return started, err
}

// Backgrounds lists the processes that Spawn started, oldest first.
func (c *Client) Backgrounds(ctx context.Context) ([]sandbox.Background, error) {
	return downloadList[sandbox.Background](ctx, c, wire.Request{Op: wire.OpBackgrounds}, sandbox.MaxListed) // Their labels have commas and braces too.
}

// Feed writes to a background process's input, and may then close it.
func (c *Client) Feed(ctx context.Context, handle int, input []byte, closeInput bool) error {
	return c.upload(ctx, wire.Request{Op: wire.OpFeed, Handle: handle, CloseInput: closeInput}, bytes.NewReader(input))
}

// Signal sends one, such as "SIGTERM", to a background process and its group.
func (c *Client) Signal(ctx context.Context, handle int, name string) error {
	return c.call(ctx, wire.Request{Op: wire.OpSignal, Handle: handle, Signal: name}, nil)
}

// Resize changes a background process's terminal.
func (c *Client) Resize(ctx context.Context, handle int, size sandbox.TerminalSize) error {
	return c.call(ctx, wire.Request{Op: wire.OpResize, Handle: handle, Size: &size}, nil)
}

// subscription is an operation that has begun, and goes on for as long as the guest has news.
// Its connection ends with a snapshot. The caller reads it once, which closes it.
type subscription struct{ conn *wire.Conn }

// Close is for one that will not be read.
func (s subscription) Close() { _ = s.conn.Close() } // It was only read.

func (s subscription) read(ctx context.Context, all func() error) (err error) {
	defer s.Close()
	defer context.AfterFunc(ctx, s.Close)()
	defer contain.Panic(func(cause error) { err = cause })
	if err = all(); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Output is what a background process prints.
type Output struct {
	subscription
	// Offset is where it starts, which is later than asked if bytes were dropped.
	Offset int64
}

// Follow opens a background process's output from an offset on, until it ends or patience does.
func (c *Client) Follow(ctx context.Context, handle int, offset int64, patience time.Duration) (out Output, err error) {
	out.conn, err = c.open(ctx, wire.Request{Op: wire.OpFollow, Handle: handle, Offset: offset, Patience: patience}, func(_ *wire.Conn, reply wire.Reply) error {
		out.Offset = reply.Offset
		return nil
	})
	return out, err
}

// Copy returns the process as the last byte leaves it.
func (o Output) Copy(ctx context.Context, stdout, stderr io.Writer) (process sandbox.Background, err error) {
	err = o.read(ctx, func() error { return o.conn.ReceiveOutput(stdout, stderr, &process) })
	return process, err
}

// Changes is what happens in a folder.
type Changes struct{ subscription }

// Notify starts to watch a folder.
func (c *Client) Notify(ctx context.Context, folder string, recursive bool) (changes Changes, err error) {
	changes.conn, err = c.open(ctx, wire.Request{Op: wire.OpNotify, Path: folder, Recursive: recursive}, nil)
	return changes, err
}

// Each calls tell until that fails, or the watch does.
func (c Changes) Each(ctx context.Context, tell func(sandbox.FileChange) error) error {
	return c.read(ctx, func() error {
		for {
			reply, err := receiveReply(c.conn)
			if err == nil && reply.Change == nil {
				err = Refusal("a change was not described")
			}
			if err == nil {
				err = tell(*reply.Change)
			}
			if err != nil {
				return err
			}
		}
	})
}
