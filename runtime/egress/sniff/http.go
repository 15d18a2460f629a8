package sniff

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

var (
	// likeRequest is all that a forgiving server might take for a request line,
	// HTTP/0.9 with a whole URL included. Only requestLine gets through.
	likeRequest = regexp.MustCompile(`(?is)^\s*\S+\s.*\sHTTP/\d|^\s*GET\s+https?://`)
	requestLine = regexp.MustCompile(`^([!-~]+) ([^\x00-\x20]+) HTTP/1\.([01])\r?$`)
	// likeLongRequest is the start of a line that is too long to judge by its end.
	likeLongRequest = regexp.MustCompile(`^\s*([A-Z-]+\s|$)`)
	chunkLine       = regexp.MustCompile(`^([0-9a-fA-F]{1,15})(;[ -~]*)?$`)
)

// http relays requests until one asks for an upgrade. If the client doesn't
// speak HTTP, it returns with nothing held back.
func (r relay) http() (upgraded bool, err error) {
	for requests := 0; ; requests++ {
		line, whole, err := r.firstLine()
		switch {
		case err != nil:
			return false, err
		case line == "PRI * HTTP/2.0\r":
			return false, r.http2()
		case whole && likeRequest.MatchString(line):
			if upgrade, err := r.request(line); upgrade || err != nil {
				return upgrade, err
			}
		case requests > 0 || len(line) >= maxHead && likeLongRequest.MatchString(line):
			return false, ErrUnreadable
		default:
			return false, nil
		}
	}
}

// firstLine passes on the first line that isn't empty, as it comes, since another
// protocol may wait for an answer halfway. Its newline, without which no HTTP
// server acts, stays unread.
func (r relay) firstLine() (_ string, whole bool, _ error) {
	var line []byte
	for len(line) < maxHead {
		if _, err := r.from.Peek(1); err != nil {
			return "", false, err
		}
		piece, _ := r.from.Peek(r.from.Buffered())
		if end := bytes.IndexByte(piece, '\n'); end >= 0 {
			piece, whole = piece[:end], true
		}
		line = append(line, piece...)
		if len(line) > 0 && !bytes.ContainsAny(line[:1], " \t\r") && !httpguts.IsTokenRune(rune(line[0])) {
			return "", false, nil
		}
		size := len(piece)
		if whole && len(bytes.TrimSpace(line)) == 0 {
			line, whole, size = nil, false, size+1
		}
		if _, err := io.CopyN(r.to, r.from, int64(size)); err != nil || whole {
			return string(line), whole, err
		}
	}
	return string(line), false, nil
}

// request relays the rest of a request, which must leave no doubt about where it
// ends: a request hidden in a body would go unchecked (RFC 9112, section 11.2).
func (r relay) request(line string) (upgrade bool, err error) {
	parts := requestLine.FindStringSubmatch(line)
	if parts == nil {
		return false, ErrUnreadable
	}
	_, _ = r.from.Discard(len("\n"))
	header, raw, err := r.fields()
	if err != nil {
		return false, err
	}
	names := header["Host"]
	if method, target := parts[1], parts[2]; method == http.MethodConnect {
		names = append(names, target)
	} else if target[0] != '/' && target != "*" {
		whole, err := url.Parse(target)
		if err != nil || whole.User != nil || whole.Host == "" {
			return false, ErrUnreadable
		}
		names = append(names, whole.Host)
	}
	for _, name := range names {
		if err := r.check(name); err != nil {
			return false, err
		}
	}
	lengths, codings := header["Content-Length"], header["Transfer-Encoding"]
	var length uint64
	if len(lengths) > 0 {
		length, err = strconv.ParseUint(lengths[0], 10, 63)
	}
	if err != nil || len(lengths)+len(codings) > 1 || len(codings) > 0 && (!strings.EqualFold(codings[0], "chunked") || parts[3] == "0") {
		return false, ErrUnreadable
	}
	if err := r.send(append([]byte("\n"), raw...)); err != nil {
		return false, err
	}
	if len(codings) > 0 {
		err = r.chunks()
	} else {
		_, err = io.CopyN(r.to, r.from, int64(length))
	}
	return header.Get("Upgrade") != "" || parts[1] == http.MethodConnect, err
}

// fields reads headers or trailers, and returns them also as they are to be sent.
func (r relay) fields() (http.Header, []byte, error) {
	header, raw := http.Header{}, []byte{}
	for {
		line, err := r.line(maxHead - len(raw))
		if raw = append(append(raw, line...), "\r\n"...); err != nil || line == "" {
			return header, raw, err
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, nil, ErrUnreadable
		}
		header.Add(name, strings.Trim(value, " \t"))
	}
}

func (r relay) line(limit int) (string, error) {
	var line []byte
	for len(line) < limit {
		c, err := r.from.ReadByte()
		if err != nil || c == '\n' {
			return strings.TrimSuffix(string(line), "\r"), err
		}
		line = append(line, c)
	}
	return "", ErrUnreadable
}

func (r relay) chunks() error {
	for {
		line, err := r.line(maxHead)
		if err != nil {
			return err
		}
		parts := chunkLine.FindStringSubmatch(line)
		if parts == nil {
			return ErrUnreadable
		}
		size, _ := strconv.ParseInt(parts[1], 16, 64)
		if err := r.send([]byte(line + "\r\n")); err != nil {
			return err
		}
		if _, err := io.CopyN(r.to, r.from, size); err != nil {
			return err
		}
		// A chunk ends with an empty line, and only the last may have fields before that.
		trailer, raw, err := r.fields()
		if err != nil {
			return err
		}
		if size > 0 && len(trailer) > 0 || trailer["Host"] != nil {
			return ErrUnreadable
		}
		if err := r.send(raw); err != nil || size == 0 {
			return err
		}
	}
}

// http2 relays HTTP/2 without TLS, whose preface has been read up to its first newline.
func (r relay) http2() error {
	const maxFrame, maxTable = 1 << 20, 64 << 10
	_, preface, _ := strings.Cut(http2.ClientPreface, "\r")
	if rest, err := r.from.Peek(len(preface)); err != nil || string(rest) != preface {
		return ErrUnreadable
	}
	if _, err := io.CopyN(r.to, r.from, int64(len(preface))); err != nil {
		return err
	}
	var held bytes.Buffer
	limited := &io.LimitedReader{R: io.TeeReader(r.from, &held)}
	frames := http2.NewFramer(nil, limited)
	frames.SetMaxReadFrameSize(maxFrame)
	frames.MaxHeaderListSize, frames.ReadMetaHeaders = maxHead, hpack.NewDecoder(4096, nil)
	frames.ReadMetaHeaders.SetAllowedMaxDynamicTableSize(maxTable)
	for {
		if _, err := r.from.Peek(1); err != nil {
			return err
		}
		limited.N = maxFrame + maxHead
		frame, err := frames.ReadFrame()
		if err != nil {
			return ErrUnreadable
		}
		if headers, ok := frame.(*http2.MetaHeadersFrame); ok {
			if headers.Truncated {
				return ErrUnreadable
			}
			for _, field := range headers.Fields {
				if field.Name == ":authority" || field.Name == "host" {
					if err := r.check(field.Value); err != nil {
						return err
					}
				}
			}
		}
		if _, err := held.WriteTo(r.to); err != nil {
			return err
		}
	}
}
