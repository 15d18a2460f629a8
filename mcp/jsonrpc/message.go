// Package jsonrpc is MCP's framing: messages, their parsing, and the lines that carry them.
//
// It promises that a message which it accepts can be read in only one way, that the work
// of reading one is bounded, and that an edit leaves every other byte as it came.
package jsonrpc

import (
	"bytes"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/rawjson"
)

// JSON-RPC's error codes, MCP's, those that its SDKs have made customary, and CodeDenied.
const (
	CodeParse          = -32700
	CodeInvalidRequest = -32600
	CodeNoMethod       = -32601
	CodeInvalidParams  = -32602
	CodeInternal       = -32603
	CodeConnection     = -32000
	CodeTimeout        = -32001
	CodeNoResource     = -32002
	CodeDenied         = -32003
	CodeHeaderMismatch = -32020
	CodeNoCapability   = -32021
	CodeNoRevision     = -32022
	CodeCancelled      = -32800
)

const (
	maxBatch = 100
	// MaxNameBytes bounds an id, a method and a progress token.
	MaxNameBytes = 1024
)

// Kind tells the three sorts of message apart.
type Kind int

// The kinds.
const (
	Request Kind = iota
	Notification
	Response
)

// Message is one JSON-RPC message, which never changes. Its bytes are relayed as
// they came but for what must differ, so unknown fields and big numbers survive.
type Message struct {
	// Raw holds no line break.
	Raw    []byte
	Kind   Kind
	Method string
	// These are slices of Raw, and nil when absent. A message has at most one of
	// the last three, its body. ID starts at Raw[idAt], and the body at Raw[bodyAt].
	ID, Params, Result, Error jsontext.Value
	idAt, bodyAt              int
	// Cause is what an error of Bulkhead's own stands for, if anything.
	Cause error
}

// compose returns a message of Bulkhead's own. id and method may be empty.
func compose(id jsontext.Value, method, field string, body jsontext.Value) *Message {
	m := &Message{Kind: Response, Method: method}
	raw := append(make([]byte, 0, len(id)+len(method)+len(body)+48), `{"jsonrpc":"2.0"`...)
	if id != nil {
		raw = append(raw, `,"id":`...)
		m.idAt, raw = len(raw), append(raw, id...)
	}
	if method != "" {
		raw = append(append(raw, `,"method":`...), rawjson.Quote(method)...)
		if m.Kind = Request; id == nil {
			m.Kind = Notification
		}
	}
	raw = append(raw, `,"`+field+`":`...)
	m.bodyAt, m.Raw = len(raw), append(append(raw, body...), '}')
	if id != nil {
		m.ID = m.Raw[m.idAt : m.idAt+len(id)]
	}
	*map[string]*jsontext.Value{"params": &m.Params, "result": &m.Result, "error": &m.Error}[field] = m.Raw[m.bodyAt : len(m.Raw)-1]
	return m
}

// Null is the id of a reply that has yet to be given its request's, and Empty an object with no members.
var (
	Null  = jsontext.Value("null")
	Empty = jsontext.Value("{}")
)

// NewRequest returns a request of Bulkhead's own.
func NewRequest(id jsontext.Value, method string, params jsontext.Value) *Message {
	return compose(id, method, "params", params)
}

// NewNotification returns a notification of Bulkhead's own.
func NewNotification(method string, params jsontext.Value) *Message {
	return compose(nil, method, "params", params)
}

// NewResult returns a reply of Bulkhead's own, whose id is Null.
func NewResult(result jsontext.Value) *Message { return compose(Null, "", "result", result) }

// For returns a copy of a request or a reply with another id.
func (m *Message) For(id jsontext.Value) *Message {
	edited := *m
	edited.Raw = bytes.Join(m.WithID(id), nil)
	if edited.ID = edited.Raw[m.idAt : m.idAt+len(id)]; m.bodyAt > m.idAt {
		edited.bodyAt += len(id) - len(m.ID)
	}
	if body := edited.bodyField(); *body != nil {
		*body = edited.Raw[edited.bodyAt : edited.bodyAt+len(*body)]
	}
	return &edited
}

// Body is its params, its result or its error.
func (m *Message) Body() jsontext.Value { return *m.bodyField() }

func (m *Message) bodyField() *jsontext.Value {
	switch {
	case m.Result != nil:
		return &m.Result
	case m.Error != nil:
		return &m.Error
	}
	return &m.Params
}

// WithBody returns the message with other params, or another result or error.
func (m *Message) WithBody(body jsontext.Value) *Message {
	edited := *m
	old := edited.bodyField()
	if *old == nil {
		end := len(m.Raw) - 1
		edited.Raw = bytes.Join([][]byte{m.Raw[:end], []byte(`,"params":`), body, m.Raw[end:]}, nil)
		edited.bodyAt = len(edited.Raw) - 1 - len(body)
	} else {
		edited.Raw = bytes.Join([][]byte{m.Raw[:m.bodyAt], body, m.Raw[m.bodyAt+len(*old):]}, nil)
		if m.idAt > m.bodyAt {
			edited.idAt += len(body) - len(*old)
		}
	}
	if *old = edited.Raw[edited.bodyAt : edited.bodyAt+len(body)]; m.ID != nil {
		edited.ID = edited.Raw[edited.idAt : edited.idAt+len(m.ID)]
	}
	return &edited
}

// WithNote adds Bulkhead's own words to an error's message, or to a tool's content.
func (m *Message) WithNote(note string) *Message {
	if m.Error != nil {
		return m.WithBody(rawjson.Set(m.Error, rawjson.Quote(m.ErrorText()+"\n"+note), "message"))
	}
	content := append(rawjson.Elements(rawjson.Get(m.Result, "content")), rawjson.Value(`{"type":"text","text":`+string(rawjson.Quote(note))+`}`))
	return m.WithBody(rawjson.Set(m.Result, rawjson.Array(content), "content"))
}

// Code is an error's code, or 0.
func (m *Message) Code() int {
	code, _ := strconv.Atoi(string(rawjson.Get(m.Error, "code")))
	return code
}

// ErrorText is an error's message, or "".
func (m *Message) ErrorText() string { return rawjson.Text(rawjson.Get(m.Error, "message")) }

// WithID returns the pieces of the message with another id, without copying.
func (m *Message) WithID(id []byte) [][]byte {
	return [][]byte{m.Raw[:m.idAt], id, m.Raw[m.idAt+len(m.ID):]}
}

// Identity makes an id or a token comparable, however its string was escaped.
// It is "" for one that is absent or too long.
func Identity(value jsontext.Value) string {
	switch {
	case len(value) > MaxNameBytes:
		return ""
	case value.Kind() == '"':
		return `"` + rawjson.Text(value)
	}
	return string(value)
}
