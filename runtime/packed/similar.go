package packed

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/cespare/xxhash/v2"

	"bulkhead/internal/sparse"
)

// gVisor leaves unused pages out of a checkpoint, so a page is seldom at its offset in the base. It is
// found by a few samples of its content, which also finds the page that it was before some writes.
const (
	samples     = 8
	sampleBytes = 64
	words       = pageBytes / 8
)

type page = [pageBytes]byte

var emptySample = xxhash.Sum64(make([]byte, sampleBytes))

// keysOf calls visit for each of a page's samples that isn't zeros.
func keysOf(p *page, visit func(key uint64)) {
	for i := range samples {
		if sum := xxhash.Sum64(p[i*(pageBytes/samples):][:sampleBytes]); sum != emptySample {
			visit(sum + uint64(i))
		}
	}
}

// eachPage calls visit for each page of a file that isn't zeros. The last is filled up with them.
func eachPage(file *os.File, visit func(number int64, p *page) error) error {
	return sparse.Blocks(file, func(offset int64, data []byte) error {
		number := offset / pageBytes
		for part := range slices.Chunk(data, pageBytes) {
			if len(part) < pageBytes {
				part = append(make([]byte, 0, pageBytes), part...)[:pageBytes]
			}
			if err := visit(number, (*page)(part)); err != nil {
				return err
			}
			number++
		}
		return nil
	})
}

// finder finds pages of a base. Whatever a guest wrote, it reads at most samples+2 of them for each question.
type finder struct {
	base  *os.File
	byKey map[uint64]int64
	// shift is how far the last page found was from its own place. The next is probably as far.
	shift       int64
	best, other *page
}

// newFinder takes a nil base for an empty one.
func newFinder(base *os.File) (*finder, error) {
	f := &finder{base: base, byKey: map[uint64]int64{}, best: new(page), other: new(page)}
	if base == nil {
		return f, nil
	}
	return f, eachPage(base, func(number int64, p *page) error {
		keysOf(p, func(key uint64) { f.byKey[key] = number })
		return nil
	})
}

// find returns the base's page that is most like p, or nil if none is worth it. like is good until the next call.
func (f *finder) find(number int64, p *page) (from int64, like *page, err error) {
	if f.base == nil {
		return 0, nil, nil
	}
	// A page's difference compresses worse than the page itself, unless it has at most half as many words.
	least := differingWords(p, new(page))/2 + 1
	tried := make([]int64, 0, samples+2)
	try := func(candidate int64) {
		if least == 0 || err != nil || candidate < 0 || slices.Contains(tried, candidate) {
			return
		}
		tried = append(tried, candidate)
		n, failed := f.base.ReadAt(f.other[:], candidate*pageBytes)
		if n < pageBytes {
			if !errors.Is(failed, io.EOF) {
				err = failed
			}
			return
		}
		if differing := differingWords(p, f.other); differing < least {
			f.best, f.other = f.other, f.best
			least, from, like = differing, candidate, f.best
		}
	}
	try(number + f.shift)
	try(number)
	keysOf(p, func(key uint64) {
		if candidate, known := f.byKey[key]; known {
			try(candidate)
		}
	})
	if like != nil {
		f.shift = from - number
	}
	return from, like, err
}

func differingWords(a, b *page) (n int) {
	if *a == *b {
		return 0
	}
	for i := range words {
		if binary.LittleEndian.Uint64(a[8*i:]) != binary.LittleEndian.Uint64(b[8*i:]) {
			n++
		}
	}
	return n
}
