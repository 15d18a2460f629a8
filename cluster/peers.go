package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"bulkhead/internal/fault"
	"bulkhead/internal/requestid"
	"bulkhead/internal/shard"
)

// passedHeader carries what the first front knew of a request. Only Peers reads it.
const passedHeader = "Bulkhead-Passed"

const (
	// maxHops is more than one for a request that meets a hand-over.
	maxHops     = 3
	dialTimeout = 2 * time.Second
	// stallTimeout is how long a client may go without reading a reply that is passed back.
	stallTimeout = time.Minute
	// A body of up to smallBody is read before it is passed on, and must come within bodyTimeout.
	smallBody   = 3 << 10
	bodyTimeout = 30 * time.Second
)

var errIncompleteBody = fault.New(fault.Malformed, "incomplete_body", "The request's body did not arrive in full.")

// peer is another front.
type peer struct {
	address string
	life    context.Context
	die     context.CancelFunc
}

func newPeer(address string) *peer {
	p := &peer{address: address}
	p.life, p.die = context.WithCancel(context.Background())
	return p
}

// newProxy speaks HTTP/1.1, which carries WebSockets, and where one slow stream holds up no other.
func newProxy(config *tls.Config) http.RoundTripper {
	return &http.Transport{
		DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, TLSClientConfig: config, TLSHandshakeTimeout: dialTimeout,
		MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute, DisableCompression: true,
	}
}

var silence = log.New(io.Discard, "", 0)

// passOn reports false, and has written nothing, if the other front could not be connected to.
func (f *Front) passOn(w http.ResponseWriter, r *http.Request, to *peer, of shard.Shard, hops int) (sent bool) {
	passed := url.Values{"shard": {string(of)}, "hops": {strconv.Itoa(hops + 1)}, "client": {r.RemoteAddr}, "id": {w.Header().Get(requestid.Header)}, "tls": {strconv.FormatBool(r.TLS != nil)}}
	trace := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(r.Context(), trace)
	passed.Set("trace", trace["traceparent"])
	reply := &patientReply{w, http.NewResponseController(w)}
	body, err := readSmall(r, reply.control)
	if err != nil {
		fault.Write(w, errIncompleteBody)
		return true
	}
	var connected atomic.Bool
	ctx, cancel := context.WithCancel(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}))
	defer cancel()
	defer context.AfterFunc(to.life, cancel)()
	again := r.WithContext(ctx)
	again.Body = io.NopCloser(r.Body) // It may be needed for another attempt.
	sent = true
	(&httputil.ReverseProxy{
		Transport: f.proxy, ErrorLog: silence, BufferPool: &buffers,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "https", to.address, r.In.URL.RawQuery
			if r.Out.Header.Set(passedHeader, passed.Encode()); body != nil {
				r.Out.Body = io.NopCloser(bytes.NewReader(body))
			}
		},
		ModifyResponse: func(r *http.Response) error {
			r.Header.Del(requestid.Header) // The reply has this front's.
			if r.Request.Method == http.MethodGet && (r.StatusCode == http.StatusSwitchingProtocols || strings.HasPrefix(r.Header.Get("Content-Type"), "text/event-stream")) {
				stop := context.AfterFunc(f.streams, cancel)
				context.AfterFunc(ctx, func() { stop() })
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			if sent = connected.Load(); sent {
				fault.Write(w, errReplyLost)
			}
		},
	}).ServeHTTP(reply, again)
	return sent
}

// readSmall returns a small body, which can still be read from r, or else nil. net/http sends a body that it knows
// to be in memory in one write with the headers, so that the other front is woken once for a call and not twice.
func readSmall(r *http.Request, control *http.ResponseController) ([]byte, error) {
	if r.ContentLength <= 0 || r.ContentLength > smallBody || r.Header.Get("Expect") != "" {
		return nil, nil
	}
	body := make([]byte, r.ContentLength)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // It fails only on a closed connection, as the read will.
	if _, err := io.ReadFull(r.Body, body); err != nil {
		return nil, err
	}
	_ = control.SetReadDeadline(time.Time{})
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body, nil
}

type bufferPool struct{ pool sync.Pool }

var buffers bufferPool

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put(&buffer) }

// patientReply gives up on a client that reads nothing, as the front that wrote the reply would.
type patientReply struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (p *patientReply) Write(data []byte) (int, error) {
	defer p.limit()()
	return p.ResponseWriter.Write(data)
}

func (p *patientReply) FlushError() error {
	defer p.limit()()
	return p.control.Flush()
}

func (p *patientReply) limit() (lift func()) {
	_ = p.control.SetWriteDeadline(time.Now().Add(stallTimeout))
	return func() { _ = p.control.SetWriteDeadline(time.Time{}) }
}

func (p *patientReply) Unwrap() http.ResponseWriter { return p.ResponseWriter }

// Peers serves what other fronts pass on. Its listener must admit only fronts.
func (f *Front) Peers() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		passed, _ := url.ParseQuery(r.Header.Get(passedHeader))
		hops, _ := strconv.Atoi(passed.Get("hops"))
		ctx := propagation.TraceContext{}.Extract(r.Context(), propagation.MapCarrier{"traceparent": passed.Get("trace")})
		r = r.WithContext(requestid.With(ctx, passed.Get("id")))
		r.Header.Del(passedHeader)
		w.Header().Set(requestid.Header, passed.Get("id"))
		if r.RemoteAddr = passed.Get("client"); passed.Get("tls") != "true" {
			r.TLS = nil
		}
		f.route(w, r, shard.Of(passed.Get("shard")), hops)
	})
}
