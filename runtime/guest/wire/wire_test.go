package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func socketPair(t rapid.TB) (a, b net.Conn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	var conns [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "pair")
		if conns[i], err = net.FileConn(file); err != nil {
			t.Fatal(err)
		}
		_ = file.Close()
	}
	return conns[0], conns[1]
}

// cutAfter hangs up once it has written a number of bytes, in mid-frame if need be.
type cutAfter struct {
	net.Conn
	left int
}

func (c *cutAfter) Write(p []byte) (int, error) {
	if c.left -= len(p); c.left >= 0 {
		return c.Conn.Write(p)
	}
	n, _ := c.Conn.Write(p[:max(0, len(p)+c.left)])
	_ = c.Close()
	return n, io.ErrClosedPipe
}

func TestStreamSurvivesCutsAtAnyByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		host, agent := NewStream(), NewStream()
		var sent, got [2][]byte
		var transfers sync.WaitGroup
		link := func(hostCut, agentCut int) (ended func()) {
			a, b := socketPair(t)
			served := make(chan struct{})
			go func() {
				defer close(served)
				_ = agent.Serve(NewConn(&cutAfter{b, agentCut}))
				_ = b.Close()
			}()
			done, err := host.Connect(NewConn(&cutAfter{a, hostCut}))
			return func() {
				if err == nil {
					<-done
				}
				_ = a.Close()
				<-served
			}
		}
		const never = 1 << 40
		ended := link(never, never)
		host.Detach()
		ended()

		for i, s := range []*Stream{host, agent} {
			sent[i] = make([]byte, rapid.SampledFrom([]int{0, 1, chunk, window + 1, 2*window + 17}).Draw(t, "size"))
			_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(sent[i])
			transfers.Go(func() {
				_, _ = s.Write(sent[i])
				s.CloseWrite()
			})
			transfers.Go(func() { got[1-i], _ = io.ReadAll(s) })
		}
		for range rapid.IntRange(0, 6).Draw(t, "cuts") {
			ended := link(rapid.IntRange(0, window).Draw(t, "host cut"), rapid.IntRange(0, window).Draw(t, "agent cut"))
			host.Detach()
			ended()
		}
		ended = link(never, never)
		transfers.Wait()
		host.Detach()
		ended()
		if !bytes.Equal(got[0], sent[0]) || !bytes.Equal(got[1], sent[1]) {
			t.Fatalf("sent %d and %d bytes, and got %d and %d, or others", len(sent[0]), len(sent[1]), len(got[0]), len(got[1]))
		}
	})
}

// scripted is a guest that sends fixed bytes and ignores what it is sent.
type scripted struct {
	net.Conn
	script io.Reader
}

func (s scripted) Read(p []byte) (int, error)  { return s.script.Read(p) }
func (s scripted) Write(p []byte) (int, error) { return len(p), nil }
func (s scripted) Close() error                { return nil }

func frame(kind Kind, payload string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(payload))), payload...)
}

func TestAGuestCannotOutrunTheWindow(t *testing.T) {
	flood := append(frame(Message, `{}`), bytes.Repeat(frame(Data, string(make([]byte, chunk))), 3*window/chunk)...)
	s := NewStream()
	done, err := s.Connect(NewConn(scripted{script: bytes.NewReader(flood)}))
	if err != nil {
		t.Fatal(err)
	}
	<-done
	s.Finish()
	if kept, _ := io.ReadAll(s); len(kept) != window {
		t.Errorf("the host kept %d bytes, want the window of %d", len(kept), window)
	}
}

func FuzzHostileGuest(f *testing.F) {
	f.Add(bytes.Join([][]byte{frame(Message, `{"oldest":3,"received":9}`), frame(Data, "hi"), frame(End, "")}, nil))
	f.Add(bytes.Join([][]byte{frame(Message, `{"received":18446744073709551615}`), frame(ack, "\xff\xff\xff\xff\xff\xff\xff\xff")}, nil))
	f.Add(bytes.Join([][]byte{frame(Stderr, "x"), frame(Message, `{"code":1}`)}, nil))
	f.Add([]byte{'d', 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, script []byte) {
		var output bytes.Buffer
		conn := NewConn(scripted{script: bytes.NewReader(script)})
		_ = conn.ReceiveOutput(&output, &output, new(Reply))
		if output.Len() > len(script) || cap(conn.payload) > MaxFrame {
			t.Fatalf("%d bytes became %d, in a buffer of %d", len(script), output.Len(), cap(conn.payload))
		}

		s := NewStream()
		done, err := s.Connect(NewConn(scripted{script: bytes.NewReader(script)}))
		if err != nil {
			return
		}
		wrote := make(chan struct{})
		go func() {
			_, _ = s.Write([]byte("a request"))
			close(wrote)
		}()
		<-done
		s.Finish()
		<-wrote
		if kept, _ := io.ReadAll(s); len(kept) > len(script) {
			t.Fatalf("%d bytes became %d", len(script), len(kept))
		}
	})
}
