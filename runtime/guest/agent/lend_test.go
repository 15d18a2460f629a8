package agent

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"bulkhead/internal/tail"
	"bulkhead/runtime/guest"
)

// served is an agent in this process, the server's ends of its pipes, and the host's hold on it.
type served struct {
	*testing.T
	*guest.Server
	agent         *agent
	stdin, stdout *os.File
}

func serve(t *testing.T) *served {
	stdin, toServer, inErr := os.Pipe()
	fromServer, stdout, outErr := os.Pipe()
	pipes, err := newStdio(toServer, fromServer, false)
	s := &served{T: t, agent: &agent{server: &server{stdio: pipes, stderr: tail.New(1)}}, stdin: stdin, stdout: stdout}
	s.must(errors.Join(inErr, outErr, err))
	t.Cleanup(func() { _, _ = stdin.Close(), stdout.Close() })
	return s
}

func (s *served) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// attach is done by a host that has never met the guest, as after a wake.
func (s *served) attach() {
	s.Helper()
	s.Server = guest.NewServer(guest.NewClient(s.agent.dial), nil)
	s.must(s.Attach(s.Context()))
}

func (s *served) lend() *os.File {
	s.Helper()
	socket, err := s.Lend(s.Context())
	s.must(err)
	s.Cleanup(func() { _ = socket.Close() })
	return socket
}

func (s *served) say(w io.Writer, text string) {
	s.Helper()
	_, err := io.WriteString(w, text)
	s.must(err)
}

func (s *served) hear(r io.Reader, want string) {
	s.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil || string(got) != want {
		s.Fatalf("got %.40q, want %.40q: %v", got, want, err)
	}
}

func TestABorrowerCarriesOnAtTheExactByte(t *testing.T) {
	s := serve(t)
	s.say(s.stdout, "abcdef")
	s.attach()
	s.say(s.Stdio(), "1")
	s.hear(s.Stdio(), "a")

	socket := s.lend()
	if flags, err := unix.FcntlInt(socket.Fd(), unix.F_GETFL, 0); err != nil || flags&unix.O_NONBLOCK == 0 {
		t.Errorf("the socket blocks: %v", err)
	}
	s.say(socket, "23")
	s.hear(socket, "bc")
	s.must(socket.Close())
	s.Returned(2, 2)
	s.hear(s.Stdio(), "d")
	s.must(s.Detach(t.Context()))

	s.attach()
	socket = s.lend()
	s.say(socket, "4")
	s.hear(socket, "ef")
	s.hear(s.stdin, "1234")
}

func TestAServerOutlivesItsBorrowers(t *testing.T) {
	s := serve(t)
	s.attach()
	backlog := strings.Repeat("x", pipeBytes/2)
	s.say(s.stdout, "a"+backlog+"bc")
	dead := s.lend()
	s.say(dead, "1")
	s.hear(dead, "a")
	s.must(dead.Close())

	socket := s.lend()
	s.say(socket, "2")
	s.hear(socket, backlog)
	s.Returned(int64(len(backlog)), 1)
	s.must(errors.Join(s.Detach(t.Context()), s.Attach(t.Context())))

	// This one dies too, and the sandbox goes to sleep before another comes.
	dead = s.lend()
	s.say(dead, "3")
	s.hear(dead, "b")
	s.must(errors.Join(dead.Close(), s.Detach(t.Context()), s.Attach(t.Context())))
	s.say(s.Stdio(), "4")
	s.hear(s.Stdio(), "c")
	s.hear(s.stdin, "1234")
}

func TestABorrowerReadsTheLastWords(t *testing.T) {
	s := serve(t)
	s.attach()
	socket := s.lend()
	s.say(s.stdout, "goodbye")
	<-s.agent.server.stdio.end()
	s.Finish()
	if got, err := io.ReadAll(socket); err != nil || string(got) != "goodbye" {
		t.Errorf("the borrower read %q: %v", got, err)
	}
	if _, err := s.Lend(t.Context()); err == nil {
		t.Error("the stdio of a guest that has gone was lent")
	}
}

func TestLendWaitsForASnapshotToEnd(t *testing.T) {
	s := serve(t)
	s.attach()
	s.must(s.Detach(t.Context()))
	impatient, giveUp := context.WithCancel(t.Context())
	go giveUp()
	if _, err := s.Lend(impatient); !errors.Is(err, context.Canceled) {
		t.Fatalf("a detached server's stdio: %v", err)
	}
	attached := make(chan error, 1)
	go func() { attached <- s.Attach(t.Context()) }()
	s.say(s.lend(), "1")
	s.hear(s.stdin, "1")
	s.must(<-attached)
}
