package agent

import (
	"bytes"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"bulkhead/runtime/guest/wire"
)

func TestOutputIsWholeForAReaderAndBoundedWithoutOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 2000).Draw(t, "limit")
		writes := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 1, 300), 1, 60).Draw(t, "writes")
		kindOf := func(data []byte) wire.Kind { return []wire.Kind{wire.Data, wire.Stderr}[data[0]%2] }
		drain := func(r *outputReader) (all, kinds []byte) {
			defer r.close()
			for kind, data := r.next(); data != nil; kind, data = r.next() {
				all, kinds = append(all, data...), append(kinds, bytes.Repeat([]byte{byte(kind)}, len(data))...)
			}
			return all, kinds
		}
		var want, wantKinds []byte
		for _, data := range writes {
			want, wantKinds = append(want, data...), append(wantKinds, bytes.Repeat([]byte{byte(kindOf(data))}, len(data))...)
		}
		o := newOutput(limit)
		first := o.from(0)
		go func() {
			for _, data := range writes {
				_, _ = stream{o, kindOf(data)}.Write(data)
			}
			o.end()
		}()
		if got, kinds := drain(first); !bytes.Equal(got, want) || !bytes.Equal(kinds, wantKinds) {
			t.Fatalf("a reader from the start got %d of %d bytes, or their streams mixed", len(got), len(want))
		}
		asked := rapid.Int64Range(0, int64(len(want))).Draw(t, "offset")
		late := o.from(asked)
		start := late.offset
		if got, _ := drain(late); start < asked || !bytes.Equal(got, want[start:]) || len(got) > max(limit, pieceBytes) {
			t.Fatalf("a reader from %d began at %d, and got %d of %d bytes", asked, start, len(got), len(want))
		}
	})
}

func TestAReaderThatLeavesLetsTheProcessGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutput(10)
		r := o.from(0)
		go func() {
			for range 3 {
				_, _ = stream{o, wire.Data}.Write(make([]byte, pieceBytes))
			}
			o.end()
		}()
		synctest.Wait()
		if _, _, ended := o.measure(); ended {
			t.Fatal("the process did not wait for its reader")
		}
		r.close()
		synctest.Wait()
		if printed, kept, ended := o.measure(); !ended || printed != 3*pieceBytes || kept != pieceBytes+pieceCost {
			t.Fatalf("printed %d, kept %d, ended %v", printed, kept, ended)
		}
	})
}
