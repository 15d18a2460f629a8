package sparse

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

func TestCopyIsEqualAndStoresOnlyData(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		from, errFrom := os.Create(filepath.Join(dir, "from"))
		to, errTo := os.Create(filepath.Join(dir, "to"))
		defer func() { _, _ = from.Close(), to.Close() }()
		size := rapid.Int64Range(1, 3*buffer).Draw(t, "size")
		err := errors.Join(errFrom, errTo, from.Truncate(size))
		if rapid.Bool().Draw(t, "zeros are stored") {
			_, failed := from.Write(make([]byte, size))
			err = errors.Join(err, failed)
		}
		offsets := rapid.SliceOfN(rapid.Int64Range(0, size-1), 0, 8).Draw(t, "offsets")
		for _, offset := range offsets {
			_, failed := from.WriteAt([]byte{1}, offset)
			err = errors.Join(err, failed)
		}
		if err := errors.Join(err, Copy(to, from)); err != nil {
			t.Fatal(err)
		}
		want, _ := os.ReadFile(from.Name())
		if got, _ := os.ReadFile(to.Name()); !bytes.Equal(got, want) {
			t.Fatal("the copy differs")
		}
		// One more block may hold the filesystem's list of extents.
		if info, _ := to.Stat(); info.Sys().(*syscall.Stat_t).Blocks*512 > int64(len(offsets)+1)*block {
			t.Fatalf("%d bytes of data take %d sectors", len(offsets), info.Sys().(*syscall.Stat_t).Blocks)
		}
	})
}
