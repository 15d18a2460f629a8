package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// JSON-RPC's error codes, and those that MCP's SDKs have made customary.
const (
	codeParse          = -32700
	codeInvalidRequest = -32600
	codeInternal       = -32603
	codeConnection     = -32000
	codeTimeout        = -32001
	codeCancelled      = -32800
)

const (
	maxBatch = 100
	// maxNameBytes bounds an id, a method and a progress token.
	maxNameBytes = 1024
)

type kind int

const (
	request kind = iota
	notification
	response
)

// message is one JSON-RPC message. Its bytes are relayed as they came, except
// for the id, so unknown fields and big numbers survive.
type message struct {
	// raw holds no line break.
	raw    []byte
	kind   kind
	method string
	// These are slices of raw, and nil when absent. id starts at raw[idAt].
	id, params, result jsontext.Value
	idAt               int
}

// withID returns the pieces of the message with another id, without copying.
func (m *message) withID(id []byte) [][]byte {
	return [][]byte{m.raw[:m.idAt], id, m.raw[m.idAt+len(m.id):]}
}

// rejection is a request that is refused with a JSON-RPC error as its HTTP body.
type rejection struct {
	status int
	id     jsontext.Value
	code   int
	text   string
}

func (r *rejection) Error() string { return r.text }

func reject(code int, format string, args ...any) *rejection {
	return &rejection{status: http.StatusBadRequest, code: code, text: fmt.Sprintf(format, args...)}
}

// errorReply returns a response of the gateway's own.
func errorReply(id jsontext.Value, code int, text string) *message {
	const start = `{"jsonrpc":"2.0","id":`
	if id == nil {
		id = jsontext.Value("null")
	}
	quoted, _ := jsontext.AppendQuote(nil, text) // Invalid UTF-8 is replaced, and reported needlessly.
	raw := fmt.Appendf(nil, `%s%s,"error":{"code":%d,"message":%s}}`, start, []byte(id), code, quoted)
	return &message{raw: raw, kind: response, idAt: len(start), id: raw[len(start) : len(start)+len(id)]}
}

// Both allow an escaped lone surrogate, which JavaScript writes when it cuts a
// string. A client may repeat no name at any depth, so that the gateway and the
// server can't read different values from one message.
var (
	fromClient = jsontext.AllowInvalidUTF8(true)
	fromServer = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
)

// parseMessages reads one message or a batch. It takes ownership of data.
func parseMessages(data []byte, options jsontext.Options) (messages []*message, batch bool, refused *rejection) {
	if !utf8.Valid(data) {
		return nil, false, reject(codeParse, "The message is not UTF-8.")
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), options)
	var err error
	if batch = decoder.PeekKind() == '['; batch {
		_, err = decoder.ReadToken()
	}
	for err == nil && (batch && decoder.PeekKind() != ']' || !batch && messages == nil) {
		if len(messages) == maxBatch {
			return nil, true, reject(codeInvalidRequest, "A batch may hold at most %d messages.", maxBatch)
		}
		var m *message
		m, err = readMessage(decoder, data)
		messages = append(messages, m)
	}
	if err == nil && batch {
		_, err = decoder.ReadToken()
	}
	if err == nil && len(bytes.Trim(data[decoder.InputOffset():], " \t\r\n")) > 0 {
		err = errors.New("more follows the message")
	}
	if refused, ok := errors.AsType[*rejection](err); ok {
		return nil, batch, refused
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && errors.Is(err, jsontext.ErrDuplicateName) {
		return nil, batch, reject(codeInvalidRequest, "The key %.100q appears twice in one object.", syntax.JSONPointer.LastToken())
	}
	if errors.Is(err, io.EOF) {
		return nil, batch, reject(codeParse, "The message is empty.")
	}
	if err != nil {
		return nil, batch, reject(codeParse, "The message is not valid JSON: %.300s.", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	if len(messages) == 0 {
		return nil, true, reject(codeInvalidRequest, "The batch is empty.")
	}
	// In valid JSON a line break is only ever white space. Stdio and events both
	// end a message at one.
	for _, lineBreak := range []byte("\n\r") {
		for rest := data; ; {
			i := bytes.IndexByte(rest, lineBreak)
			if i < 0 {
				break
			}
			rest[i], rest = ' ', rest[i+1:]
		}
	}
	return messages, batch, nil
}

var envelopeKeys = [...]string{"jsonrpc", "id", "method", "params", "result", "error"}

func readMessage(decoder *jsontext.Decoder, data []byte) (*message, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	if token.Kind() != '{' {
		return nil, reject(codeInvalidRequest, "A message must be a JSON object.")
	}
	start := int(decoder.InputOffset()) - 1
	m := &message{}
	var version, method, failure jsontext.Value
	fields := [len(envelopeKeys)]*jsontext.Value{&version, &m.id, &method, &m.params, &m.result, &failure}
	for decoder.PeekKind() != '}' {
		name, value, at, err := readMember(decoder, data)
		if err != nil {
			return nil, err
		}
		for i, key := range envelopeKeys {
			if !strings.EqualFold(name, key) {
				continue
			}
			// Some JSON libraries ignore case, and would take "Method" for "method".
			if name != key || *fields[i] != nil {
				return nil, reject(codeInvalidRequest, "The key %q must be spelled %q and appear once.", name, key)
			}
			if *fields[i] = value; key == "id" {
				m.idAt = at - start
			}
		}
	}
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	m.raw, m.method = data[start:decoder.InputOffset()], text(method)
	return m, m.classify(version, method, failure)
}

func (m *message) classify(version, method, failure jsontext.Value) error {
	// Some libraries write every field, with null in the unused ones.
	failed := failure != nil && failure.Kind() != 'n'
	usableID := m.id.Kind() == '"' || m.id.Kind() == '0'
	switch {
	case text(version) != "2.0":
		return reject(codeInvalidRequest, `A message must have "jsonrpc": "2.0".`)
	case len(m.id) > maxNameBytes || len(method) > maxNameBytes:
		return reject(codeInvalidRequest, "An id or a method may be at most %d bytes.", maxNameBytes)
	case method == nil:
		if m.kind = response; m.id == nil || !failed && m.result == nil || failed && m.result != nil && m.result.Kind() != 'n' {
			return reject(codeInvalidRequest, "A message must have a method, or an id with either a result or an error.")
		}
		if failed {
			m.result = nil
		}
	case m.method == "" || m.result != nil || failure != nil:
		return reject(codeInvalidRequest, "A request must have a method's name, and no result or error.")
	case m.params != nil && !strings.ContainsRune("{[n", rune(m.params.Kind())):
		return reject(codeInvalidRequest, "params must be an object.")
	case m.id == nil:
		m.kind = notification
	case !usableID:
		return reject(codeInvalidRequest, "A request's id must be a string or a number.")
	}
	return nil
}

// readMember reads a name and its value, which is a slice of data starting at at.
func readMember(decoder *jsontext.Decoder, data []byte) (name string, value jsontext.Value, at int, err error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return "", nil, 0, err
	}
	name = token.String()
	if value, err = decoder.ReadValue(); err != nil {
		return "", nil, 0, err
	}
	end := int(decoder.InputOffset())
	return name, data[end-len(value) : end], end - len(value), nil
}

// member returns an object's member by its exact name, and where it starts.
func member(object jsontext.Value, name string) (value jsontext.Value, at int) {
	if object.Kind() != '{' {
		return nil, 0
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(object), fromServer)
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() == '"' {
		var found string
		if found, value, at, err = readMember(decoder, object); found == name {
			return value, at
		}
	}
	return nil, 0
}

// lookup follows a path of members.
func lookup(value jsontext.Value, path ...string) jsontext.Value {
	for _, name := range path {
		value, _ = member(value, name)
	}
	return value
}

// text returns a JSON string's content, and "" for anything else.
func text(value jsontext.Value) string {
	if value.Kind() != '"' {
		return ""
	}
	unquoted, _ := jsontext.AppendUnquote(nil, value) // A lone surrogate becomes U+FFFD.
	return string(unquoted)
}

// identity makes an id or a token comparable, however its string was escaped.
// It is "" for one that is absent or too long.
func identity(value jsontext.Value) string {
	switch {
	case len(value) > maxNameBytes:
		return ""
	case value.Kind() == '"':
		return `"` + text(value)
	}
	return string(value)
}
