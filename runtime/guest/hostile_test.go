package guest

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/guest/wire"
)

// scripted is a connection to a guest that sends fixed bytes and ignores what it is sent.
type scripted struct {
	net.Conn
	script io.Reader
}

func (s scripted) Read(p []byte) (int, error)    { return s.script.Read(p) }
func (scripted) Write(p []byte) (int, error)     { return len(p), nil }
func (scripted) Close() error                    { return nil }
func (scripted) SetDeadline(time.Time) error     { return nil }
func (scripted) SetReadDeadline(time.Time) error { return nil }

// playing returns a client whose connections get the scripts in turn.
func playing(scripts ...[]byte) *Client {
	return NewClient(func(context.Context) (net.Conn, error) {
		if len(scripts) == 0 {
			return nil, io.EOF
		}
		conn := scripted{script: bytes.NewReader(scripts[0])}
		scripts = scripts[1:]
		return conn, nil
	})
}

func message(text string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{byte(wire.Message)}, uint32(len(text))), text...)
}

func TestTheLastWordsOfAGuestAreBounded(t *testing.T) {
	s := newStdio(nil)
	if err := s.attach(t.Context(), playing(append(message(`{}`), make([]byte, 3*maxLastWords)...))); err != nil {
		t.Fatal(err)
	}
	s.finish()
	if kept, _ := io.ReadAll(s); len(kept) != maxLastWords {
		t.Errorf("the host kept %d bytes, want %d", len(kept), maxLastWords)
	}
}

func TestNothingFollowsADetachThatFailed(t *testing.T) {
	for claimed, carriesOn := range inorder.Map(map[string]bool{"2": true, "3": false}) {
		c, s := playing(append(message(`{}`), "hi"...), append(message(`{"offset":`+claimed+`}`), message(`{}`)...), message(`{}`)), newStdio(nil)
		if err := s.attach(t.Context(), c); err != nil {
			t.Fatal(err)
		}
		if detached, attached := s.detach(t.Context(), c), s.attach(t.Context(), c); (detached == nil) != carriesOn || (attached == nil) != carriesOn {
			t.Errorf("a guest that sent 2 bytes and claims %s: detach: %v, attach: %v", claimed, detached, attached)
		}
	}
}

func TestAGuestThatNeverEndsItsLogIsNotWaitedFor(t *testing.T) {
	ours, theirs := net.Pipe()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	go func() {
		defer giveUp()
		agent := wire.NewConn(theirs)
		if agent.Receive(new(wire.Request)) != nil || agent.Send(wire.Reply{}) != nil {
			return
		}
		if kind, _, _ := agent.ReadFrame(); kind == wire.End {
			_ = agent.WriteFrame(wire.Stderr, []byte("so far"))
		}
	}()
	conns := []net.Conn{ours, scripted{script: bytes.NewReader(message(`{}`))}}
	s := NewServer(NewClient(func(context.Context) (conn net.Conn, _ error) {
		conn, conns = conns[0], conns[1:]
		return conn, nil
	}), nil)
	if err := s.Attach(t.Context()); err != nil {
		t.Fatal(err)
	}
	if s.EndLog(ctx); s.Stderr() != "so far" {
		t.Errorf("the log is %q", s.Stderr())
	}
}

func FuzzHostileStdio(f *testing.F) {
	f.Add(append(message(`{}`), "hello"...), append(message(`{"offset":5}`), message(`{}`)...))
	f.Add(append(message(`{}`), "hello"...), message(`{"offset":-9223372036854775808}`))
	f.Add(message(`{}`), message(`{"offset":9223372036854775807}`))
	f.Fuzz(func(t *testing.T, link, detach []byte) {
		c, s := playing(link, detach, link), newStdio(nil)
		if s.attach(t.Context(), c) != nil {
			return
		}
		_, _ = s.Read(make([]byte, 1))
		_, _ = s.detach(t.Context(), c), s.attach(t.Context(), c)
		s.finish()
		if rest, _ := io.ReadAll(s); len(rest) > len(link) {
			t.Fatalf("%d bytes became %d", len(link), len(rest))
		}
		if _, err := s.Write([]byte("a request")); err == nil {
			t.Fatal("a write to a guest that has gone did not fail")
		}
	})
}

// buggy stands for a parser that the next bytes make panic.
type buggy struct{}

func (buggy) Read([]byte) (int, error) { panic("a bug") }

func TestAPanicEndsOnlyItsOperationOrItsServer(t *testing.T) {
	replies := []io.Reader{buggy{}, io.MultiReader(bytes.NewReader(message(`{}`)), buggy{}), bytes.NewReader(message(`{}`))}
	c := NewClient(func(context.Context) (conn net.Conn, _ error) {
		conn, replies = scripted{script: replies[0]}, replies[1:]
		return conn, nil
	})
	if c.Ping(t.Context()) == nil {
		t.Error("an operation that panicked succeeded")
	}
	s := NewServer(c, nil)
	if err := s.Attach(t.Context()); err != nil {
		t.Fatal(err)
	}
	if <-s.Exited(); s.Exit().OK() {
		t.Error("a server whose log made a panic ended well")
	}
}
