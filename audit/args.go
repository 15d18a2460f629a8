package audit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
)

const (
	// MaxArgsBytes bounds the arguments in a record.
	MaxArgsBytes = 64 << 10
	// maxStringBytes bounds each string of arguments that are over MaxArgsBytes, so
	// that a long one doesn't push the others out.
	maxStringBytes = 1 << 10
	// maxArgsDepth leaves room, around a record, under the 64 levels at which the
	// strictest common JSON reader, .NET's, gives up.
	maxArgsDepth = 48
)

// keep returns arguments as a record keeps them, and its ArgsBytes. size is what Trim returned.
func keep(given json.RawMessage, size int64) (json.RawMessage, int64) {
	if len(given) == 0 {
		return nil, size
	}
	args := readable(given)
	if len(args) <= MaxArgsBytes && size == 0 {
		if compact := jsontext.Value(args).Clone(); compact.IsValid(jsontext.AllowDuplicateNames(true)) && compact.Compact() == nil {
			return json.RawMessage(compact), 0
		}
	}
	return shorten(args, maxStringBytes, MaxArgsBytes), cmp.Or(size, int64(len(given)))
}

// readable turns what common JSON readers refuse into a string of its own text: a list or
// an object that is nested too deep, and a number that no float holds. All else keeps its bytes.
func readable(args json.RawMessage) json.RawMessage {
	var out []byte
	copied := 0
	for in := jsontext.NewDecoder(bytes.NewBuffer(args), rawjson.Lenient); ; {
		kind := in.PeekKind()
		deep := (kind == '{' || kind == '[') && in.StackDepth() >= maxArgsDepth
		if !deep && kind != '0' {
			if _, err := in.ReadToken(); err != nil {
				break
			}
			continue
		}
		value, err := in.ReadValue()
		if err != nil {
			break
		}
		if _, err := strconv.ParseFloat(string(value), 64); err != nil {
			end := int(in.InputOffset())
			out, copied = append(append(out, args[copied:end-len(value)]...), rawjson.Quote(string(value))...), end
		}
	}
	if out == nil {
		return args
	}
	return append(out, args[copied:]...)
}

// Trim cuts very long arguments to several times what a record keeps, so that only
// that much has to be searched for secrets. size is the record's ArgsBytes.
func Trim(args json.RawMessage) (_ json.RawMessage, size int64) {
	const margin = 16
	if len(args) <= margin*MaxArgsBytes {
		return args, 0
	}
	return shorten(args, margin*maxStringBytes, margin*MaxArgsBytes), int64(len(args))
}

// shorten cuts each long string. If that is not enough, or args is not JSON, the
// result is one string with its start.
func shorten(args []byte, stringBytes, allBytes int) json.RawMessage {
	var out bytes.Buffer
	in, encoder := jsontext.NewDecoder(bytes.NewBuffer(args), rawjson.Lenient), jsontext.NewEncoder(&out, rawjson.Lenient)
	for int(encoder.OutputOffset()) <= allBytes {
		token, err := in.ReadToken()
		if errors.Is(err, io.EOF) && json.Valid(out.Bytes()) {
			return bytes.TrimSpace(out.Bytes())
		}
		if err == nil && token.Kind() == '"' {
			if text := token.String(); len(text) > stringBytes {
				token = jsontext.String(plaintext.Head(text, stringBytes) + "…")
			}
		}
		if err != nil || encoder.WriteToken(token) != nil {
			break
		}
	}
	// Quoting doubles the size at worst.
	quoted, _ := jsontext.AppendQuote(nil, plaintext.Head(string(args[:min(len(args), allBytes)]), allBytes/2-8)+"…")
	return quoted
}
