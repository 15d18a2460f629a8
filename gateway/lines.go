package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// lineReader splits a server's standard output into lines of a bounded size.
type lineReader struct {
	from  *bufio.Reader
	limit int
}

func newLineReader(from io.Reader, limit int) *lineReader {
	return &lineReader{bufio.NewReaderSize(from, 32<<10), limit}
}

// next returns the next line, which the caller owns. Of a line past the limit it
// returns only the outline, so that the call it answers can still be told.
func (r *lineReader) next() (line []byte, tooLong bool, err error) {
	var pieces [][]byte
	var over outline
	for size := 0; ; {
		piece, err := r.from.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		piece = bytes.TrimSuffix(piece, []byte("\n"))
		if size += len(piece); size > r.limit {
			for _, piece := range append(pieces, piece) {
				over.add(piece)
			}
			pieces, tooLong = nil, true
		} else {
			pieces = append(pieces, bytes.Clone(piece))
		}
		switch {
		case more:
			continue
		case err != nil && size == 0:
			return nil, false, err
		case tooLong:
			return over.text, true, nil
		case len(pieces) == 1:
			return pieces[0], false, nil
		}
		return bytes.Join(pieces, nil), false, nil
	}
}

const outlineLimit = 8 << 10

// outline reduces a JSON object of any size to its top level: nested values
// become empty, as do long strings. What is nested needn't be valid.
type outline struct {
	text              []byte
	depth             int
	inString, escaped bool
	// stringAt is where the open top-level string's content starts in text.
	stringAt int
	emptied  bool
}

func (o *outline) add(piece []byte) {
	for _, b := range piece {
		keep := o.depth <= 1
		switch {
		case o.inString:
			closes := b == '"' && !o.escaped
			o.inString, o.escaped = !closes, b == '\\' && !o.escaped
			if keep && !closes && (o.emptied || len(o.text)-o.stringAt > maxNameBytes) {
				o.text, o.emptied, keep = o.text[:o.stringAt], true, false
			}
		case b == '"':
			o.inString, o.emptied, o.stringAt = true, false, min(len(o.text)+1, outlineLimit)
		case b == '{' || b == '[':
			o.depth++
		case b == '}' || b == ']':
			o.depth--
			keep = o.depth <= 1
		}
		if keep && len(o.text) < outlineLimit {
			o.text = append(o.text, b)
		}
	}
}
