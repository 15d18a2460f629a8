package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/tail"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// inputPatience is how long a process has to take what it is sent.
const inputPatience = 10 * time.Second

// background is a process that belongs to no connection.
type background struct {
	about  sandbox.Background
	child  *child
	output *output
	// terminal is nil for a process on pipes.
	terminal *pseudoTerminal
	// exit is set before the output ends.
	exit sandbox.Exit
}

func (b *background) describe() sandbox.Background {
	about, ended := b.about, false
	if about.Printed, _, ended = b.output.measure(); ended {
		about.Exit = &b.exit
	}
	return about
}

// backgrounds are in the order of their handles.
type backgrounds struct {
	mu   sync.Mutex
	all  []*background
	last int
}

func (a *agent) spawn(req wire.Request, reply *wire.Reply) error {
	env, err := a.commandEnvironment(req.Process)
	if err != nil {
		return err
	}
	bs := &a.backgrounds
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if bs.forgetEnded(); len(bs.all) >= sandbox.MaxBackground {
		return fmt.Errorf("%d background processes are running, which is the limit", sandbox.MaxBackground)
	}
	b := &background{output: newOutput(sandbox.KeptOutput)}
	started := time.Now().UTC()
	if req.Size == nil {
		b.child, err = a.children.start(req.Process, env)
	} else {
		b.child, b.terminal, err = a.children.startOnTerminal(req.Process, env, *req.Size)
	}
	if err != nil {
		return err
	}
	bs.last++
	b.about = sandbox.Background{Handle: bs.last, PID: b.child.pid, Label: req.Label, Terminal: b.terminal != nil, StartedAt: started}
	bs.all, reply.Background = append(bs.all, b), &b.about
	go b.keepOutput(req.Process.Timeout)
	return nil
}

func (b *background) keepOutput(timeout time.Duration) {
	stdout, stderr := &tail.Characters{To: stream{b.output, wire.Data}}, &tail.Characters{To: stream{b.output, wire.Stderr}}
	pipes := map[*os.File]io.Writer{b.child.stdout: stdout, b.child.stderr: stderr}
	if b.terminal != nil {
		defer b.terminal.close()
		pipes = map[*os.File]io.Writer{b.terminal.ours: stdout}
	}
	b.exit = b.child.finish(pipes, timeout)
	_, _ = stdout.Flush(), stderr.Flush() // A stream takes all.
	b.output.end()
	b.child.close()
}

// forgetEnded makes room for one more, and needs the lock.
func (bs *backgrounds) forgetEnded() {
	var endedBytes int
	for _, b := range bs.all {
		if _, kept, ended := b.output.measure(); ended {
			endedBytes += kept
		}
	}
	count := len(bs.all)
	bs.all = slices.DeleteFunc(bs.all, func(b *background) bool {
		_, kept, ended := b.output.measure()
		if !ended || count < sandbox.MaxBackground && endedBytes <= sandbox.KeptEndedOutput {
			return false
		}
		count, endedBytes = count-1, endedBytes-kept
		return true
	})
}

func (bs *backgrounds) list(conn *wire.Conn) (rest, error) {
	described := []sandbox.Background{}
	bs.mu.Lock()
	for _, b := range bs.all {
		described = append(described, b.describe())
	}
	bs.mu.Unlock()
	list, err := json.Marshal(described)
	if err != nil {
		return nil, err
	}
	return func() error { return conn.SendAll(bytes.NewReader(list)) }, nil
}

func (bs *backgrounds) find(handle int) *background {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if i := slices.IndexFunc(bs.all, func(b *background) bool { return b.about.Handle == handle }); i >= 0 {
		return bs.all[i]
	}
	return nil
}

// begin starts an operation on one of them.
func (bs *backgrounds) begin(conn *wire.Conn, req wire.Request, reply *wire.Reply) (rest, error) {
	b := bs.find(req.Handle)
	if b == nil {
		return nil, errors.New(wire.NoSuchProcess)
	}
	switch about := b.describe(); {
	case req.Op == wire.OpFollow:
		reader := b.output.from(req.Offset)
		reply.Offset = reader.offset
		return func() error { return b.follow(conn, reader, req.Patience) }, nil
	case req.Op == wire.OpSignal:
		return nil, b.signal(req.Signal)
	case about.Exit != nil:
		return nil, errors.New("the process has ended")
	case req.Op == wire.OpFeed:
		return func() error { return b.feed(conn, req.CloseInput) }, nil
	case b.terminal == nil || req.Size == nil:
		return nil, errors.New("the process has no terminal")
	}
	return nil, b.terminal.resize(*req.Size)
}

func (b *background) follow(conn *wire.Conn, reader *outputReader, patience time.Duration) error {
	defer reader.close()
	defer time.AfterFunc(patience, reader.stopAtPresent).Stop()
	go func() {
		_, _, _ = conn.ReadFrame() // The host sends nothing, so this returns when it leaves.
		reader.close()
	}()
	for kind, data := reader.next(); data != nil; kind, data = reader.next() {
		if err := conn.WriteFrame(kind, data); err != nil {
			return err
		}
	}
	about := b.describe()
	if reader.offset < about.Printed { // It ended just after the patience did, and its last words are for the next reader.
		about.Exit = nil
	}
	return conn.Send(about)
}

// signal does nothing to a process that has ended, whose PID may be another's.
func (b *background) signal(name string) error {
	number := unix.SignalNum(name)
	if number == 0 {
		return fmt.Errorf("there is no signal %q", name)
	}
	select {
	case <-b.child.exited:
	default:
		if number == syscall.SIGKILL {
			b.child.killSession()
		} else {
			_ = syscall.Kill(-b.child.pid, number) // It may have just ended.
		}
	}
	return nil
}

func (b *background) feed(conn *wire.Conn, closeInput bool) error {
	input, keys := b.child.stdin, io.Writer(b.child.stdin)
	if b.terminal != nil {
		input, keys = b.terminal.ours, b.terminal
	}
	_ = input.SetWriteDeadline(time.Now().Add(inputPatience)) // If it is closed, the write says so.
	content := &patientWriter{w: keys}
	if err := conn.ReceiveAll(content); err != nil {
		return err
	}
	var reply wire.Reply
	switch {
	case errors.Is(content.err, os.ErrDeadlineExceeded):
		reply.Error = fmt.Sprintf("the process took only the first %d bytes in %v, so it may not be reading its input", content.written, inputPatience)
	case content.err != nil:
		reply.Error = "the process's input is closed"
	case closeInput && b.terminal != nil:
		_, _ = keys.Write([]byte{'D' - '@'}) // Ctrl-D is a terminal's end of input.
	case closeInput:
		_ = input.Close() // It may be closed already.
	}
	return conn.Send(reply)
}
