package nodes

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"

	"bulkhead/internal/contain"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/tail"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/sandbox"
)

// Guest is what can be done inside a sandbox. The front speaks to the guest agent itself, on
// sockets from the worker, so none of this is parsed as root.
type Guest struct {
	sandbox *Sandbox
	client  *guest.Client
}

// call runs an operation that ends with ctx or with the sandbox.
func (g Guest) call(ctx context.Context, operation func(context.Context) error) error {
	s := g.sandbox
	if ended := s.Ended(); ended != nil { // Its ID may be that of one which has woken since.
		return ended
	}
	bound, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.life, func() { cancel(s.Ended()) })()
	return s.explain(ctx, operation(bound))
}

// Exec runs a process to its end. Any of its streams may be nil. Cancelling ctx
// kills it. If the sandbox ends first, the error is a *sandbox.Ended.
func (g Guest) Exec(ctx context.Context, process sandbox.Process, stdin io.Reader, stdout, stderr io.Writer) (exit sandbox.Exit, err error) {
	process.Reseeds = g.sandbox.about.Bare
	err = g.call(ctx, func(ctx context.Context) (err error) {
		exit, err = g.client.Exec(ctx, process, stdin, stdout, stderr)
		return err
	})
	return exit, err
}

// Terminal is Exec on a pseudo-terminal. The caller closes input once it has returned.
func (g Guest) Terminal(ctx context.Context, process sandbox.Process, input <-chan sandbox.TerminalInput, screen io.Writer) (exit sandbox.Exit, err error) {
	process.Reseeds = g.sandbox.about.Bare
	err = g.call(ctx, func(ctx context.Context) (err error) {
		exit, err = g.client.Terminal(ctx, process, input, screen)
		return err
	})
	return exit, err
}

// WriteFile creates a file and its parents, all owned by sandbox.ServerUID.
func (g Guest) WriteFile(ctx context.Context, path string, mode fs.FileMode, content io.Reader) error {
	return g.call(ctx, func(ctx context.Context) error { return g.client.WriteFile(ctx, path, mode, content) })
}

// PutFile replaces a file whole or not at all, as root. With no mode, it keeps its own.
func (g Guest) PutFile(ctx context.Context, path string, mode fs.FileMode, content io.Reader) error {
	return g.call(ctx, func(ctx context.Context) error { return g.client.PutFile(ctx, path, mode, content) })
}

// List returns a folder's entries by name.
func (g Guest) List(ctx context.Context, path string) ([]sandbox.File, error) {
	return ask(ctx, g, func(ctx context.Context) ([]sandbox.File, error) { return g.client.List(ctx, path) })
}

// Remove removes a file, or a folder and all that is in it.
func (g Guest) Remove(ctx context.Context, path string) error {
	return g.call(ctx, func(ctx context.Context) error { return g.client.Remove(ctx, path) })
}

// ReadFile copies a regular file of at most limit bytes to w.
func (g Guest) ReadFile(ctx context.Context, path string, w io.Writer, limit int64) error {
	return g.call(ctx, func(ctx context.Context) error { return g.client.ReadFile(ctx, path, w, limit) })
}

// DialPort connects to a TCP port on the guest's loopback.
func (g Guest) DialPort(ctx context.Context, port uint16) (net.Conn, error) {
	return ask(ctx, g, func(ctx context.Context) (net.Conn, error) { return g.client.DialPort(ctx, port) })
}

// Extract unpacks the tar that write writes, in the folder and as the user of a process.
// The sandbox must be on the base image. An error of write's own is returned as it is.
func (g Guest) Extract(ctx context.Context, as sandbox.Process, write func(io.Writer) error) error {
	files, sender := io.Pipe()
	written := make(chan error, 1)
	go func() {
		defer func() { _ = sender.Close() }()
		defer contain.Panic(func(cause error) { written <- cause })
		written <- write(sender)
	}()
	as.Argv = []string{"tar", "--extract", "--ignore-zeros", "--no-same-owner", "--preserve-permissions", "--warning=no-timestamp"}
	complaint := tail.New(1024)
	exit, err := g.Exec(ctx, as, files, nil, complaint)
	_ = files.Close()
	if failure := <-written; failure != nil && (!errors.Is(failure, io.ErrClosedPipe) || err == nil && exit.OK()) {
		return failure
	}
	if err == nil && !exit.OK() {
		return &sandbox.Ended{Reason: "The files could not be unpacked.", Stderr: plaintext.Clean(complaint.String())}
	}
	return err
}
