package simulated

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/rpc"
)

// socketTo returns a socket whose other end is served until this one is closed, or life ends.
func socketTo(life context.Context, serve func(net.Conn)) (rpc.Descriptor, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	outer, inner := os.NewFile(uintptr(ends[0]), "outer"), os.NewFile(uintptr(ends[1]), "inner")
	conn, err := net.FileConn(inner)
	if err := errors.Join(err, inner.Close()); err != nil {
		return nil, errors.Join(err, outer.Close())
	}
	go func() {
		defer context.AfterFunc(life, func() { _ = conn.Close() })()
		serve(conn)
		_ = conn.Close()
	}()
	return outer, nil
}

// takeFile is a guest agent that lets a build write a file, and forgets it.
func takeFile(raw net.Conn) {
	conn := wire.NewConn(raw)
	var request wire.Request
	if conn.Receive(&request) != nil || request.Op != wire.OpWrite {
		_ = conn.Send(wire.Reply{Error: errNotSimulated.Error()}) // The front may have hung up.
	} else if conn.Send(wire.Reply{}) == nil && conn.ReceiveAll(io.Discard) == nil {
		_ = conn.Send(wire.Reply{})
	}
}

// server is an MCP server with two tools. echo returns its message, and recall the first message that it echoed, which
// shows that a session still has its own sandbox.
type server struct {
	mu    sync.Mutex
	first string
}

const tools = `{"tools":[{"name":"echo","inputSchema":{"type":"object"}},{"name":"recall","inputSchema":{"type":"object"}}]}`

func (s *server) serve(conn net.Conn) {
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		var r struct {
			ID     json.RawMessage
			Method string
			Params struct {
				ProtocolVersion, Name string
				Arguments             struct{ Message string }
			}
		}
		if json.Unmarshal(lines.Bytes(), &r) != nil || r.ID == nil {
			continue
		}
		outcome := `"error":{"code":-32601,"message":"Method not found"}`
		switch r.Method {
		case "initialize":
			outcome = fmt.Sprintf(`"result":{"protocolVersion":%q,"capabilities":{"tools":{}},"serverInfo":{"name":"simulated","version":"1"}}`, r.Params.ProtocolVersion)
		case "ping":
			outcome = `"result":{}`
		case "tools/list":
			outcome = `"result":` + tools
		case "tools/call":
			text, _ := json.Marshal(s.call(r.Params.Name, r.Params.Arguments.Message)) // It is a string.
			outcome = `"result":{"content":[{"type":"text","text":` + string(text) + `}]}`
		}
		if _, err := fmt.Fprintf(conn, "{\"jsonrpc\":\"2.0\",\"id\":%s,%s}\n", r.ID, outcome); err != nil {
			return
		}
	}
}

func (s *server) call(tool, message string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if tool == "recall" {
		return "First: " + s.first
	}
	if s.first == "" {
		s.first = message
	}
	return "Echo: " + message
}
