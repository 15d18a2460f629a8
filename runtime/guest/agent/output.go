package agent

import (
	"slices"
	"sort"
	"sync"

	"bulkhead/runtime/guest/wire"
)

const (
	// pieceBytes is the size up to which writes to one stream are joined.
	pieceBytes = 32 << 10
	// pieceCost is what a piece takes beside its bytes, so that streams which take turns are bounded too.
	pieceCost = 64
)

// output keeps the end of a process's two streams, in the order that they were read. An offset
// counts the bytes of both. Nothing is dropped that a reader has yet to take: the process waits, as on a pipe.
type output struct {
	limit int

	mu      sync.Mutex
	changed *sync.Cond
	pieces  []piece
	size    int
	total   int64
	readers map[*outputReader]bool
	ended   bool
}

type piece struct {
	kind   wire.Kind
	offset int64
	data   []byte
}

func (p piece) end() int64 { return p.offset + int64(len(p.data)) }

func newOutput(limit int) *output {
	o := &output{limit: limit, readers: map[*outputReader]bool{}}
	o.changed = sync.NewCond(&o.mu)
	return o
}

// stream is the writer of one kind of frame.
type stream struct {
	*output
	kind wire.Kind
}

func (s stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.pieces) - 1; last >= 0 && s.pieces[last].kind == s.kind && len(s.pieces[last].data)+len(p) <= pieceBytes {
		s.pieces[last].data = append(s.pieces[last].data, p...)
	} else {
		s.pieces, s.size = append(s.pieces, piece{s.kind, s.total, slices.Clone(p)}), s.size+pieceCost
	}
	s.size, s.total = s.size+len(p), s.total+int64(len(p))
	s.changed.Broadcast()
	for s.size > s.limit && len(s.pieces) > 1 {
		if s.isAwaited(s.pieces[0]) {
			s.changed.Wait()
			continue
		}
		s.size -= len(s.pieces[0].data) + pieceCost
		s.pieces[0], s.pieces = piece{}, s.pieces[1:]
	}
	return len(p), nil
}

func (o *output) isAwaited(p piece) bool {
	for r := range o.readers {
		if r.offset < p.end() {
			return true
		}
	}
	return false
}

// change runs edit under the lock, and wakes all who wait.
func (o *output) change(edit func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	edit()
	o.changed.Broadcast()
}

// end comes after the last write.
func (o *output) end() { o.change(func() { o.ended = true }) }

func (o *output) measure() (printed int64, kept int, ended bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.total, o.size, o.ended
}

// outputReader must be closed.
type outputReader struct {
	*output
	offset int64
	// until is where it stops, or -1 for the end.
	until int64
}

// from returns a reader whose offset is the nearest that is kept.
func (o *output) from(offset int64) *outputReader {
	r := &outputReader{output: o, until: -1}
	o.change(func() {
		if o.readers[r], r.offset = true, min(max(offset, 0), o.total); len(o.pieces) > 0 {
			r.offset = max(r.offset, o.pieces[0].offset)
		}
	})
	return r
}

// next waits for more, and returns no bytes at the end.
func (r *outputReader) next() (wire.Kind, []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.offset == r.total && !r.ended && r.until < 0 {
		r.changed.Wait()
	}
	if r.offset == r.total || r.until >= 0 && r.offset >= r.until {
		return 0, nil
	}
	p := r.pieces[sort.Search(len(r.pieces), func(i int) bool { return r.pieces[i].end() > r.offset })]
	data := p.data[r.offset-p.offset:]
	r.offset = p.end()
	r.changed.Broadcast()
	return p.kind, data
}

// stopAtPresent has the reader end after what has been written so far.
func (r *outputReader) stopAtPresent() {
	r.change(func() {
		if r.until < 0 {
			r.until = r.total
		}
	})
}

func (r *outputReader) close() {
	r.change(func() {
		r.until = 0
		delete(r.readers, r)
	})
}
