package journal

import (
	"fmt"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyWholeLinesAreRead(t *testing.T) {
	path := Path(t.TempDir(), "a")
	expect := func(want string) {
		t.Helper()
		got := ""
		if must(t, Read(path, func(line []byte) { got += string(line) })); got != want {
			t.Errorf("read %q, want %q", got, want)
		}
	}
	f, err := Disk{}.Create(path, []byte("one\n"))
	must(t, err)
	_, err = f.WriteAt([]byte("a line that was cut short"), f.Size)
	must(t, err)
	expect("one\n")
	must(t, f.Append([]byte("two\n")))
	expect("one\ntwo\n")
	must(t, f.Close())

	f, err = Disk{}.Replace(path, []byte("three\n"))
	must(t, err)
	must(t, f.Append([]byte("four\n")))
	expect("three\nfour\n")
	must(t, f.Close())
}

func TestSegmentsAreListedInOrder(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{SegmentPath(dir, 10), SegmentPath(dir, 9), Path(dir, "named"), SegmentPath(dir, 8) + ".draft"} {
		f, err := Disk{}.Create(path, nil)
		must(t, err)
		must(t, f.Close())
	}
	if segments, err := Segments(dir); err != nil || fmt.Sprint(segments) != "[9 10]" {
		t.Errorf("got %v, %v", segments, err)
	}
}
