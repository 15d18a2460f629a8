package packed

import (
	"bytes"
	"cmp"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/zstd"
)

// In format 2, a file is its pages that aren't zeros, in batches, and each may be told as a page of the
// file's base. Every number is eight bytes, big-endian:
//
//	(count, kind, length, body)…, then three zeros, then the XXH64 of all the pages
//
// A body is zstd or plain, as its kind says. It has count entries, and then a page of bytes for each
// that isn't a copy. This is a stored format.
const (
	pageBytes  = 4096
	batchPages = 256
	entryBytes = 3 * 8
	maxBody    = batchPages * (entryBytes + pageBytes)
	maxPage    = math.MaxInt64/pageBytes - batchPages

	// zstdBudget is how much of a stream gets zstd. The rest has only S2, which is some times
	// quicker, so a sandbox with much new memory sleeps and wakes no slower for it.
	zstdBudget = 16 << 20
)

// The kinds of body.
const (
	plainBody = iota
	zstdBody
)

// How an entry's page is made.
const (
	// fresh is its bytes.
	fresh = iota
	// copied is the base's page.
	copied
	// changed is its bytes XOR the base's page.
	changed
)

type batchHead struct{ Count, Kind, Length int64 }

// entry counts its pages from one after the last entry's in the batch, or from 0. So a run repeats one entry.
type entry struct{ How, Page, From int64 }

// ErrBase is wrapped by the error for a base that is missing, or is not what it was.
var ErrBase = errors.New("its base is missing or damaged")

var errMalformed = errors.New("its pages are malformed")

// Neither can fail with these options.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(2*maxBody))
		return d
	})
)

// differ writes the files of one stream.
type differ struct {
	to     io.Writer
	budget int
	// These are of the batch that is being filled.
	entries            []entry
	nextPage, nextFrom int64
	pages              []byte

	body, squeezed []byte
}

// write takes "" for no base.
func (d *differ) write(path, basePath string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // It is only read.
	var base *os.File
	if basePath != "" {
		if base, err = os.Open(basePath); err != nil {
			return err
		}
		defer func() { _ = base.Close() }() // So is this.
	}
	similar, err := newFinder(base)
	if err != nil {
		return err
	}
	sum := xxhash.New()
	err = eachPage(file, func(number int64, p *page) error {
		_, _ = sum.Write(p[:]) // It never fails.
		from, like, err := similar.find(number, p)
		if d.add(number, p, from, like); err != nil || len(d.entries) < batchPages {
			return err
		}
		return d.flush()
	})
	if err == nil && len(d.entries) > 0 {
		err = d.flush()
	}
	return cmp.Or(err, writeRun(d.to, nil, 0, 0, 0, int64(sum.Sum64())))
}

func (d *differ) add(number int64, p *page, from int64, like *page) {
	e := entry{How: fresh, Page: number - d.nextPage}
	if d.nextPage = number + 1; like != nil {
		e.How, e.From, d.nextFrom = copied, from-d.nextFrom, from+1
	}
	if like == nil || *like != *p {
		d.pages = append(d.pages, p[:]...)
		if added := d.pages[len(d.pages)-pageBytes:]; like != nil {
			e.How = changed
			subtle.XORBytes(added, added, like[:])
		}
	}
	d.entries = append(d.entries, e)
}

func (d *differ) flush() error {
	d.body, _ = binary.Append(d.body[:0], binary.BigEndian, d.entries) // They have a fixed size.
	d.body = append(d.body, d.pages...)
	body, kind, count := d.body, int64(plainBody), int64(len(d.entries))
	if d.budget > 0 {
		d.budget -= len(body)
		if d.squeezed = encoder().EncodeAll(body, d.squeezed[:0]); len(d.squeezed) < len(body) {
			body, kind = d.squeezed, zstdBody
		}
	}
	d.entries, d.pages, d.nextPage, d.nextFrom = d.entries[:0], d.pages[:0], 0, 0
	return writeRun(d.to, body, count, kind, int64(len(body)))
}

// joiner reads the files of one stream.
type joiner struct {
	from                io.Reader
	stored, body, pages []byte
}

func newJoiner(from io.Reader) *joiner {
	return &joiner{from, make([]byte, maxBody), make([]byte, maxBody), make([]byte, batchPages*pageBytes)}
}

// read writes the next file, which has size bytes. It takes "" for no base.
func (j *joiner) read(file io.WriterAt, size int64, basePath string) error {
	var base io.ReaderAt = bytes.NewReader(nil)
	if basePath != "" {
		opened, err := os.Open(basePath)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBase, err)
		}
		defer func() { _ = opened.Close() }() // It is only read.
		base = opened
	}
	sum := xxhash.New()
	for {
		entries, own, err := j.next(size)
		if err != nil {
			return err
		}
		if len(entries) == 0 {
			break
		}
		pages := j.pages[:len(entries)*pageBytes]
		if err := assemble(pages, entries, own, base); err != nil {
			return err
		}
		_, _ = sum.Write(pages) // It never fails.
		err = eachRun(entries, func(last, e entry) bool { return e.Page == last.Page+1 }, func(start, end int) error {
			_, err := file.WriteAt(pages[start*pageBytes:end*pageBytes], entries[start].Page*pageBytes)
			return err
		})
		if err != nil {
			return err
		}
	}
	var want uint64
	if err := binary.Read(j.from, binary.BigEndian, &want); err != nil {
		return err
	}
	if sum.Sum64() != want { // age vouches for all else.
		return fmt.Errorf("%w: %s is not as it was", ErrBase, basePath)
	}
	return nil
}

// next returns a batch's entries, with their pages counted from 0, and its bytes. After the last there are none.
func (j *joiner) next(size int64) (entries []entry, own []byte, err error) {
	var head batchHead
	if err := binary.Read(j.from, binary.BigEndian, &head); err != nil || head == (batchHead{}) {
		return nil, nil, err
	}
	if head.Count < 1 || head.Count > batchPages || head.Length < 0 || head.Length > maxBody || head.Kind != plainBody && head.Kind != zstdBody {
		return nil, nil, errMalformed
	}
	body := j.stored[:head.Length]
	if _, err = io.ReadFull(j.from, body); err == nil && head.Kind == zstdBody {
		body, err = decoder().DecodeAll(body, j.body[:0])
	}
	if err != nil {
		return nil, nil, err
	}
	entries = make([]entry, head.Count)
	used, err := binary.Decode(body, binary.BigEndian, entries)
	if err != nil {
		return nil, nil, errMalformed
	}
	var nextPage, nextFrom int64
	wanted := 0
	for i := range entries {
		e := &entries[i]
		if e.Page += nextPage; e.How != fresh {
			e.From += nextFrom
			nextFrom = e.From + 1
		}
		if e.How != copied {
			wanted += pageBytes
		}
		if e.How < fresh || e.How > changed || e.Page < nextPage || e.Page > maxPage || e.Page*pageBytes >= size || e.From < 0 || e.From > maxPage {
			return nil, nil, errMalformed
		}
		nextPage = e.Page + 1
	}
	if own = body[used:]; len(own) != wanted {
		return nil, nil, errMalformed
	}
	return entries, own, nil
}

// assemble fills in a page for each entry.
func assemble(pages []byte, entries []entry, own []byte, base io.ReaderAt) error {
	follows := func(last, e entry) bool { return last.How != fresh && e.How != fresh && e.From == last.From+1 }
	err := eachRun(entries, follows, func(start, end int) (err error) {
		if entries[start].How != fresh {
			_, err = base.ReadAt(pages[start*pageBytes:end*pageBytes], entries[start].From*pageBytes)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBase, err)
	}
	for i, e := range entries {
		switch p := pages[i*pageBytes:][:pageBytes]; e.How {
		case fresh:
			own = own[copy(p, own):]
		case changed:
			own = own[subtle.XORBytes(p, p, own):]
		}
	}
	return nil
}

// eachRun calls visit for each longest run of entries in which each follows the last.
func eachRun(entries []entry, follows func(last, e entry) bool, visit func(start, end int) error) error {
	for start, end := 0, 1; start < len(entries); end++ {
		if end == len(entries) || !follows(entries[end-1], entries[end]) {
			if err := visit(start, end); err != nil {
				return err
			}
			start = end
		}
	}
	return nil
}
