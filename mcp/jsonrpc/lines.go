package jsonrpc

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/rawjson"
)

// LineReader splits a server's standard output into lines of a bounded size.
type LineReader struct {
	from  *bufio.Reader
	limit int
}

// NewLineReader reads lines of up to limit bytes.
func NewLineReader(from io.Reader, limit int) *LineReader {
	return &LineReader{bufio.NewReaderSize(from, 32<<10), limit}
}

// Next returns the next line, which the caller owns. Of a line past the limit it
// returns only the outline, so that the call it answers can still be told. With an
// error it returns the unfinished line.
func (r *LineReader) Next() (line []byte, tooLong bool, err error) {
	var pieces [][]byte
	var over rawjson.Outline
	for size := 0; ; {
		piece, err := r.from.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		piece = bytes.TrimSuffix(piece, []byte("\n"))
		if size += len(piece); size > r.limit {
			for _, piece := range append(pieces, piece) {
				over.Add(piece)
			}
			pieces, tooLong = nil, true
		} else {
			pieces = append(pieces, bytes.Clone(piece))
		}
		switch {
		case more:
			continue
		case tooLong:
			return over.Value(), true, err
		case len(pieces) == 1:
			return pieces[0], false, err
		}
		return bytes.Join(pieces, nil), false, err
	}
}

// ReadOutline reads as much of an outline as is whole. id is nil if the reply ends
// before it. Whole JSON that lacks "jsonrpc" is only something that the server logged.
func ReadOutline(outline []byte) (id rawjson.Value, isReply bool) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(outline), rawjson.Lenient)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return nil, false
	}
	versioned, answers := false, false
	for {
		token, err := decoder.ReadToken()
		if err != nil || token.Kind() == '}' {
			return id, answers && (versioned || err != nil)
		}
		name := token.String()
		versioned, answers = versioned || name == "jsonrpc", answers || name == "result" || name == "error" && versioned
		value, err := decoder.ReadValue()
		switch {
		case name == "method":
			return nil, false
		case err != nil:
			return id, answers
		// A number at the very end may have lost digits.
		case name == "id" && int(decoder.InputOffset()) < len(outline) && len(value) <= MaxNameBytes:
			id = value.Clone()
		}
	}
}
