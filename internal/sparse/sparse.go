// Package sparse works on files that are mostly holes, at the cost of their data alone.
package sparse

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"

	"bulkhead/internal/linux"
)

// extents calls visit for each run of data in file, in order.
func extents(file *os.File, visit func(offset, length int64) error) error {
	for offset := int64(0); ; {
		start, err := file.Seek(offset, linux.SeekData)
		if errors.Is(err, syscall.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		if offset, err = file.Seek(start, linux.SeekHole); err != nil {
			return err
		}
		if err := visit(start, offset-start); err != nil {
			return err
		}
	}
}

const (
	block  = 4096
	buffer = 64 * block
)

// Blocks calls visit for each run of blocks in file that are not all zero. Where a
// run is split depends on the filesystem, but the bytes at each offset don't.
func Blocks(file *os.File, visit func(offset int64, data []byte) error) error {
	buf := make([]byte, buffer)
	var next int64 // Rounding to blocks could make two extents overlap.
	return extents(file, func(start, length int64) error {
		for next = max(next, start-start%block); next < start+length; {
			want := min(buffer, (start+length-next+block-1)/block*block)
			n, err := file.ReadAt(buf[:want], next)
			if err != nil && !errors.Is(err, io.EOF) || n == 0 {
				return err
			}
			if err := visitRuns(next, buf[:n], visit); err != nil {
				return err
			}
			next += want
		}
		return nil
	})
}

var zeros [block]byte

func visitRuns(offset int64, data []byte, visit func(int64, []byte) error) error {
	for at := 0; at < len(data); at += block {
		start := at
		for at < len(data) && !bytes.HasPrefix(zeros[:], data[at:min(at+block, len(data))]) {
			at += block
		}
		if at > start {
			if err := visit(offset+int64(start), data[start:min(at, len(data))]); err != nil {
				return err
			}
		}
	}
	return nil
}

// Copy makes the empty file to a copy of from, with a hole for each block of zeros.
func Copy(to, from *os.File) error {
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if err := to.Truncate(info.Size()); err != nil {
		return err
	}
	return Blocks(from, func(offset int64, data []byte) error {
		_, err := to.WriteAt(data, offset)
		return err
	})
}
