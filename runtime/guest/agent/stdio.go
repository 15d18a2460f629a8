package agent

import (
	"bytes"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
)

// pipeBytes is how far a server and the host may run ahead of each other.
const pipeBytes = 1 << 20

// none stands for a descriptor that isn't there.
const none = -1

// stdio joins the server's pipes to one connection of the host's after another.
type stdio struct {
	// stdin is the pipe's writing end.
	stdin int
	// sent is closed once the last of the server's output is on its way.
	sent     chan struct{}
	markSent func()

	mu      sync.Mutex
	stdout  int
	ended   bool
	link    int
	in, out lane
}

// newStdio takes over the pipes. A server that doesn't speak on them has no stdout.
func newStdio(stdin, stdout *os.File, splices bool) (_ *stdio, err error) {
	s := &stdio{stdout: none, link: none, sent: make(chan struct{})}
	s.in.splices, s.out.splices, s.markSent = splices, splices, sync.OnceFunc(func() { close(s.sent) })
	for fd, pipe := range map[*int]*os.File{&s.stdin: stdin, &s.stdout: stdout} {
		if pipe == nil {
			continue
		}
		if *fd, err = unpolled(pipe); err != nil {
			return nil, err
		}
		_, _ = unix.FcntlInt(uintptr(*fd), unix.F_SETPIPE_SZ, pipeBytes) // A smaller one only blocks sooner.
	}
	return s, nil
}

// attach makes conn the link, once its Reply has been sent.
func (s *stdio) attach(conn *wire.Conn, _ *wire.Reply) (rest, error) {
	s.mu.Lock()
	if s.link != none {
		s.mu.Unlock()
		return nil, errors.New("the server is already attached")
	}
	return func() error {
		defer s.mu.Unlock()
		link, err := unpolled(conn.Conn)
		if err != nil {
			return err
		}
		s.link, s.in.read, s.out.written = link, 0, 0
		s.in.start(s.stdin, link, func() {})
		s.sendOutput()
		return nil
	}, nil
}

// sendOutput needs s.mu held.
func (s *stdio) sendOutput() {
	link := s.link
	if link == none || s.stdout == none && !s.ended {
		return
	}
	s.out.start(link, s.stdout, func() {
		_ = unix.Shutdown(link, unix.SHUT_RDWR) // The host may have left.
		s.markSent()
	})
}

// detach takes in what the host wrote, and takes back what it has not read.
func (s *stdio) detach(conn *wire.Conn, hostWrote int64, reply *wire.Reply) (rest, error) {
	s.mu.Lock()
	if s.link == none {
		s.mu.Unlock()
		return nil, errors.New("the server is not attached")
	}
	s.in.stop()
	s.out.stop()
	s.in.bufferAll(s.link, hostWrote-s.in.read)
	reply.Offset = s.out.written
	return func() error {
		defer s.mu.Unlock()
		var unread bytes.Buffer
		err := errors.Join(conn.ReceiveAll(&unread), unix.Close(s.link))
		if s.link, s.out.buffered = none, append(unread.Bytes(), s.out.buffered...); err != nil {
			return err
		}
		return conn.Send(wire.Reply{})
	}, nil
}

func (s *stdio) probe() bool {
	sent, _ := unix.Write(s.stdin, []byte(wire.Probe)) // A server that is gone reads nothing.
	return sent > 0
}

func (s *stdio) inputRead() (bool, error) {
	left, err := unread(s.stdin)
	return left == 0, err
}

func (s *stdio) end() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out.stop()
	if s.stdout != none {
		left, _ := unread(s.stdout)
		s.out.bufferAll(s.stdout, int64(left))
		_ = unix.Close(s.stdout)
	}
	s.stdout, s.ended = none, true
	s.sendOutput()
	return s.sent
}

// unread returns how many bytes wait in a pipe, given either end.
func unread(pipe int) (int, error) { return unix.IoctlGetInt(pipe, unix.TIOCINQ) }
