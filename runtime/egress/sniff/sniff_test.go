package sniff

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"bulkhead/internal/inorder"
)

var errOther = errors.New("another host")

func onlyGood(name string) error {
	if name != "good.test" {
		return errOther
	}
	return nil
}

func relayed(from io.Reader) (string, error) {
	var out strings.Builder
	err := Relay(&out, bufio.NewReader(from), onlyGood)
	return out.String(), err
}

// helloFor returns a real ClientHello, in records of at most size bytes.
func helloFor(name string, size int) string {
	client, server := net.Pipe()
	defer func() { _ = server.Close() }()
	go func() { _, _ = tls.Client(client, &tls.Config{ServerName: name}).Write(nil) }()
	record := make([]byte, 8192)
	n, _ := server.Read(record)
	var records []byte
	for message := record[recordHeader:n]; len(message) > 0; message = message[min(size, len(message)):] {
		length := min(size, len(message))
		records = append(append(records, recordHandshake, 3, 1, byte(length>>8), byte(length)), message[:length]...)
	}
	return string(records)
}

func http2For(names ...string) string {
	out := bytes.NewBufferString(http2.ClientPreface)
	var block bytes.Buffer
	frames, fields := http2.NewFramer(out, nil), hpack.NewEncoder(&block)
	for i, name := range names {
		block.Reset()
		_ = fields.WriteField(hpack.HeaderField{Name: ":authority", Value: name})
		_ = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: uint32(2*i + 1), BlockFragment: block.Bytes(), EndHeaders: true})
	}
	return out.String()
}

const (
	good    = "GET / HTTP/1.1\r\nHost: good.test\r\n\r\n"
	evil    = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n"
	post    = "POST / HTTP/1.1\r\nHost: good.test\r\n"
	upgrade = "GET / HTTP/1.1\r\nHost: good.test\r\nUpgrade: websocket\r\n\r\n"
	cipher  = "\x14\x03\x03\x00\x01\x01"
)

func streams() (passing, refused map[string]string) {
	return map[string]string{
			"TLS":                 helloFor("good.test", 8192) + cipher + "\x17\x03\x03\x00\x02hi",
			"TLS in fragments":    helloFor("good.test", 1),
			"TLS with a retry":    helloFor("good.test", 8192) + cipher + helloFor("good.test", 8192),
			"kept-alive requests": good + "\r\n" + good,
			"a request as a body": post + "Content-Length: 35\r\n\r\n" + evil + good,
			"chunks":              post + "Transfer-Encoding: chunked\r\n\r\n23;x\r\n" + evil + "\r\n0\r\nSum: 1\r\n\r\n" + good,
			"WebSocket":           upgrade + "\x81\x02hi\n",
			"HTTP/2":              http2For("good.test", "good.test"),
			"SSH":                 "SSH-2.0-client\r\n\x00\x00\x01",
			"SMTP":                "EHLO client\r\nDATA\r\n" + evil,
			"Redis":               "GET key\r\n",
			"PostgreSQL":          "\x00\x00\x00\x09\x00\x03\x00\x00\x00",
		}, map[string]string{
			"TLS":                  helloFor("evil.test", 8192),
			"TLS in fragments":     helloFor("evil.test", 1),
			"TLS after an alert":   "\x15\x03\x01\x00\x02\x01\x5a" + helloFor("evil.test", 8192),
			"TLS with a retry":     helloFor("good.test", 8192) + cipher + helloFor("evil.test", 8192),
			"a second request":     good + evil,
			"after a body":         post + "Content-Length: 2\r\n\r\nhi" + evil,
			"after an upgrade":     upgrade + evil,
			"after empty lines":    "\r\n\n" + evil,
			"two hosts":            post + "Host: evil.test\r\n\r\n",
			"a folded host":        post + " evil.test\r\n\r\n",
			"a whole URL":          "GET http://evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
			"HTTP/0.9":             "GET http://evil.test/\r\n",
			"CONNECT":              "CONNECT evil.test:443 HTTP/1.1\r\nHost: good.test\r\n\r\n",
			"a loose request line": "GET  /  http/1.1 \nHost: evil.test\n\n",
			"a long request line":  "GET /" + strings.Repeat("a", 2*maxHead) + " HTTP/1.1\r\nHost: evil.test\r\n\r\n",
			"two lengths":          post + "Content-Length: 40\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" + evil,
			"HTTP/2":               http2For("good.test", "evil.test"),
		}
}

func TestRelay(t *testing.T) {
	passing, refused := streams()
	for _, pace := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
		for name, stream := range inorder.Map(passing) {
			if got, err := relayed(pace(strings.NewReader(stream))); got != stream || err != nil {
				t.Errorf("%s came through as %.200q: %v", name, got, err)
			}
		}
		for name, stream := range inorder.Map(refused) {
			// A request line may pass, but not the newline that would make it one.
			got, err := relayed(pace(strings.NewReader(stream)))
			if _, after, _ := strings.Cut(got, "evil.test"); err == nil || len(got) == len(stream) || strings.Contains(after, "\n") {
				t.Errorf("%s came through as %.200q: %v", name, got, err)
			}
		}
	}
	for name, want := range inorder.Map(map[string]error{"good.test": nil, "evil.test": errOther}) {
		if _, err := relayed(iotest.OneByteReader(strings.NewReader(string(postgresGSS) + string(postgresTLS) + helloFor(name, 8192)))); !errors.Is(err, want) {
			t.Errorf("PostgreSQL's TLS to %s gave %v", name, err)
		}
	}
}

// FuzzRelay has net/http read what came through, as the host would.
func FuzzRelay(f *testing.F) {
	passing, refused := streams()
	for _, seeds := range []map[string]string{passing, refused} {
		for _, stream := range inorder.Map(seeds) {
			f.Add(stream)
		}
	}
	f.Fuzz(func(t *testing.T, stream string) {
		got, _ := relayed(strings.NewReader(stream))
		for host := bufio.NewReader(strings.NewReader(got)); ; {
			request, err := http.ReadRequest(host)
			if err != nil {
				return
			}
			if request.Host != "" && request.Host != "good.test" {
				t.Fatalf("the host got a request for %q", request.Host)
			}
			if _, err := io.Copy(io.Discard, request.Body); err != nil {
				return
			}
		}
	})
}
