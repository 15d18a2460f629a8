package api

import (
	"encoding/json"
	"io"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/web/visit"
)

const keepAliveEvery = 15 * time.Second

// events is a reply in lines of JSON.
type events struct {
	visit   *visit.Visit
	over    chan struct{}
	keeping sync.WaitGroup
	begin   func()

	mu sync.Mutex
	to io.Writer
}

// newEvents returns a reply of which nothing is sent before its begin, which may be repeated. Its end must follow.
func newEvents(v *visit.Visit) *events {
	e := &events{visit: v, over: make(chan struct{}), to: visit.Stream{Visit: v, MediaType: "application/jsonl"}}
	e.begin = sync.OnceFunc(func() {
		_ = e.write(nil) // A failure shows at the next write.
		e.keeping.Go(e.keepAlive)
	})
	return e
}

func (e *events) write(line []byte) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	_, err := e.to.Write(line)
	return err
}

func (e *events) send(event any) error {
	line, err := json.Marshal(event)
	if err != nil {
		return err
	}
	return e.write(append(line, '\n'))
}

// keepAlive writes empty lines, for proxies that hang up on silence.
func (e *events) keepAlive() {
	for {
		select {
		case <-e.over:
			return
		case <-time.After(keepAliveEvery):
			_ = e.write([]byte("\n"))
		}
	}
}

// end sends the last line, or the error in its place. It returns an error that came before the reply began.
func (e *events) end(last any, err error) error {
	close(e.over)
	e.keeping.Wait()
	if !e.visit.Streamed {
		return err
	}
	if err != nil {
		last = map[string]fault.Problem{"error": e.visit.Explain(err).Problem()}
	}
	_ = e.send(last) // Nobody is left to tell if it fails.
	return nil
}

// textEvents sends each write as the text of a field.
type textEvents struct {
	*events
	field string
}

func (t textEvents) Write(p []byte) (int, error) {
	return len(p), t.send(map[string]string{t.field: string(p)})
}
