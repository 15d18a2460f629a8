package catalog

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/catalog/install"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/pool"
)

const (
	// inspectBytes bounds all that a server may write while it is inspected.
	inspectBytes = 16 << 20
	// inspectItems bounds each of its lists.
	inspectItems = 5000
	// inspectRevision is the newest revision that has a handshake. A server that
	// is probed with a later one may exit instead of refusing.
	inspectRevision = "2025-11-25"
	// exitGrace is how long after its stdout closes a server's exit is awaited,
	// because the exit is the better explanation.
	exitGrace = 2 * time.Second
)

var errTooMuchOutput = fmt.Errorf("it wrote more than %d MiB", inspectBytes>>20)

// inspect asks a running copy what it offers.
func inspect(parent context.Context, box *pool.Sandbox, limit time.Duration, log *buildLog) (Inspection, error) {
	ctx, cancel := context.WithTimeout(parent, limit)
	defer cancel()
	// Nothing else unblocks a read or a write on the copy's stdio.
	defer context.AfterFunc(ctx, box.Destroy)()
	inspection, stage, err := ask(ctx, newLineConn(box.Stdio(), log), log)
	if err == nil || parent.Err() != nil {
		return inspection, err
	}
	if ctx.Err() != nil {
		reason := fmt.Sprintf("The server did not answer %s within %v. It must speak MCP on its standard input and output.", stage, limit)
		return inspection, &install.Failure{Reason: reason, Stderr: box.Stderr()}
	}
	if _, refused := errors.AsType[*jsonrpc.Error](err); !refused {
		select {
		case <-box.Done():
			ended := box.Ended()
			return inspection, &install.Failure{Reason: fmt.Sprintf("%s It had not answered %s.", ended.Reason, stage), Stderr: ended.Stderr}
		case <-time.After(exitGrace):
		}
	}
	return inspection, &install.Failure{Reason: fmt.Sprintf("The server failed at %s: %v.", stage, err), Stderr: box.Stderr()}
}

// ask returns, with an error, the request that it was waiting on.
func ask(ctx context.Context, conn *lineConn, log *buildLog) (found Inspection, stage string, err error) {
	client := mcp.NewClient(&mcp.Implementation{Name: "bulkhead", Version: "1"}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
	session, err := client.Connect(ctx, conn, &mcp.ClientSessionOptions{ProtocolVersion: inspectRevision})
	if err != nil {
		return found, "initialize", err
	}
	defer func() { _ = session.Close() }() // The copy is about to be destroyed.

	hello := session.InitializeResult()
	found = Inspection{ProtocolVersion: hello.ProtocolVersion, Instructions: hello.Instructions, Tools: []Tool{}}
	if hello.ServerInfo != nil {
		found.ServerInfo = ServerInfo{plaintext.Head(hello.ServerInfo.Name, 256), plaintext.Head(hello.ServerInfo.Version, 256)}
	}
	if hello.Capabilities == nil {
		return found, "", nil
	}
	if hello.Capabilities.Tools != nil {
		if found.Tools, err = gather[Tool](session.Tools(ctx, nil)); err != nil {
			return found, "tools/list", err
		}
	}
	// Prompts and resources often need a backend that a build can't reach, so a
	// server may refuse to list them and still be useful.
	tolerate := func(stage string, err error) error {
		if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && ctx.Err() == nil || errors.Is(err, errTooManyItems) {
			if ok {
				err = refusal
			}
			log.step("%s is incomplete: %.500s", stage, err)
			return nil
		}
		return err
	}
	if hello.Capabilities.Prompts != nil {
		found.Prompts, err = gather[json.RawMessage](session.Prompts(ctx, nil))
		if err := tolerate("prompts/list", err); err != nil {
			return found, "prompts/list", err
		}
	}
	if hello.Capabilities.Resources != nil {
		found.Resources, err = gather[json.RawMessage](session.Resources(ctx, nil))
		if err := tolerate("resources/list", err); err != nil {
			return found, "resources/list", err
		}
	}
	return found, "", nil
}

var errTooManyItems = fmt.Errorf("it lists more than %d entries", inspectItems)

// gather reads every page of a list, converting each item through its JSON.
func gather[Out, In any](items iter.Seq2[*In, error]) ([]Out, error) {
	all := []Out{}
	for item, err := range items {
		if err != nil {
			return all, err
		}
		if len(all) == inspectItems {
			return all, errTooManyItems
		}
		if item == nil {
			continue
		}
		data, err := json.Marshal(item)
		var out Out
		if err := errors.Join(err, json.Unmarshal(data, &out)); err != nil {
			return all, err
		}
		all = append(all, out)
	}
	return all, nil
}

// lineConn is MCP's stdio transport, except that a line that is no message goes
// to the log: go-sdk's own gives up at the first.
type lineConn struct {
	stdin    io.Writer
	messages chan jsonrpc.Message
	// err is set before messages is closed.
	err   error
	done  <-chan struct{}
	close context.CancelFunc
}

func newLineConn(stdio io.ReadWriter, log io.Writer) *lineConn {
	open, cancel := context.WithCancel(context.Background())
	conn := &lineConn{stdin: stdio, messages: make(chan jsonrpc.Message), done: open.Done(), close: cancel}
	go func() {
		defer close(conn.messages)
		conn.err = conn.pump(&io.LimitedReader{R: stdio, N: inspectBytes}, log)
	}()
	return conn
}

func (c *lineConn) pump(stdout *io.LimitedReader, log io.Writer) error {
	lines := bufio.NewReader(stdout)
	for {
		line, err := lines.ReadBytes('\n')
		if stdout.N == 0 {
			return errTooMuchOutput
		}
		if line = bytes.TrimSpace(line); len(line) > 0 {
			if message, invalid := jsonrpc.DecodeMessage(line); invalid != nil {
				_, _ = fmt.Fprintf(log, "stdout: %s\n", line[:min(len(line), 1024)]) // The log can't fail.
			} else {
				select {
				case c.messages <- message:
				case <-c.done:
					return io.EOF
				}
			}
		}
		if err != nil {
			return err
		}
	}
}

func (c *lineConn) Connect(context.Context) (mcp.Connection, error) { return c, nil }

func (c *lineConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message, ok := <-c.messages:
		if !ok {
			return nil, c.err
		}
		return message, nil
	case <-c.done:
		return nil, io.EOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *lineConn) Write(_ context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err == nil {
		_, err = c.stdin.Write(append(line, '\n'))
	}
	return err
}

func (c *lineConn) Close() error {
	c.close()
	return nil
}

func (c *lineConn) SessionID() string { return "" }
