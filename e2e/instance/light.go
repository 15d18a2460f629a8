package instance

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
)

// Revision is the one that a Light speaks: the last that has sessions.
const Revision = "2025-11-25"

// Hello is the params of a Light's initialize.
const Hello = `{"protocolVersion":"` + Revision + `","capabilities":{},"clientInfo":{"name":"light","version":"1"}}`

// Light is an MCP session over Streamable HTTP that never retries, opens no stream unasked and
// costs little, so that under load it is not what is measured. It is safe for concurrent use.
type Light struct {
	URL, Key string
	session  string
	lastID   atomic.Int64
}

// Failure is a request that was answered with an error: an HTTP status, a JSON-RPC error or a tool's.
type Failure struct {
	Status int
	Text   string
}

func (f *Failure) Error() string { return fmt.Sprintf("%d: %.500s", f.Status, f.Text) }

// Open shakes hands.
func Open(ctx context.Context, url, key string) (*Light, error) {
	l := &Light{URL: url, Key: key}
	_, err := l.request(ctx, "initialize", Hello)
	if err == nil {
		_, _, err = l.exchange(ctx, http.MethodPost, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	}
	return l, err
}

// ID is the session's.
func (l *Light) ID() string { return l.session }

// Send makes one HTTP request in the session. The caller closes the response's body.
func (l *Light) Send(ctx context.Context, method, body string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, l.URL, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	if l.session != "" {
		request.Header["Mcp-Session-Id"], request.Header["Mcp-Protocol-Version"] = []string{l.session}, []string{Revision}
	}
	if l.Key != "" {
		request.Header["Authorization"] = []string{"Bearer " + l.Key}
	}
	return loopback.RoundTrip(request)
}

func (l *Light) exchange(ctx context.Context, method, body string) (http.Header, []byte, error) {
	response, err := l.Send(ctx, method, body)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = response.Body.Close() }() // It is read to its end.
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = &Failure{response.StatusCode, string(reply)}
	}
	return response.Header, reply, err
}

// Reply is what a Light reads of a JSON-RPC message.
type Reply struct {
	ID     int64
	Method string
	Error  *struct{ Message string }
	Result struct {
		IsError bool
		Content []struct{ Text string }
	}
}

// Text is a tool's result.
func (r Reply) Text() (string, error) {
	switch {
	case r.Error != nil:
		return "", &Failure{http.StatusOK, r.Error.Message}
	case len(r.Result.Content) == 0:
		return "", nil
	case r.Result.IsError:
		return "", &Failure{http.StatusOK, r.Result.Content[0].Text}
	}
	return r.Result.Content[0].Text, nil
}

// Request frames a JSON-RPC request.
func Request(id int64, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, id, method, params)
}

// ToolParams is the params of a tools/call. args is JSON.
func ToolParams(tool, args string) string { return `{"name":"` + tool + `","arguments":` + args + `}` }

func (l *Light) request(ctx context.Context, method, params string) (string, error) {
	reply, _, err := l.roundTrip(ctx, method, params)
	if err != nil {
		return "", err
	}
	return reply.Text()
}

// Ask returns the result of any request.
func (l *Light) Ask(ctx context.Context, method, params string) (json.RawMessage, error) {
	reply, message, err := l.roundTrip(ctx, method, params)
	var whole struct{ Result json.RawMessage }
	if err == nil {
		_, err = reply.Text()
	}
	if err == nil {
		err = json.Unmarshal(message, &whole)
	}
	return whole.Result, err
}

func (l *Light) roundTrip(ctx context.Context, method, params string) (_ Reply, message []byte, _ error) {
	id := l.lastID.Add(1)
	header, body, err := l.exchange(ctx, http.MethodPost, Request(id, method, params))
	if err != nil {
		return Reply{}, nil, err
	}
	if method == "initialize" {
		l.session = header.Get("Mcp-Session-Id")
	}
	messages := [][]byte{body}
	if strings.HasPrefix(header.Get("Content-Type"), "text/event-stream") {
		messages = nil
		for line := range bytes.Lines(body) {
			if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
				messages = append(messages, data)
			}
		}
	}
	for _, message := range messages {
		var reply Reply
		if json.Unmarshal(message, &reply) == nil && reply.ID == id && reply.Method == "" {
			return reply, message, nil
		}
	}
	return Reply{}, nil, fmt.Errorf("request %d got no reply in %.200q", id, body)
}

// Call calls a tool, and returns its result's text. args is JSON.
func (l *Light) Call(ctx context.Context, tool, args string) (string, error) {
	return l.request(ctx, "tools/call", ToolParams(tool, args))
}

// Close ends the session, if the server keeps any.
func (l *Light) Close(ctx context.Context) (err error) {
	if l.session != "" {
		_, _, err = l.exchange(ctx, http.MethodDelete, "")
	}
	return err
}

// HangUp closes the idle connections of all this package's clients.
func HangUp() { loopback.CloseIdleConnections() }
