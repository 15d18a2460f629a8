package simulated

import (
	"context"
	"crypto/rand"
	"errors"

	"bulkhead/internal/shard"
	"bulkhead/runtime/node"
)

var errStale = errors.New("another front has taken the worker over")

// line is a worker's line to whichever front commands one shard. The worker's mutex guards it.
type line struct {
	epoch int64
	seq   uint64
	// session is nil while no front is there, and events are then dropped.
	session *session
}

type session struct {
	id      string
	ctx     context.Context
	end     context.CancelFunc
	news    chan struct{}
	waiting []node.Event
}

func (l *line) tell(event node.Event) {
	if s := l.session; s != nil {
		l.seq++
		event.Seq = l.seq
		s.waiting = append(s.waiting, event)
		select {
		case s.news <- struct{}{}:
		default:
		}
	}
}

func (w *worker) events(ctx context.Context, hello node.Hello, send func([]node.Event) error) error {
	s := &session{id: rand.Text(), news: make(chan struct{}, 1)}
	s.ctx, s.end = context.WithCancel(ctx)
	defer s.end()
	if err := w.begin(hello, s); err != nil {
		return err
	}
	defer w.leave(hello.Shard, s)
	for {
		select {
		case <-s.news:
		case <-s.ctx.Done():
			return errStale
		}
		w.mu.Lock()
		batch := s.waiting
		s.waiting = nil
		w.mu.Unlock()
		if err := send(batch); err != nil {
			return err
		}
	}
}

// begin ends the shard's last session, and queues the new one's welcome.
func (w *worker) begin(hello node.Hello, s *session) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.lines[hello.Shard]
	if l == nil || hello.Version != node.Version || hello.Epoch < l.epoch {
		return errStale
	}
	if l.session != nil {
		l.session.end()
	}
	welcome := &node.Welcome{Session: s.id, Info: w.info, Load: w.load()}
	for ref, box := range w.awake {
		if hello.Shard.Has(ref.Tenant) {
			welcome.Sandboxes = append(welcome.Sandboxes, box.Sandbox)
		}
	}
	l.epoch, l.session = hello.Epoch, s
	l.tell(node.Event{Welcome: welcome})
	return nil
}

func (w *worker) leave(of shard.Shard, s *session) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l := w.lines[of]; l.session == s {
		l.session = nil
	}
}

// enter admits a call of a present session, and ends it with that.
func (w *worker) enter(ctx context.Context, id string) (_ context.Context, leave func() uint64, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.lines {
		if l.session != nil && l.session.id == id {
			ctx, cancel := context.WithCancel(ctx)
			stop := context.AfterFunc(l.session.ctx, cancel)
			return ctx, func() uint64 {
				stop()
				cancel()
				w.mu.Lock()
				defer w.mu.Unlock()
				return l.seq
			}, nil
		}
	}
	return nil, nil, errStale
}

func (w *worker) tellLoad() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if load := w.load(); load != w.told {
		w.told = load
		for _, l := range w.lines {
			l.tell(node.Event{Load: &load})
		}
	}
}
