package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"bulkhead/internal/rawjson"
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
// returns only the outline, so that the call it answers can still be told. With an
// error it returns the unfinished line.
func (r *lineReader) next() (line []byte, tooLong bool, err error) {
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
