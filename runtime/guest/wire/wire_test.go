package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"testing"
)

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

func FuzzHostileGuest(f *testing.F) {
	f.Add(bytes.Join([][]byte{frame(Data, "hi"), frame(End, "")}, nil))
	f.Add(bytes.Join([][]byte{frame(Stderr, "x"), frame(Message, `{"code":1}`)}, nil))
	f.Add([]byte{'d', 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, script []byte) {
		var output bytes.Buffer
		conn := NewConn(scripted{script: bytes.NewReader(script)})
		_ = conn.ReceiveOutput(&output, &output, new(Reply))
		if output.Len() > len(script) || cap(conn.payload) > MaxFrame {
			t.Fatalf("%d bytes became %d, in a buffer of %d", len(script), output.Len(), cap(conn.payload))
		}
	})
}
