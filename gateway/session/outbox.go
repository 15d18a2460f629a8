package session

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
)

const (
	// maxQueued is how many bytes may wait for a session's clients before its own
	// server is held back, and a shared server's notifications are dropped.
	maxQueued = 4 << 20
	// queuedReplies is how many replies of the largest size may wait beyond that.
	queuedReplies = 4
	// A session keeps its newest events within these limits. Replies are not
	// counted in the bytes, but against the tenant.
	maxKept      = 256
	maxKeptBytes = 1 << 20
	// keptReplies is how many of the largest size a tenant may have kept.
	keptReplies = 8
	// KeepFor is how long an event is kept for its stream to be resumed.
	KeepFor = 5 * time.Minute
	// listenerPrefix starts the name of a session's own stream.
	listenerPrefix = "get"
)

// Outgoing is a message on its way to a client.
type Outgoing struct {
	// Pieces is nil for the end of a cancelled call, and for an event that only
	// gives a stream its first id.
	Pieces            [][]byte
	IsReply, IsResult bool
	// Status and Cause say how an error is put if it is a whole HTTP response.
	Status int
	Cause  error

	// These are set as it passes through its stream.
	Last     bool
	EventID  string
	stream   *Stream
	sequence int
	keptAt   time.Time
}

// Size is that of its pieces.
func (o Outgoing) Size() (n int) {
	for _, piece := range o.Pieces {
		n += len(piece)
	}
	return n
}

// Stream is a queue of messages for a client, which one HTTP response at a time
// reads. Its outbox's mutex guards all but the first two fields.
type Stream struct {
	// takesEvents says that it can carry more than replies.
	takesEvents, resumable bool

	// A stream ends when it awaits no more replies, unless it is endless.
	awaited int
	endless bool
	// name is set once it has sent an event with an id.
	name string
	// ready wakes the response that reads it, and is nil while none does.
	ready chan struct{}
	queue []Outgoing
	// pushed and popped are the sequence numbers of the last in and the last out.
	pushed, popped int
}

// outbox is all that is on its way to one session's client.
type outbox struct {
	maxMessageBytes int
	// keptReplyBytes is the tenant's.
	keptReplyBytes *atomic.Int64
	// listener takes what belongs to no call.
	listener *Stream
	// room is signalled when queued shrinks.
	room chan struct{}

	mu     sync.Mutex
	closed bool
	// queued counts the bytes that wait in streams for their readers.
	queued int
	// kept are the events that a resumed stream may need, oldest first.
	kept      []Outgoing
	keptTimer *time.Timer
}

func newOutbox(maxMessageBytes int, keptReplyBytes *atomic.Int64, resumable bool) *outbox {
	return &outbox{
		maxMessageBytes: maxMessageBytes, keptReplyBytes: keptReplyBytes, room: make(chan struct{}, 1),
		listener: &Stream{takesEvents: true, resumable: resumable, endless: true},
	}
}

// Reader is one response's turn at a stream. It must be closed.
type Reader struct {
	*Stream
	// Ready is signalled when Next may have something to say.
	Ready <-chan struct{}
	out   *outbox
}

// NewStream returns the reader of a stream that ends after a number of replies.
func (s *Session) NewStream(replies int, takesEvents bool) Reader {
	return s.out.read(&Stream{takesEvents: takesEvents, resumable: takesEvents && s.out.listener.resumable, awaited: replies})
}

// Listener is the session's own stream.
func (s *Session) Listener() *Stream { return s.out.listener }

// Resume takes up the stream that an event was sent on, after that event. With no
// event, it is the session's own stream, after all that it has sent.
func (s *Session) Resume(lastEventID string) (_ Reader, found bool) {
	var open []*Stream
	for _, c := range s.inFlight() {
		open = append(open, c.Replies)
	}
	return s.out.resume(lastEventID, open)
}

// read needs o.mu held, unless the stream is new. It displaces an earlier reader, whose
// client may be long gone without the gateway knowing.
func (o *outbox) read(st *Stream) Reader {
	signal(st.ready)
	st.ready = make(chan struct{}, 1)
	return Reader{st, st.ready, o}
}

// TakesEvents reports whether the stream can carry more than replies.
func (st *Stream) TakesEvents() bool { return st.takesEvents }

// reachable needs the outbox's mutex held.
func (st *Stream) reachable() bool {
	return st.ready != nil || st.resumable && (st.name != "" || st.endless)
}

func signal(ready chan struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}

func (o *outbox) attended(st *Stream) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return st.ready != nil
}

// isEmpty reports whether nobody listens, and nothing waits for them to.
func (o *outbox) isEmpty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.listener.ready == nil && len(o.kept) == 0
}

// behind reports whether the client has left so much unread that it gets no further reply.
func (o *outbox) behind() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.queued > maxQueued+queuedReplies*o.maxMessageBytes
}

// offer sends something that is no reply: on a call's stream if there is one that can take it,
// and otherwise on the listener. It reports whether it could.
func (o *outbox) offer(to *Stream, m *jsonrpc.Message) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if to == nil || !to.takesEvents || !to.reachable() {
		to = o.listener
	}
	// Only a shared server gets this far ahead of a client.
	if o.closed || !to.reachable() || o.queued > 2*maxQueued+o.maxMessageBytes {
		return false
	}
	// Progress is stale by the time that a client comes to listen.
	if m.Method != mcp.Progress || to.ready != nil || to.name != "" {
		o.pushLocked(to, Outgoing{Pieces: [][]byte{m.Raw}})
	}
	return true
}

// close lets only replies through from now on, and keeps nothing.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.forgetEvents(func(Outgoing) bool { return true })
	signal(o.room)
}

func (o *outbox) endListener() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.listener.endless = false
	signal(o.listener.ready)
}

// push loses what no client can come back for.
func (o *outbox) push(to *Stream, out Outgoing) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pushLocked(to, out)
}

func (o *outbox) pushLocked(to *Stream, out Outgoing) {
	to.pushed++
	out.stream, out.sequence = to, to.pushed
	if out.IsReply && !to.endless {
		to.awaited--
		out.Last = to.awaited == 0
	}
	switch {
	case to.ready != nil:
		to.queue = append(to.queue, out)
		o.queued += out.Size()
		signal(to.ready)
	case to.reachable():
		o.keep(out)
	}
}

// Prime gives a silent stream an id, by which its client can resume it.
func (r Reader) Prime() { r.out.push(r.Stream, Outgoing{}) }

// Next returns the stream's next message, if there is one. closed says that there will be none.
func (r Reader) Next() (out Outgoing, ok, closed bool) {
	o := r.out
	o.mu.Lock()
	defer o.mu.Unlock()
	st := r.Stream
	if st.ready != r.Ready || len(st.queue) == 0 {
		return out, false, st.ready != r.Ready || !st.endless && st.awaited <= 0
	}
	out, st.queue[0] = st.queue[0], Outgoing{}
	st.queue, st.popped = st.queue[1:], out.sequence
	o.queued -= out.Size()
	signal(o.room)
	// A reply that comes first leaves as JSON, and costs nothing more.
	if st.resumable && (st.name != "" || !out.Last) && (out.Pieces != nil || !out.IsReply) {
		if st.name == "" {
			if st.name = rand.Text()[:10]; st == o.listener {
				st.name = listenerPrefix + st.name
			}
		}
		out.EventID = st.name + "-" + strconv.Itoa(out.sequence)
		o.keep(out)
	}
	return out, true, false
}

// Close ends the reader's turn.
func (r Reader) Close() {
	o := r.out
	o.mu.Lock()
	defer o.mu.Unlock()
	st := r.Stream
	if st.ready != r.Ready {
		return
	}
	unsent := st.queue
	st.ready, st.queue = nil, nil
	for _, out := range unsent {
		if o.queued -= out.Size(); st.reachable() {
			o.keep(out)
		}
	}
	signal(o.room)
}

// keep needs o.mu held.
func (o *outbox) keep(out Outgoing) {
	if o.closed {
		return
	}
	limit := int64(keptReplies * o.maxMessageBytes)
	if out.IsReply && o.keptReplyBytes.Load()+int64(out.Size()) > limit {
		out.Pieces = [][]byte{jsonrpc.Unavailable("The reply was not kept, because the tenant has too many waiting to be resumed.").For(out.Pieces[1]).Raw}
	}
	if out.IsReply {
		o.keptReplyBytes.Add(int64(out.Size()))
	}
	out.keptAt = time.Now()
	o.kept = append(o.kept, out)

	// The oldest go first, and a reply only when there is nothing else.
	surplus, bytes, others := len(o.kept)-maxKept, 0, 0
	for _, kept := range o.kept {
		if !kept.IsReply {
			bytes, others = bytes+kept.Size(), others+1
		}
	}
	o.forgetEvents(func(kept Outgoing) bool {
		if kept.IsReply && surplus <= others || !kept.IsReply && surplus <= 0 && bytes <= maxKeptBytes {
			return false
		}
		if surplus--; !kept.IsReply {
			bytes, others = bytes-kept.Size(), others-1
		}
		return true
	})
	if o.keptTimer == nil && len(o.kept) > 0 {
		o.keptTimer = time.AfterFunc(KeepFor, o.expireEvents)
	}
}

// forgetEvents needs o.mu held.
func (o *outbox) forgetEvents(drop func(Outgoing) bool) {
	o.kept = slices.DeleteFunc(o.kept, func(kept Outgoing) bool {
		dropped := drop(kept)
		if dropped && kept.IsReply {
			o.keptReplyBytes.Add(-int64(kept.Size()))
		}
		return dropped
	})
	if len(o.kept) == 0 && o.keptTimer != nil {
		o.keptTimer.Stop()
		o.kept, o.keptTimer = nil, nil
	}
}

func (o *outbox) expireEvents() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.forgetEvents(func(kept Outgoing) bool { return time.Since(kept.keptAt) >= KeepFor }); o.keptTimer != nil {
		o.keptTimer.Reset(KeepFor - time.Since(o.kept[0].keptAt))
	}
}

// resume is Session.Resume. open are the streams of the calls in flight.
func (o *outbox) resume(lastEventID string, open []*Stream) (Reader, bool) {
	name, number, _ := strings.Cut(lastEventID, "-")
	after, _ := strconv.Atoi(number)
	o.mu.Lock()
	defer o.mu.Unlock()
	var st *Stream
	switch {
	case name != "" && name == o.listener.name:
		st = o.listener
	case name == "" || strings.HasPrefix(name, listenerPrefix): // Perhaps from before a restart.
		st, after = o.listener, o.listener.popped
	default:
		if i := slices.IndexFunc(o.kept, func(kept Outgoing) bool { return kept.stream.name == name }); i >= 0 {
			st = o.kept[i].stream
		} else if i := slices.IndexFunc(open, func(st *Stream) bool { return st.name == name }); i >= 0 {
			st = open[i]
		} else {
			return Reader{}, false
		}
	}
	var missed []Outgoing
	o.forgetEvents(func(kept Outgoing) bool {
		again := kept.stream == st && kept.sequence > after
		if again {
			missed = append(missed, kept)
			o.queued += kept.Size()
		}
		return again
	})
	st.queue = append(missed, st.queue...)
	return o.read(st), true
}

// waitForRoom holds a session's own server back while its clients are behind.
func (o *outbox) waitForRoom(giveUp <-chan struct{}) {
	for waited := false; ; waited = true {
		o.mu.Lock()
		full := o.queued > maxQueued && !o.closed
		o.mu.Unlock()
		if !full {
			if waited {
				signal(o.room) // Another of its servers may be waiting too.
			}
			return
		}
		select {
		case <-o.room:
		case <-giveUp:
			return
		}
	}
}
