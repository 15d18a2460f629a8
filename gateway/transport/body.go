package transport

import (
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"bulkhead/gateway/session"
	"bulkhead/internal/fault"
	"bulkhead/internal/gcpace"
	"bulkhead/mcp/jsonrpc"
)

// bodiesPerTenant is how many bodies of the largest size a tenant may have in
// memory at once.
const bodiesPerTenant = 8

// hurryFrom is how many bytes of large bodies a tenant has in memory before garbage is collected early. The checks
// copy each body, and the heap would otherwise grow to twice the size of them all.
const hurryFrom = 48 << 20

// body is a POST's messages. Their bytes count against the tenant until the
// handler and each call among them has released it.
type body struct {
	messages []*jsonrpc.Message
	batch    bool
	// inMemory is the tenant's count, size this body's part of it, and limit the most that one may have.
	inMemory    *atomic.Int64
	size, limit int64
	users       atomic.Int32
	// collect is set while the collector is hurried for its sake.
	collect func()
}

// Retain implements session.Body.
func (b *body) Retain() { b.users.Add(1) }

// Release implements session.Body.
func (b *body) Release() {
	if b.users.Add(-1) == 0 {
		if b.inMemory.Add(-b.size); b.collect != nil {
			go b.collect()
		}
	}
}

// readBody reads and parses a POST's body. The caller releases it.
func (x *exchange) readBody() (*body, error) {
	h := x.handler
	if mediaType, _, _ := mime.ParseMediaType(x.r.Header.Get("Content-Type")); mediaType != "application/json" {
		return nil, &jsonrpc.Rejection{Status: http.StatusUnsupportedMediaType, Code: jsonrpc.CodeConnection, Text: "A POST must have Content-Type: application/json."}
	}
	counter, found := h.bodyBytes.Load(x.sessions)
	if !found {
		counter, _ = h.bodyBytes.LoadOrStore(x.sessions, new(atomic.Int64))
	}
	b := &body{inMemory: counter.(*atomic.Int64), limit: int64(h.config.MaxMessageBytes)}
	b.Retain()
	control := http.NewResponseController(x.w)
	data, err := b.read(stallReader{x.r.Body, control, h.config.StallTimeout}, x.r.ContentLength)
	if err == nil {
		_ = control.SetReadDeadline(time.Time{}) // Left in place, it would end a long call.
		if refused := b.parse(x.sessions, data); refused != nil {
			err = refused
		} else if err = h.refuseIfDraining(b.requests()); err == nil {
			return b, nil
		}
	} else if _, known := errors.AsType[*fault.Error](err); !known {
		err = fault.New(fault.Malformed, "incomplete_body", "The request's body did not arrive in full.")
	}
	b.Release()
	return nil, err
}

// read takes a body of a known length into exactly that much memory.
func (b *body) read(from io.Reader, length int64) ([]byte, error) {
	if length < 0 {
		return io.ReadAll(io.TeeReader(from, b))
	}
	if err := b.charge(length); err != nil {
		return nil, err
	}
	data := make([]byte, length)
	_, err := io.ReadFull(from, data)
	return data, err
}

// Write charges for the next bytes of a body of unknown length.
func (b *body) Write(next []byte) (int, error) { return len(next), b.charge(int64(len(next))) }

func (b *body) charge(bytes int64) error {
	if bytes > b.limit-b.size {
		return fault.New(fault.TooLarge, "too_large", "A message may be at most %d bytes.", b.limit)
	}
	b.size += bytes
	all := b.inMemory.Add(bytes)
	if all > bodiesPerTenant*b.limit {
		busy := fault.New(fault.Throttled, "too_many_bytes", "This tenant has %d bytes of requests in flight, which is its limit.", bodiesPerTenant*b.limit)
		busy.RetryAfter = time.Second
		return busy
	}
	if all >= hurryFrom && b.size >= hurryFrom/16 && b.collect == nil {
		b.collect = gcpace.Hurry()
	}
	return nil
}

func (b *body) parse(tenant *session.Table, data []byte) (refused *jsonrpc.Rejection) {
	defer tenant.TakeTurn(len(data))()
	b.messages, b.batch, refused = jsonrpc.ParseClient(data)
	return refused
}

func (b *body) requests() (n int) {
	for _, m := range b.messages {
		if m.Kind == jsonrpc.Request {
			n++
		}
	}
	return n
}

// stallReader fails when a request's body stops arriving.
type stallReader struct {
	body    io.Reader
	control *http.ResponseController
	stall   time.Duration
}

func (r stallReader) Read(p []byte) (int, error) {
	_ = r.control.SetReadDeadline(time.Now().Add(r.stall)) // It fails only on a closed connection, as the read will.
	return r.body.Read(p)
}

// accepts reports which kinds of response a request can take.
func accepts(r *http.Request) (json, events bool) {
	ranges := r.Header.Values("Accept")
	if len(ranges) == 0 {
		return true, true
	}
	for item := range strings.SplitSeq(strings.Join(ranges, ","), ",") {
		mediaType, _, _ := strings.Cut(item, ";")
		switch strings.ToLower(strings.TrimSpace(mediaType)) {
		case "*/*":
			return true, true
		case "application/json", "application/*":
			json = true
		case "text/event-stream", "text/*":
			events = true
		}
	}
	return json, events
}
