package jsonrpc

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/rawjson"
)

// Both allow an escaped lone surrogate, which JavaScript writes when it cuts a
// string. A client may repeat no name at any depth, so that the gateway and the
// server can't read different values from one message.
var (
	fromClient = jsontext.AllowInvalidUTF8(true)
	fromServer = rawjson.Lenient
)

// ParseClient reads one message or a batch that a client sent. It takes ownership of data.
func ParseClient(data []byte) (messages []*Message, batch bool, refused *Rejection) {
	messages, batch, refused = parse(data, fromClient)
	for _, m := range messages {
		if len(m.Params) > len(`"":0,`)*maxParams && len(rawjson.Parse(m.Params)) > maxParams {
			return nil, batch, Reject(CodeInvalidRequest, "params may have at most %d members.", maxParams)
		}
	}
	return messages, batch, refused
}

// ParseServer is ParseClient for a server's line.
func ParseServer(line []byte) ([]*Message, *Rejection) {
	messages, _, refused := parse(line, fromServer)
	for i, m := range messages {
		// Queues count a message's own size, so it must not pin a padded line.
		if len(m.Raw) < len(line)/2 {
			alone, _, _ := parse(bytes.Clone(m.Raw), fromServer)
			messages[i] = alone[0]
		}
	}
	return messages, refused
}

func parse(data []byte, options jsontext.Options) (messages []*Message, batch bool, refused *Rejection) {
	if !utf8.Valid(data) {
		return nil, false, Reject(CodeParse, "The message is not UTF-8.")
	}
	if err := checkSize(data); err != nil {
		return nil, false, Reject(CodeInvalidRequest, "The message is too large to read: %v.", err)
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), options)
	var err error
	if batch = decoder.PeekKind() == '['; batch {
		_, err = decoder.ReadToken()
	}
	for err == nil && (batch && decoder.PeekKind() != ']' || !batch && messages == nil) {
		if len(messages) == maxBatch {
			return nil, true, Reject(CodeInvalidRequest, "A batch may hold at most %d messages.", maxBatch)
		}
		var m *Message
		m, err = readMessage(decoder, data)
		messages = append(messages, m)
	}
	if err == nil && batch {
		_, err = decoder.ReadToken()
	}
	if err == nil && len(bytes.Trim(data[decoder.InputOffset():], " \t\r\n")) > 0 {
		err = errors.New("more follows the message")
	}
	if refused, ok := errors.AsType[*Rejection](err); ok {
		return nil, batch, refused
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && errors.Is(err, jsontext.ErrDuplicateName) {
		return nil, batch, Reject(CodeInvalidRequest, "The key %.100q appears twice in one object.", syntax.JSONPointer.LastToken())
	}
	if errors.Is(err, io.EOF) {
		return nil, batch, Reject(CodeParse, "The message is empty.")
	}
	if err != nil {
		return nil, batch, Reject(CodeParse, "The message is not valid JSON: %.300s.", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	if len(messages) == 0 {
		return nil, true, Reject(CodeInvalidRequest, "The batch is empty.")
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

func readMessage(decoder *jsontext.Decoder, data []byte) (*Message, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	if token.Kind() != '{' {
		return nil, Reject(CodeInvalidRequest, "A message must be a JSON object.")
	}
	start := int(decoder.InputOffset()) - 1
	m := &Message{}
	var version, method jsontext.Value
	var starts [len(envelopeKeys)]int
	fields := [len(envelopeKeys)]*jsontext.Value{&version, &m.ID, &method, &m.Params, &m.Result, &m.Error}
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
				return nil, Reject(CodeInvalidRequest, "The key %q must be spelled %q and appear once.", name, key)
			}
			*fields[i], starts[i] = value, at-start
		}
	}
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	m.Raw, m.Method = data[start:decoder.InputOffset()], rawjson.Text(method)
	err = m.classify(version, method)
	m.idAt = starts[1]
	for i := 3; i < len(fields); i++ {
		if *fields[i] != nil {
			m.bodyAt = starts[i]
		}
	}
	return m, err
}

func (m *Message) classify(version, method jsontext.Value) error {
	// Some libraries write every field, with null in the unused ones.
	failed := m.Error != nil && m.Error.Kind() != 'n'
	usableID := m.ID.Kind() == '"' || m.ID.Kind() == '0'
	switch {
	case rawjson.Text(version) != "2.0":
		return Reject(CodeInvalidRequest, `A message must have "jsonrpc": "2.0".`)
	case len(m.ID) > MaxNameBytes || len(method) > MaxNameBytes:
		return Reject(CodeInvalidRequest, "An id or a method may be at most %d bytes.", MaxNameBytes)
	case method == nil:
		if m.Kind = Response; m.ID == nil || !failed && m.Result == nil || failed && m.Result != nil && m.Result.Kind() != 'n' {
			return Reject(CodeInvalidRequest, "A message must have a method, or an id with either a result or an error.")
		}
		if m.Params = nil; failed {
			m.Result = nil
		} else {
			m.Error = nil
		}
	case m.Method == "" || m.Result != nil || m.Error != nil:
		return Reject(CodeInvalidRequest, "A request must have a method's name, and no result or error.")
	case m.Params != nil && !strings.ContainsRune("{[n", rune(m.Params.Kind())):
		return Reject(CodeInvalidRequest, "params must be an object.")
	case m.ID == nil:
		m.Kind = Notification
	case !usableID:
		return Reject(CodeInvalidRequest, "A request's id must be a string or a number.")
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
