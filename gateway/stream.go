package gateway

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"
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
	keepFor      = 5 * time.Minute
	// listenerPrefix starts the name of a session's own stream.
	listenerPrefix = "get"
)

// outgoing is a message on its way to a client.
type outgoing struct {
	// pieces is nil for the end of a cancelled call, and for an event that only
	// gives a stream its first id.
	pieces            [][]byte
	isReply, isResult bool
	// status and cause say how an error is put if it is a whole HTTP response.
	status int
	cause  error

	// These are set as it passes through its stream.
	stream   *stream
	sequence int
	last     bool
	eventID  string
	keptAt   time.Time
}

func (o outgoing) size() (n int) {
	for _, piece := range o.pieces {
		n += len(piece)
	}
	return n
}

// stream is a queue of messages for a client, which one HTTP response at a time
// reads. Its session's mutex guards all but the first three fields.
type stream struct {
	// takesEvents says that it can carry more than replies.
	takesEvents bool
	resumable   bool
	// primes says that its client knows an event with an id and no data.
	primes bool

	// A stream ends when it awaits no more replies, unless it is endless.
	awaited int
	endless bool
	// name is set once it has sent an event with an id.
	name string
	// ready wakes the response that reads it, and is nil while none does.
	ready chan struct{}
	queue []outgoing
	// pushed and popped are the sequence numbers of the last in and the last out.
	pushed, popped int
}

// reading is one response's hold on a stream.
type reading struct {
	*stream
	ready chan struct{}
}

// read needs the session's mutex held, unless the stream is new. It displaces an
// earlier response, whose client may be long gone without the gateway knowing.
func (st *stream) read() reading {
	signal(st.ready)
	st.ready = make(chan struct{}, 1)
	return reading{st, st.ready}
}

// reachable needs the session's mutex held.
func (st *stream) reachable() bool {
	return st.ready != nil || st.resumable && (st.name != "" || st.endless)
}

func signal(ready chan struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}

// push needs s.mu held. What no client can come back for is lost.
func (s *session) push(to *stream, out outgoing) {
	to.pushed++
	out.stream, out.sequence = to, to.pushed
	if out.isReply && !to.endless {
		to.awaited--
		out.last = to.awaited == 0
	}
	switch {
	case to.ready != nil:
		to.queue = append(to.queue, out)
		s.queued += out.size()
		signal(to.ready)
	case to.reachable():
		s.keep(out)
	}
}

// prime gives a silent stream an id, by which its client can resume it.
func (s *session) prime(st *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.push(st, outgoing{})
}

// pop returns the stream's next message, if there is one.
func (s *session) pop(from reading) (out outgoing, ok, closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := from.stream
	if st.ready != from.ready || len(st.queue) == 0 {
		return out, false, st.ready != from.ready || !st.endless && st.awaited <= 0
	}
	out, st.queue[0] = st.queue[0], outgoing{}
	st.queue, st.popped = st.queue[1:], out.sequence
	s.queued -= out.size()
	signal(s.room)
	// A reply that comes first leaves as JSON, and costs nothing more.
	if st.resumable && (st.name != "" || !out.last) && (out.pieces != nil || !out.isReply) {
		if st.name == "" {
			if st.name = rand.Text()[:10]; st == s.listener {
				st.name = listenerPrefix + st.name
			}
		}
		out.eventID = st.name + "-" + strconv.Itoa(out.sequence)
		s.keep(out)
	}
	return out, true, false
}

// detach ends a response's hold on its stream.
func (s *session) detach(from reading) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := from.stream
	if st.ready != from.ready {
		return
	}
	unsent := st.queue
	st.ready, st.queue = nil, nil
	for _, out := range unsent {
		if s.queued -= out.size(); st.reachable() {
			s.keep(out)
		}
	}
	signal(s.room)
}

// keep needs s.mu held.
func (s *session) keep(out outgoing) {
	if s.reason != "" {
		return
	}
	limit := int64(bodiesPerTenant * s.space.config.MaxMessageBytes)
	if out.isReply && s.space.keptBytes.Load()+int64(out.size()) > limit {
		out.pieces = [][]byte{errorReply(out.pieces[1], codeConnection, "The reply was not kept, because the tenant has too many waiting to be resumed.").raw}
	}
	if out.isReply {
		s.space.keptBytes.Add(int64(out.size()))
	}
	out.keptAt = time.Now()
	s.kept = append(s.kept, out)

	// The oldest go first, and a reply only when there is nothing else.
	surplus, bytes, others := len(s.kept)-maxKept, 0, 0
	for _, kept := range s.kept {
		if !kept.isReply {
			bytes, others = bytes+kept.size(), others+1
		}
	}
	s.forgetEvents(func(kept outgoing) bool {
		if kept.isReply && surplus <= others || !kept.isReply && surplus <= 0 && bytes <= maxKeptBytes {
			return false
		}
		if surplus--; !kept.isReply {
			bytes, others = bytes-kept.size(), others-1
		}
		return true
	})
	if s.keptTimer == nil && len(s.kept) > 0 {
		s.keptTimer = time.AfterFunc(keepFor, s.expireEvents)
	}
}

// forgetEvents needs s.mu held.
func (s *session) forgetEvents(drop func(outgoing) bool) {
	s.kept = slices.DeleteFunc(s.kept, func(kept outgoing) bool {
		dropped := drop(kept)
		if dropped && kept.isReply {
			s.space.keptBytes.Add(-int64(kept.size()))
		}
		return dropped
	})
	if len(s.kept) == 0 && s.keptTimer != nil {
		s.keptTimer.Stop()
		s.kept, s.keptTimer = nil, nil
	}
}

func (s *session) expireEvents() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forgetEvents(func(kept outgoing) bool { return time.Since(kept.keptAt) >= keepFor }); s.keptTimer != nil {
		s.keptTimer.Reset(keepFor - time.Since(s.kept[0].keptAt))
	}
}

// resume takes up the stream that an event was sent on, after that event. With no
// event, it is the session's own stream, after all that it has sent.
func (s *session) resume(lastEventID string) (reading, bool) {
	name, number, _ := strings.Cut(lastEventID, "-")
	after, _ := strconv.Atoi(number)
	s.mu.Lock()
	defer s.mu.Unlock()
	var st *stream
	switch {
	case name != "" && name == s.listener.name:
		st = s.listener
	case name == "" || strings.HasPrefix(name, listenerPrefix): // Perhaps from before a restart.
		st, after = s.listener, s.listener.popped
	default:
		if i := slices.IndexFunc(s.kept, func(kept outgoing) bool { return kept.stream.name == name }); i >= 0 {
			st = s.kept[i].stream
		} else if c := s.newestCall(func(c *call) bool { return c.stream.name == name }); c != nil {
			st = c.stream
		} else {
			return reading{}, false
		}
	}
	var missed []outgoing
	s.forgetEvents(func(kept outgoing) bool {
		again := kept.stream == st && kept.sequence > after
		if again {
			missed = append(missed, kept)
			s.queued += kept.size()
		}
		return again
	})
	st.queue = append(missed, st.queue...)
	return st.read(), true
}

// waitForRoom holds a session's own server back while its clients are behind.
func (s *session) waitForRoom(giveUp <-chan struct{}) {
	for waited := false; ; waited = true {
		s.mu.Lock()
		full := s.queued > maxQueued && s.reason == ""
		s.mu.Unlock()
		if !full {
			if waited {
				signal(s.room) // Another of its servers may be waiting too.
			}
			return
		}
		select {
		case <-s.room:
		case <-giveUp:
			return
		}
	}
}
