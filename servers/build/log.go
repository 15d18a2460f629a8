package build

import (
	"bytes"
	"fmt"
	"sync"
	"unicode/utf8"

	"bulkhead/internal/plaintext"
	"bulkhead/servers/store"
)

const (
	// logLimit is how much of the end of a build's log is kept.
	logLimit     = 1 << 20
	logLineLimit = 8 << 10
)

// Log holds the end of a running build's output as clean text. It takes
// whole lines, so that a character or a terminal sequence is never cut in two.
type Log struct {
	mu      sync.Mutex
	text    []byte
	dropped int64
	partial []byte
	grew    chan struct{}
}

// NewLog returns a log that goes on from what is stored of it.
func NewLog(stored store.BuildRow) *Log {
	return &Log{text: stored.Log, dropped: stored.LogOffset, grew: make(chan struct{})}
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.partial = append(l.partial, p...)
	end := bytes.LastIndexByte(l.partial, '\n') + 1
	if len(l.partial)-end > logLineLimit {
		end = len(l.partial)
	}
	if end > 0 {
		l.add(string(l.partial[:end]))
		l.partial = append(l.partial[:0], l.partial[end:]...)
	}
	return len(p), nil
}

// Step announces a stage of the build.
func (l *Log) Step(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.partial) > 0 {
		l.add(string(l.partial) + "\n")
		l.partial = nil
	}
	l.add("==> " + fmt.Sprintf(format, args...) + "\n")
}

func (l *Log) add(text string) {
	l.text = append(l.text, plaintext.Clean(text)...)
	if len(l.text) > logLimit {
		cut := runeStart(l.text, len(l.text)-logLimit)
		l.text, l.dropped = l.text[cut:], l.dropped+int64(cut)
	}
	close(l.grew)
	l.grew = make(chan struct{})
}

func (l *Log) Read(offset int64) (LogChunk, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	start := runeStart(l.text, int(min(max(offset-l.dropped, 0), int64(len(l.text)))))
	return LogChunk{Text: string(l.text[start:]), Offset: l.dropped + int64(start), Next: l.dropped + int64(len(l.text))}, l.grew
}

// runeStart returns the first character boundary at or after i.
func runeStart(text []byte, i int) int {
	for i < len(text) && !utf8.RuneStart(text[i]) {
		i++
	}
	return i
}

// LogChunk is a stretch of the log of a server's newest build.
type LogChunk struct {
	// Build identifies the build. Offsets start again from 0 when it changes.
	Build int64  `json:"build"`
	Text  string `json:"text"`
	// Offset is where Text starts. It is past the offset asked for when the
	// log outgrew its limit and lost its beginning.
	Offset int64 `json:"offset"`
	// Next is the offset to ask for next.
	Next int64 `json:"next_offset"`
	// Done says that the build is over and nothing follows Text.
	Done bool `json:"done"`
}
