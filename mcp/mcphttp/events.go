package mcphttp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"bulkhead/internal/rawjson"
)

const (
	eventStream = "text/event-stream"
	// maxField bounds an event's id and its name.
	maxField = 1024
)

func isEventStream(response *http.Response) bool {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return response.StatusCode == http.StatusOK && mediaType == eventStream
}

// payload gathers one message. Past its own limit, or that of all that a Conn
// holds, it keeps only an outline.
type payload struct {
	limit    int
	buffered *atomic.Int64
	data     []byte
	outline  *rawjson.Outline
}

func (c *Conn) newPayload() *payload {
	return &payload{limit: c.config.MaxMessageBytes, buffered: &c.buffered}
}

func (p *payload) Write(piece []byte) (int, error) {
	if p.outline == nil {
		p.data = append(p.data, piece...)
		if p.buffered.Add(int64(len(piece))) > bufferedMessages*int64(p.limit) || len(p.data) > p.limit {
			outline := &rawjson.Outline{}
			outline.Add(p.data)
			p.reset()
			p.outline = outline
		}
	} else {
		p.outline.Add(piece)
	}
	return len(piece), nil
}

func (p *payload) reset() {
	p.buffered.Add(-int64(len(p.data)))
	p.data, p.outline = nil, nil
}

func (p *payload) tooLarge() error {
	return fmt.Errorf("sent more than the limit of %d bytes", p.limit)
}

// position is how far a stream has got, which outlasts its connections.
type position struct {
	lastID string
	// retry is how long the server asked to be left before a reconnection.
	retry time.Duration
}

// readEvents calls handle with the name of each event, whose data is then in
// data, until handle returns false or the stream ends.
func readEvents(body io.Reader, at *position, data *payload, handle func(name string) bool) {
	defer data.reset()
	lines := bufio.NewReader(&lineFeeds{from: body})
	name, id, hasData := "", at.lastID, false
	for {
		piece, err := lines.ReadSlice('\n')
		field, value, _ := bytes.Cut(bytes.TrimSuffix(bytes.TrimPrefix(piece, []byte("\uFEFF")), []byte("\n")), []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		isData := string(field) == "data"
		switch {
		case isData:
			if hasData {
				_, _ = data.Write([]byte("\n")) // A payload takes anything.
			}
			_, _ = data.Write(value)
			hasData = true
		case string(piece) == "\n":
			if at.lastID = id; (len(bytes.TrimSpace(data.data)) > 0 || data.outline != nil) && !handle(name) {
				return
			}
			data.reset()
			name, hasData = "", false
		case len(value) > maxField:
		case string(field) == "event":
			name = string(value)
		case string(field) == "id" && isVisible(string(value)):
			id = string(value)
		case string(field) == "retry":
			if ms, err := strconv.ParseUint(string(value), 10, 31); err == nil {
				at.retry = time.Duration(ms) * time.Millisecond
			}
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			if piece, err = lines.ReadSlice('\n'); isData {
				_, _ = data.Write(bytes.TrimSuffix(piece, []byte("\n")))
			}
		}
		if err != nil {
			return
		}
	}
}

// isVisible reports whether a server's text is safe to send back in a header.
func isVisible(text string) bool {
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' {
			return false
		}
	}
	return len(text) <= maxField
}

// lineFeeds turns each of the three line endings that events allow into one.
type lineFeeds struct {
	from    io.Reader
	afterCR bool
}

func (l *lineFeeds) Read(p []byte) (int, error) {
	n, err := l.from.Read(p)
	kept := 0
	for _, b := range p[:n] {
		skip := b == '\n' && l.afterCR
		if l.afterCR = b == '\r'; l.afterCR {
			b = '\n'
		}
		if !skip {
			p[kept] = b
			kept++
		}
	}
	return kept, err
}
