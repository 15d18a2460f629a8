package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"bulkhead/internal/tail"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/wasm/module"
)

const stderrKept = 32 << 10

// instance answers as much of the guest agent's protocol as the worker needs to run a server.
type instance struct {
	server *server
	ctx    context.Context
	cancel context.CancelFunc
	// socket is its stdin and stdout.
	socket  *os.File
	fd      int
	stderr  *tail.Buffer
	working sync.WaitGroup
	started atomic.Bool
	// exit is set before exited is closed.
	exit   sandbox.Exit
	exited chan struct{}
}

func (s *server) begin(ctx context.Context, socket int) *instance {
	in := &instance{server: s, socket: os.NewFile(uintptr(socket), "stdio"), fd: socket, stderr: tail.New(stderrKept), exited: make(chan struct{})}
	in.ctx, in.cancel = context.WithCancel(ctx)
	return in
}

// end doesn't return while the module computes. The driver then kills the runner.
func (in *instance) end() {
	in.cancel()
	in.hangUp()
	in.working.Wait()
	_ = in.socket.Close()
}

func (in *instance) hangUp() { _ = unix.Shutdown(in.fd, unix.SHUT_RDWR) } // It may be repeated.

func (in *instance) accept(fd int) {
	file := os.NewFile(uintptr(fd), "connection")
	raw, err := net.FileConn(file)
	if _ = file.Close(); err != nil {
		return
	}
	in.working.Go(func() {
		defer func() { _ = raw.Close() }()
		defer context.AfterFunc(in.ctx, func() { _ = raw.Close() })()
		_ = in.answer(wire.NewConn(raw)) // The worker sees the connection end.
	})
}

func (in *instance) answer(conn *wire.Conn) error {
	var req wire.Request
	if err := conn.Receive(&req); err != nil {
		return err
	}
	switch req.Op {
	case wire.OpPing, wire.OpAttach:
		return conn.Send(wire.Reply{Direct: true})
	case wire.OpWatch:
		return in.watch(conn, req.Offset)
	case wire.OpStart:
		if err := in.start(req); err != nil {
			return conn.Send(wire.Reply{Error: err.Error()})
		}
		return conn.Send(wire.Reply{})
	}
	return conn.Send(wire.Reply{Error: "the server is a WebAssembly module, and its sandbox has nothing else"})
}

func (in *instance) start(req wire.Request) error {
	given := module.Instance{
		Args: req.Process.Argv, Env: req.Process.Env, Stdin: in.fd, Stdout: writerOnly{in.socket}, Stderr: in.stderr,
		MemoryMB: in.server.memoryMB, Folders: map[string]module.Folder{},
	}
	for i, mount := range req.Mounts {
		tree, err := fs.Sub(in.server.mounts, path.Join(wire.MountsDir[1:], strconv.Itoa(i)))
		if err == nil {
			given.Folders[mount.Path], err = module.ReadOnly(tree)
		}
		if err != nil {
			return fmt.Errorf("the mount at %s %w", mount.Path, err)
		}
	}
	if in.started.Swap(true) {
		return errors.New("it has started already")
	}
	in.working.Go(func() {
		in.exit = in.server.module.Run(in.ctx, given)
		in.hangUp()
		close(in.exited)
	})
	return nil
}

// writerOnly keeps wazero from changing a file's mode or closing it.
type writerOnly struct{ file *os.File }

func (w writerOnly) Write(p []byte) (int, error) { return w.file.Write(p) }

func (in *instance) watch(conn *wire.Conn, offset int64) error {
	kept, next, _ := in.stderr.Since(offset)
	offset = next - int64(len(kept))
	if err := conn.Send(wire.Reply{Offset: offset}); err != nil {
		return err
	}
	ended := make(chan struct{})
	in.working.Go(func() {
		_, _, _ = conn.ReadFrame() // An End, or the connection's.
		close(ended)
	})
	flush := func() (changed <-chan struct{}, err error) {
		kept, offset, changed = in.stderr.Since(offset)
		_, err = conn.Writer(wire.Stderr).Write(kept)
		return changed, err
	}
	for {
		changed, err := flush()
		if err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ended:
			_, err := flush()
			return err
		case <-in.exited:
			_, err := flush()
			return errors.Join(err, conn.Send(in.exit))
		}
	}
}
