package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"bulkhead/internal/fault"
	"bulkhead/internal/shard"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
)

const (
	// maxWaiting bounds the events that wait for a front. Past it, those that only count are dropped.
	maxWaiting = 50_000
	// frontPatience is how long a question about a secret waits for a front.
	frontPatience = 30 * time.Second
)

var (
	errNoFront = &fault.Error{Kind: fault.Unavailable, Code: "front_unavailable", RetryAfter: time.Second, Message: "Bulkhead is restarting. Try again in a moment."}
	errStale   = errNoFront.Because(errors.New("another front has taken the worker over"))
)

// front is the worker's line to whichever front commands one shard.
type front struct {
	log   *slog.Logger
	shard shard.Shard
	// news is signalled when there are events to send.
	news chan struct{}
	// turn is held by the session, until its last call has returned.
	turn sync.Mutex
	// beginning is held while a session begins, and by what must be over before one does.
	beginning sync.Mutex

	mu      sync.Mutex
	session *session
	// epoch is the latest that a front has named.
	epoch int64
	// arrived is closed and replaced when a session begins.
	arrived  chan struct{}
	seq      uint64
	waiting  []node.Event
	dropping rate.Sometimes
	// asked has the questions that are not answered yet.
	asked        map[uint64]chan node.Reply
	lastQuestion uint64
}

type session struct {
	id    string
	ctx   context.Context
	end   context.CancelFunc
	calls sync.WaitGroup
}

func newFront(log *slog.Logger, of shard.Shard) *front {
	return &front{log: log, shard: of, news: make(chan struct{}, 1), arrived: make(chan struct{}), asked: map[uint64]chan node.Reply{}, dropping: rate.Sometimes{Interval: time.Minute}}
}

// serve is one session. welcome is called once nothing of the last one's is under way.
func (f *front) serve(ctx context.Context, epoch int64, send func([]node.Event) error, welcome func() node.Welcome) error {
	f.mu.Lock()
	if epoch < f.epoch {
		f.mu.Unlock()
		return errStale
	}
	if f.epoch = epoch; f.session != nil {
		f.session.end()
	}
	f.mu.Unlock()
	f.turn.Lock()
	defer f.turn.Unlock()
	s := &session{id: rand.Text()}
	s.ctx, s.end = context.WithCancel(ctx)
	defer f.leave(s)
	f.beginning.Lock()
	hello := welcome()
	hello.Session = s.id
	f.mu.Lock()
	f.beginning.Unlock()
	if epoch < f.epoch { // A later one came while this one waited.
		f.mu.Unlock()
		return errStale
	}
	f.session = s
	close(f.arrived)
	f.arrived = make(chan struct{})
	batch := []node.Event{{Seq: f.seq - uint64(len(f.waiting)), Welcome: &hello}}
	for {
		batch, f.waiting = append(batch, f.waiting...), nil
		f.mu.Unlock()
		if err := send(batch); err != nil {
			return err
		}
		select {
		case <-f.news:
		case <-s.ctx.Done():
			return cmp.Or(context.Cause(ctx), error(errStale))
		}
		batch = nil
		f.mu.Lock()
	}
}

func (f *front) leave(s *session) {
	f.mu.Lock()
	f.session = nil
	f.mu.Unlock()
	s.end()
	s.calls.Wait()
}

// enter admits a call of the present session.
func (f *front) enter(ctx context.Context, id string) (_ context.Context, leave func() uint64, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.session
	if s == nil || s.id != id {
		return nil, nil, errStale
	}
	s.calls.Add(1)
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.ctx, cancel)
	return ctx, func() uint64 {
		stop()
		cancel()
		s.calls.Done()
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.seq
	}, nil
}

func (f *front) attended() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.session != nil
}

func (f *front) Tell(event node.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.queue(event)
}

// queue needs f.mu held.
func (f *front) queue(event node.Event) {
	if len(f.waiting) >= maxWaiting && (f.session == nil || event.Egress != nil || event.Step != nil) {
		f.dropping.Do(func() { f.log.Warn("No front is taking the worker's events, so some traffic goes unrecorded") })
		return
	}
	f.seq++
	event.Seq = f.seq
	f.waiting = append(f.waiting, event)
	select {
	case f.news <- struct{}{}:
	default:
	}
}

func (f *front) Ask(ctx context.Context, q node.Question) (node.Reply, error) {
	if q.Secret == "" && q.Kind != node.Certify {
		reply, _, _ := f.askOnce(ctx, &q)
		return reply, context.Cause(ctx)
	}
	for deadline := time.After(frontPatience); ; {
		reply, answered, arrived := f.askOnce(ctx, &q)
		if answered {
			return reply, reply.Failure.Err()
		}
		select {
		case <-arrived:
		case <-deadline:
			return reply, errNoFront
		case <-ctx.Done():
			return reply, context.Cause(ctx)
		}
	}
}

// askOnce gives q its ID, and puts it to the present front if there is one. arrived is closed when another has come.
func (f *front) askOnce(ctx context.Context, q *node.Question) (_ node.Reply, answered bool, arrived <-chan struct{}) {
	f.mu.Lock()
	s, arrived, replies := f.session, f.arrived, make(chan node.Reply, 1)
	if s == nil {
		f.mu.Unlock()
		return node.Reply{}, false, arrived
	}
	f.lastQuestion++
	q.ID, f.asked[f.lastQuestion] = f.lastQuestion, replies
	f.queue(node.Event{Question: new(*q)})
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.asked, q.ID)
	}()
	select {
	case reply := <-replies:
		return reply, true, arrived
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
	return node.Reply{}, false, arrived
}

func (f *front) answer(_ context.Context, reply node.Reply) (rpc.None, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if replies := f.asked[reply.ID]; replies != nil {
		delete(f.asked, reply.ID)
		replies <- reply
	}
	return none, nil
}

func (f *front) Quiet(ctx context.Context, q node.Question) (resume func()) {
	q.Kind = node.Quiet
	f.askOnce(ctx, &q)
	return func() { f.Tell(node.Event{Resume: &q.ID}) }
}
