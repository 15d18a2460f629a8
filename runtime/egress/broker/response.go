package broker

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"bulkhead/internal/redact"
)

const (
	pieceSize  = 32 << 10
	maxCodings = 2
	// maxZstdWindow is the most that RFC 9659 lets a response need.
	maxZstdWindow = 8 << 20
	// maxMeasured is the largest body that is read ahead, to keep its Content-Length.
	maxMeasured = 128 << 10
)

var errBroken = refuse("The response was cut short, or its encoding is damaged.")

func (t *Transport) scrub(response *http.Response, found *redact.Set) error {
	header, host := response.Header, response.Request.URL.Host
	codings := strings.FieldsFunc(strings.ToLower(strings.Join(header["Content-Encoding"], ",")), func(r rune) bool { return r == ',' || r == ' ' })
	codings = slices.DeleteFunc(codings, func(coding string) bool { return coding == "identity" })
	// Judged before the search, which could change these headers.
	mediaType := strings.ToLower(header.Get("Content-Type"))
	sliced := response.StatusCode == http.StatusPartialContent &&
		(strings.HasPrefix(strings.ToLower(header.Get("Content-Range")), "bytes") || strings.HasPrefix(mediaType, "multipart/byteranges"))
	websocket := strings.EqualFold(header.Get("Upgrade"), "websocket") && header.Get("Sec-WebSocket-Extensions") == ""
	response.Status = strconv.Itoa(response.StatusCode) + " " + http.StatusText(response.StatusCode)
	scrubHeader(header, found)
	scrubHeader(response.Trailer, found)
	header.Del("Alt-Svc") // It points to QUIC, which gets nowhere.
	header.Del("Accept-Ranges")

	switch conn, upgraded := response.Body.(io.ReadWriteCloser); {
	case response.StatusCode == http.StatusSwitchingProtocols && upgraded && websocket:
		response.Body = newWebSocket(conn, found)
		return nil
	case response.StatusCode == http.StatusSwitchingProtocols:
		return refuse("%s switched to a protocol that can't be searched for secrets.", host)
	case sliced:
		return refuse("%s sent a range of bytes, which can't be searched for secrets.", host)
	case response.Request.Method == http.MethodHead || response.StatusCode == http.StatusNotModified || response.StatusCode == http.StatusNoContent:
		_ = response.Body.Close()
		response.Body, response.Trailer = http.NoBody, nil
		return nil
	case len(codings) > maxCodings || slices.ContainsFunc(codings, func(coding string) bool { return decoders[coding] == nil }),
		!slices.Contains([]string{"", "identity"}, header.Get("Grpc-Encoding")),
		strings.Contains(mediaType, "utf-16") || strings.Contains(mediaType, "utf-32"):
		return refuse("%s used an encoding that can't be searched for secrets.", host)
	}

	b := &body{response: response, raw: response.Body, codings: codings, stream: redact.Stream{Set: found}, release: func() {}}
	if slices.Contains(codings, "br") || slices.Contains(codings, "zstd") {
		select {
		case t.Decoders <- struct{}{}:
			b.release = sync.OnceFunc(func() { <-t.Decoders })
		case <-response.Request.Context().Done():
			return context.Cause(response.Request.Context())
		}
	}
	measure := len(codings) == 0 && response.ContentLength >= 0 && response.ContentLength <= maxMeasured &&
		len(response.Trailer) == 0 && !strings.HasPrefix(mediaType, "text/event-stream")
	response.Body, response.ContentLength = b, -1
	header.Del("Content-Encoding")
	header.Del("Content-Length")
	if measure {
		whole, err := io.ReadAll(b)
		if err != nil {
			return err
		}
		_ = b.Close()
		response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(whole)), int64(len(whole))
		header.Set("Content-Length", strconv.Itoa(len(whole)))
	}
	return nil
}

func scrubHeader(header http.Header, found *redact.Set) {
	for name, values := range header {
		if found.HasFold(name) {
			delete(header, name)
		}
		for i, value := range values {
			values[i] = found.String(value)
		}
	}
}

var decoders = map[string]func(io.Reader) (io.Reader, error){
	"gzip":   func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	"x-gzip": func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	"br":     func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
	// With a concurrency of 1 it starts no goroutine, and so needs no Close.
	"zstd": func(r io.Reader) (io.Reader, error) {
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	},
	// The standard says zlib, and some servers send bare deflate.
	"deflate": func(r io.Reader) (io.Reader, error) {
		buffered := bufio.NewReader(r)
		head, err := buffered.Peek(2)
		if err != nil {
			return nil, err
		}
		if head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
			return zlib.NewReader(buffered)
		}
		return flate.NewReader(buffered), nil
	},
}

// body decodes and searches a response as it arrives.
type body struct {
	response *http.Response
	raw      io.ReadCloser
	codings  []string
	release  func()

	decoded io.Reader
	stream  redact.Stream
	ready   []byte
	err     error
}

func (b *body) Read(p []byte) (int, error) {
	for len(b.ready) == 0 && b.err == nil && len(p) > 0 {
		n, err := b.readDecoded(p[:min(len(p), pieceSize)])
		ended := errors.Is(err, io.EOF)
		// After a failure, what was held back stays back: it may be most of a value.
		b.ready = b.stream.Append(nil, p[:n], ended)
		if ended {
			_, _ = io.CopyN(io.Discard, b.raw, pieceSize) // A decoder may stop short of the trailers.
			scrubHeader(b.response.Trailer, b.stream.Set)
			b.err = io.EOF
		} else if err != nil {
			b.err = errBroken
		}
	}
	n := copy(p, b.ready)
	if b.ready = b.ready[n:]; len(b.ready) > 0 {
		return n, nil
	}
	return n, b.err
}

// readDecoded opens the decoders late, since they wait for the body's first bytes.
func (b *body) readDecoded(p []byte) (_ int, err error) {
	if b.decoded == nil {
		b.decoded = b.raw
		for _, coding := range slices.Backward(b.codings) {
			if b.decoded, err = decoders[coding](b.decoded); err != nil {
				return 0, err
			}
		}
	}
	return b.decoded.Read(p)
}

func (b *body) Close() error {
	defer b.release()
	return b.raw.Close()
}
