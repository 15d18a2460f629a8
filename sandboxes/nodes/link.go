package nodes

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
)

const (
	// workerPatience is how long a call waits for a worker that is restarting.
	workerPatience = 30 * time.Second
	connectRetry   = 25 * time.Millisecond
	remoteRetry    = 500 * time.Millisecond
)

var errNoWorker = &fault.Error{
	Kind: fault.Unavailable, Code: "worker_unavailable", RetryAfter: time.Second,
	Message: "The part of Bulkhead that runs sandboxes is restarting. Try again in a moment.",
}

// link is the line to one worker, over any number of sessions in turn.
type link struct {
	connect func() *rpc.Client
	hello   node.Hello
	// remote is set for a cluster's worker. No call waits for such a one, since there are others.
	remote  bool
	ctx     context.Context
	cancel  context.CancelCauseFunc
	keeping sync.WaitGroup
	info    atomic.Pointer[node.Info]

	mu sync.Mutex
	// current is nil between sessions. ready is closed and replaced when one begins.
	current *session
	ready   chan struct{}
}

// listener is whom a link tells of its sessions.
type listener interface {
	// mayBegin holds a session back while it is false.
	mayBegin() bool
	// take gets each session's events in order. No call uses a session before prepare has returned.
	take(*session, node.Event)
	prepare(*session)
	// began follows prepare, and ended each session, or each failure to begin one.
	began()
	ended(began bool, err error)
}

type session struct {
	*rpc.Client
	ctx context.Context
	end context.CancelFunc

	mu sync.Mutex
	// seq is that of the last event that was taken. advanced is closed and replaced with it.
	seq      uint64
	advanced chan struct{}
}

// open keeps a session going until the link is closed.
func (l *link) open(to listener) {
	l.ready = make(chan struct{})
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	retry := connectRetry
	if l.remote {
		retry = remoteRetry
	}
	l.keeping.Go(func() {
		for l.ctx.Err() == nil {
			if to.mayBegin() {
				if began, err := l.runSession(to); l.ctx.Err() == nil {
					to.ended(began, err)
				}
			}
			select {
			case <-time.After(retry):
			case <-l.ctx.Done():
			}
		}
	})
}

func (l *link) runSession(to listener) (began bool, err error) {
	ctx, end := context.WithCancel(l.ctx)
	s := &session{Client: l.connect(), ctx: ctx, end: end, advanced: make(chan struct{})}
	s.CatchUp = s.catchUp
	var preparing sync.WaitGroup
	err = node.Events.Each(ctx, s.Client, l.hello, func(events []node.Event) error {
		for _, event := range events {
			if welcome := event.Welcome; welcome != nil {
				began, s.Session = true, welcome.Session
				l.info.Store(&welcome.Info)
			}
			if to.take(s, event); event.Welcome != nil {
				preparing.Go(func() {
					to.prepare(s)
					l.set(s)
					to.began()
				})
			}
			s.advance(event.Seq)
		}
		return nil
	})
	end()
	s.Close()
	preparing.Wait()
	l.set(nil)
	return began, err
}

func (l *link) set(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current = s; s != nil {
		close(l.ready)
		l.ready = make(chan struct{})
	}
}

func (l *link) close() {
	l.cancel(errNoWorker)
	l.keeping.Wait()
}

func (s *session) advance(seq uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seq = seq
	close(s.advanced)
	s.advanced = make(chan struct{})
}

// catchUp returns once the events up to mark have been taken, or never will be.
func (s *session) catchUp(mark uint64) {
	for s.ctx.Err() == nil {
		s.mu.Lock()
		seq, advanced := s.seq, s.advanced
		s.mu.Unlock()
		if seq >= mark {
			return
		}
		select {
		case <-advanced:
		case <-s.ctx.Done():
		}
	}
}

func (l *link) now() (_ *session, next <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current, l.ready
}

// session waits a while for one.
func (l *link) session(ctx context.Context) (*session, error) {
	for {
		s, next := l.now()
		if s != nil && s.ctx.Err() == nil {
			return s, nil
		}
		if l.remote {
			return nil, errNoWorker
		}
		select {
		case <-next:
		case <-time.After(workerPatience):
			return nil, errNoWorker
		case <-l.ctx.Done():
			return nil, errNoWorker
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func call[Req, Reply any](ctx context.Context, l *link, procedure rpc.Call[Req, Reply], request Req) (reply Reply, _ error) {
	s, err := l.session(ctx)
	if err == nil {
		reply, err = procedure.Do(ctx, s.Client, request)
	}
	return reply, explainLink(err)
}

func (l *link) dial(ctx context.Context, request node.DialRequest) (conn net.Conn, _ error) {
	s, err := l.session(ctx)
	if err == nil {
		conn, err = node.Dial.Conn(ctx, s.Client, request)
	}
	return conn, explainLink(err)
}

// explainLink keeps the cause as text, or a broken call would pass for a broken guest.
func explainLink(err error) error {
	if errors.Is(err, rpc.ErrUnreachable) {
		return errNoWorker.Because(errors.New(err.Error()))
	}
	return err
}

// peek is a List for figures, which are empty while the worker is away.
func (l *link) peek(q node.Query) (listing node.Listing) {
	if s, _ := l.now(); s != nil {
		listing, _ = node.List.Do(context.Background(), s.Client, q)
	}
	return listing
}
