package session

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
)

func logLine(text string) *jsonrpc.Message {
	return jsonrpc.NewNotification(mcp.Log, rawjson.Set(nil, rawjson.Quote(text), "data"))
}

func TestAStreamResumesUntilItsEventsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kept atomic.Int64
		o := newOutbox(1<<20, &kept, true)
		first := o.read(&Stream{takesEvents: true, resumable: true, awaited: 1})
		o.offer(first.Stream, logLine("working"))
		seen, _, _ := first.Next()
		first.Close()
		o.push(first.Stream, Outgoing{IsReply: true, Pieces: jsonrpc.NewResult(jsonrpc.Empty).WithID([]byte("7"))})

		second, found := o.resume(seen.EventID, nil)
		if !found {
			t.Fatalf("%q can't be resumed", seen.EventID)
		}
		if reply, _, _ := second.Next(); !reply.Last || !bytes.Contains(bytes.Join(reply.Pieces, nil), []byte(`"id":7`)) || kept.Load() == 0 {
			t.Errorf("after the first event came %+v, with %d bytes kept", reply, kept.Load())
		}
		second.Close()
		time.Sleep(KeepFor)
		synctest.Wait()
		if _, found := o.resume(seen.EventID, nil); found || kept.Load() != 0 {
			t.Errorf("resumed after its time: %v, with %d bytes kept", found, kept.Load())
		}
	})
}

func TestASlowClientHoldsBackItsOwnServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutbox(1<<20, new(atomic.Int64), true)
		reader, _ := o.resume("", nil)
		large, offered := logLine(strings.Repeat("x", 1<<20)), 0
		for o.offer(nil, large) {
			offered++
		}
		var through atomic.Bool
		go func() {
			o.waitForRoom(nil)
			through.Store(true)
		}()
		if synctest.Wait(); offered != 9 || through.Load() {
			t.Errorf("%d MiB were queued, and the server went on: %v", offered, through.Load())
		}
		for range offered {
			reader.Next()
		}
		if synctest.Wait(); !through.Load() {
			t.Error("the server still waits for an empty queue")
		}
		o.close()
	})
}
