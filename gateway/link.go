package gateway

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/contain"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
	"bulkhead/sandboxes"
	"bulkhead/tenants"
)

const (
	// exitGrace is how long one sign of a server's end waits for the other: its
	// exit explains a closed stdout, and its stdout may still hold a last reply.
	exitGrace = 2 * time.Second
	// maxChores bounds the gateway's own messages that wait for a server to read.
	maxChores = 256
)

// link is the gateway's hold on a process while it is awake. Three goroutines
// serve it: one writes the server's input, one reads its output, and one watches.
type link struct {
	process  *process
	upstream upstream
	record   *sandboxes.Entry
	// stdin takes whole lines. It is unbuffered, so a server that doesn't read
	// holds up its callers and costs no memory.
	stdin chan sentLine
	// chores takes the lines of those who can't wait, such as the reader.
	chores chan inputLine
	// closed is closed by close, deaf when a write fails, and drained once rest is set.
	closed, deaf, drained chan struct{}
	close                 func()
	// rest is the unfinished line at which the output ended.
	rest []byte
	// pausing is held while the upstream is put to sleep, which looks like its end.
	pausing sync.Mutex
	// replied is signalled by any reply, and suspected is set while one is overdue.
	replied   chan struct{}
	suspected atomic.Bool
	// lost belongs to whoever reads the output.
	lost []lostReply
}

// attach makes an upstream the process's. rest is where its output had got to.
func (p *process) attach(up upstream, record *sandboxes.Entry, rest []byte) *link {
	l := &link{
		process: p, upstream: up, record: record, stdin: make(chan sentLine), chores: make(chan inputLine, maxChores),
		closed: make(chan struct{}), deaf: make(chan struct{}), drained: make(chan struct{}), replied: make(chan struct{}, 1),
	}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	p.mu.Lock()
	p.link, p.record, p.asleep, p.failedWakes = l, record, nil, 0
	p.mu.Unlock()
	p.expose(up.Exposed())
	go l.write()
	go l.read(io.MultiReader(bytes.NewReader(rest), up.Stdio()))
	go l.watch()
	return l
}

// inputLine is the writes that make one line. A small one is a single write, and a large
// one is not copied.
type inputLine [][]byte

func asLine(pieces [][]byte) inputLine {
	pieces = append(pieces, []byte("\n"))
	if slices.ContainsFunc(pieces, func(piece []byte) bool { return len(piece) >= largeMessage }) {
		return slices.DeleteFunc(pieces, func(piece []byte) bool { return len(piece) == 0 })
	}
	return inputLine{bytes.Join(pieces, nil)}
}

// sentLine is a line whose sender waits for the server to take it.
type sentLine struct {
	writes inputLine
	// departure is nil unless the line is a request that goes on record.
	departure *departure
}

// send hands a line to the server, unless giveUp or the link's end comes first. d may be nil.
func (l *link) send(giveUp <-chan struct{}, d *departure, pieces ...[]byte) {
	select {
	case <-giveUp: // A request that was given up must not run by chance.
		return
	default:
	}
	select {
	case l.stdin <- sentLine{asLine(pieces), d}:
	case <-giveUp:
	case <-l.closed:
	}
}

// tell is send for a line that is dropped if the server has long stopped reading.
func (l *link) tell(pieces ...[]byte) {
	select {
	case l.chores <- asLine(pieces):
	default:
	}
}

func (l *link) write() {
	defer contain.Panic(l.process.fail)
	for err := error(nil); err == nil; {
		select {
		case chore := <-l.chores:
			err = l.upstream.Send(chore, nil)
		case sent := <-l.stdin:
			err = l.writeSent(sent)
		case <-l.closed:
			return
		}
	}
	close(l.deaf)
}

func (l *link) writeSent(sent sentLine) error {
	// What was told before it was sent goes first.
	for range len(l.chores) {
		if err := l.upstream.Send(<-l.chores, nil); err != nil {
			return err
		}
	}
	if sent.departure == nil {
		return l.upstream.Send(sent.writes, nil)
	}
	err := l.upstream.Send(sent.writes, sent.departure.leave)
	if err != nil {
		sent.departure.miss()
	}
	return err
}

// read relays the server's output until it ends.
func (l *link) read(output io.Reader) {
	defer close(l.drained)
	p := l.process
	defer contain.Panic(p.fail)
	limit := p.space.config.MaxMessageBytes
	lines := newLineReader(output, limit)
	for {
		// A shared server is never held back, or one caller could stall the others.
		if p.owner != nil {
			p.owner.waitForRoom(l.closed)
		}
		line, tooLong, err := lines.next()
		cost, answered := len(line), false
		switch {
		case tooLong:
			l.record.Note(fmt.Sprintf("bulkhead: dropped a line of more than %d bytes from stdout", limit))
			l.failCallOf(line, fmt.Sprintf("The server's reply is larger than the limit of %d bytes.", limit))
			cost = linesAtOnce / 2 * bytesPerLine
		case err != nil:
			l.rest = line
		default:
			answered = l.relay(line)
		}
		if err != nil {
			return
		}
		if !answered {
			l.pace(cost)
		}
	}
}

// relay reports whether the line answered a request.
func (l *link) relay(line []byte) (answered bool) {
	if len(bytes.TrimSpace(line)) == 0 {
		return false
	}
	messages, _, refused := parseMessages(line, fromServer)
	if refused != nil {
		l.note("stdout: ", line)
		var broken rawjson.Outline
		broken.Add(line[max(bytes.IndexByte(line, '{'), 0):]) // Something logged may have run into it.
		l.failCallOf(broken.Value(), "The server's reply can't be relayed. "+l.upstream.Mask(refused.text))
	}
	for _, m := range messages {
		// Queues count a message's own size, so it must not pin a padded line.
		if len(m.raw) < len(line)/2 {
			alone, _, _ := parseMessages(bytes.Clone(m.raw), fromServer)
			m = alone[0]
		}
		if body, changed := l.upstream.MaskBody(m.body()); changed {
			m = m.withBody(body)
		}
		if m.kind == response {
			signal(l.replied)
			answered = l.process.answered(l, m) || answered
			l.placeLostReplies()
		} else {
			l.receive(m)
		}
	}
	return answered
}

// note logs the start of what a server wrote. It masks before it cuts, or the cut
// could leave the first part of a secret.
func (l *link) note(label string, text []byte) {
	const shown, longestSecret = 1024, 4 * tenants.MaxExposedBytes // Escapes make one longer.
	l.record.Note(label + plaintext.Head(l.upstream.Mask(string(text[:min(len(text), shown+longestSecret)])), shown))
}

// watch ends the process when its server does.
func (l *link) watch() {
	defer contain.Panic(l.process.fail)
	reason := "The server closed its standard output."
	select {
	case <-l.closed:
	case <-l.upstream.Done():
	case <-l.drained:
	case <-l.deaf:
		reason = "The server closed its standard input."
	}
	l.pausing.Lock()
	defer l.pausing.Unlock()
	if l.await(l.upstream.Done()) {
		reason = l.upstream.Reason()
	}
	drained := l.await(l.drained)
	select {
	case <-l.closed:
		return
	default:
	}
	if drained {
		l.relay(l.rest)
	}
	l.process.end(reason)
}

func (l *link) await(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-l.closed:
	case <-time.After(exitGrace):
	}
	return false
}
