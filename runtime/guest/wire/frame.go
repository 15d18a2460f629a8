// Package wire is the protocol between the host and the guest agent.
//
// The host opens one connection per operation and sends a Request. The agent
// answers with a Reply, and the operation's own frames follow. Whatever the
// guest sends is hostile: frames are bounded here, and callers bound the time.
//
// A sleeping guest keeps the agent that it started with, so the host must go on
// speaking every released form of this protocol: add operations and fields, never change them.
//
// Both drivers already multiplex connections, by vsock or by passing sockets. A multiplexer such as yamux on
// top would only add a hand-over between goroutines to each call.
package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"
)

// Kind is a frame's first byte. Four bytes of length, big-endian, follow it.
type Kind byte

// The kinds of frame.
const (
	// Message holds one JSON value.
	Message Kind = 'm'
	// Data holds bytes of stdin, stdout or a file.
	Data Kind = 'd'
	// Stderr holds bytes of standard error.
	Stderr Kind = 'e'
	// End says that no more Data follows.
	End Kind = 'z'
)

const (
	// MaxFrame bounds a frame's payload. The largest is a process's environment.
	MaxFrame = 4 << 20
	// chunk is the most bytes that a writer puts in one frame.
	chunk      = 64 << 10
	headerSize = 5
)

// Conn reads and writes frames. One goroutine may read while any number write.
type Conn struct {
	net.Conn
	in      io.Reader
	payload []byte

	writing sync.Mutex
	out     []byte
}

// NewConn frames conn.
func NewConn(conn net.Conn) *Conn { return &Conn{Conn: conn, in: bufio.NewReader(conn)} }

// NewUnbuffered frames conn and never reads ahead, so that another reader can carry on after any frame.
func NewUnbuffered(conn net.Conn) *Conn { return &Conn{Conn: conn, in: conn} }

// Read reads unframed bytes, for an operation that ends in a raw stream.
func (c *Conn) Read(p []byte) (int, error) { return c.in.Read(p) }

// ReadFrame returns the next frame. Its payload is valid until the next call.
func (c *Conn) ReadFrame() (Kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.in, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > MaxFrame {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxFrame)
	}
	if int(size) > cap(c.payload) {
		c.payload = make([]byte, size)
	}
	if _, err := io.ReadFull(c.in, c.payload[:size]); err != nil {
		return 0, nil, err
	}
	return Kind(header[0]), c.payload[:size], nil
}

// WriteFrame sends one frame in one write: in a guest, each system call is dear.
func (c *Conn) WriteFrame(kind Kind, payload []byte) error {
	if len(payload) > MaxFrame {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", len(payload), MaxFrame)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	c.out = append(binary.BigEndian.AppendUint32(append(c.out[:0], byte(kind)), uint32(len(payload))), payload...)
	_, err := c.Write(c.out)
	return err
}

// Send writes v as a Message.
func (c *Conn) Send(v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return c.WriteFrame(Message, payload)
}

// Receive reads a Message into v.
func (c *Conn) Receive(v any) error {
	kind, payload, err := c.ReadFrame()
	if err != nil {
		return err
	}
	if kind != Message {
		return unexpected(kind)
	}
	return json.Unmarshal(payload, v)
}

// Writer returns a writer that sends frames of one kind.
func (c *Conn) Writer(kind Kind) io.Writer { return frameWriter{c, kind} }

type frameWriter struct {
	conn *Conn
	kind Kind
}

func (w frameWriter) Write(p []byte) (int, error) {
	for done := 0; done < len(p); done += chunk {
		if err := w.conn.WriteFrame(w.kind, p[done:min(done+chunk, len(p))]); err != nil {
			return done, err
		}
	}
	return len(p), nil
}

// SendAll sends r as Data frames, then End.
func (c *Conn) SendAll(r io.Reader) error {
	if _, err := io.Copy(c.Writer(Data), r); err != nil {
		return err
	}
	return c.WriteFrame(End, nil)
}

// ReceiveAll copies Data frames to w until End.
func (c *Conn) ReceiveAll(w io.Writer) error {
	for {
		kind, payload, err := c.ReadFrame()
		switch {
		case err != nil:
			return err
		case kind == End:
			return nil
		case kind != Data:
			return unexpected(kind)
		}
		if _, err := w.Write(payload); err != nil {
			return err
		}
	}
}

// ReceiveOutput copies Data and Stderr frames until a Message, which it reads into v.
func (c *Conn) ReceiveOutput(stdout, stderr io.Writer, v any) error {
	for {
		kind, payload, err := c.ReadFrame()
		if err != nil {
			return err
		}
		switch kind {
		case Data:
			_, err = stdout.Write(payload)
		case Stderr:
			_, err = stderr.Write(payload)
		case Message:
			return json.Unmarshal(payload, v)
		default:
			err = unexpected(kind)
		}
		if err != nil {
			return err
		}
	}
}

func unexpected(kind Kind) error { return fmt.Errorf("unexpected frame of kind %q", byte(kind)) }
