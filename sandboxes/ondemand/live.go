package ondemand

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/sandboxes/nodes"
)

// busyPatience is how long a pause, a snapshot or a fork waits for commands to end.
const busyPatience = 5 * time.Second

// live is a sandbox that is running or paused.
type live struct {
	service *Service
	keyID   string
	// life ends when the sandbox is told to, with the reason as its cause.
	life   context.Context
	cancel context.CancelCauseFunc
	expiry *time.Timer
	// turn is held by whatever changes record or box.
	turn chan struct{}
	// suspension is why it was paused unasked, until it resumes.
	suspension atomic.Pointer[error]

	mu     sync.Mutex
	record Sandbox
	// box is nil unless it is running.
	box *nodes.Sandbox
	// users counts the commands and transfers in progress. idle is closed at none.
	users int
	idle  chan struct{}
}

// reason is a sentence on why a sandbox ended.
type reason string

func (r reason) Error() string { return string(r) }

func (s *Service) adopt(record Sandbox, box *nodes.Sandbox) *live {
	l := &live{service: s, keyID: record.KeyID, record: record, turn: make(chan struct{}, 1)}
	l.life, l.cancel = context.WithCancelCause(context.Background())
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	l.expiry = time.AfterFunc(time.Until(record.ExpiresAt), func() { l.end("Its TTL ran out.") })
	if box != nil {
		l.attach(box)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live[record.TenantID] == nil {
		s.live[record.TenantID] = map[string]*live{}
	}
	s.live[record.TenantID][record.ID] = l
	return l
}

func (l *live) describe() Sandbox {
	l.mu.Lock()
	defer l.mu.Unlock()
	record := l.record
	if l.box != nil {
		record.BlockedHosts = l.box.Blocked()
	}
	return record
}

// inTurn runs change while nothing else changes the sandbox, unless it has ended.
func (l *live) inTurn(ctx context.Context, change func() error) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if l.life.Err() != nil {
		return l.errEnded()
	}
	return change()
}

func (l *live) errEnded() error {
	record := l.describe()
	record.EndReason = context.Cause(l.life).Error()
	return errEnded(record)
}

// update needs the turn. Memory changes even if the database doesn't.
func (l *live) update(edit func(*Sandbox)) error {
	l.mu.Lock()
	edit(&l.record)
	l.mu.Unlock()
	return l.save(l.record)
}

func (l *live) save(record Sandbox) error {
	ctx, cancel := steady()
	defer cancel()
	return l.service.of(ctx, record.TenantID).Select("*").Updates(&record).Error
}

// attach needs the turn.
func (l *live) attach(box *nodes.Sandbox) {
	l.mu.Lock()
	l.box = box
	l.mu.Unlock()
	stop := context.AfterFunc(l.life, box.Destroy)
	go func() {
		<-box.Done()
		stop()
		l.turn <- struct{}{}
		died := l.box == box // Or else it was paused, or left for the next front.
		if died {
			l.cancel(reason(box.Ended().Reason))
		}
		if <-l.turn; died {
			l.end(box.Ended().Reason)
		}
	}()
}

// end returns when the host is rid of the sandbox. Only the first reason counts.
func (l *live) end(why string) {
	l.cancel(reason(why))
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	if l.record.State == Ended {
		return
	}
	s := l.service
	l.expiry.Stop()
	if l.box != nil {
		l.box.Destroy()
	}
	s.config.Runtime.States.Discard(l.record.TenantID, l.record.StateID)
	err := l.update(func(r *Sandbox) {
		l.box, r.State, r.StateID, r.EndedAt, r.EndReason = nil, Ended, "", new(now()), context.Cause(l.life).Error()
	})
	if err != nil { // The next start finds it ended anyway.
		s.config.Log.Warn("A sandbox's end was not stored", "sandbox", l.record.ID, "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.live[l.record.TenantID], l.record.ID)
}

// pause needs the turn.
func (l *live) pause(ctx context.Context) error {
	if l.box == nil {
		return l.save(l.record) // In case the first attempt failed.
	}
	stateID, err := l.box.Sleep(ctx)
	if err != nil {
		return err
	}
	return l.update(func(r *Sandbox) { l.box, r.State, r.StateID = nil, Paused, stateID })
}

// resume needs the turn.
func (l *live) resume(ctx context.Context) error {
	s := l.service
	if s.open.Err() != nil {
		return errStopping
	}
	if l.box != nil {
		return nil
	}
	// If the caller leaves, the next one will want it too.
	box, err := s.config.Runtime.Wake(context.WithoutCancel(ctx), l.record.TenantID, node.Wake{State: l.record.StateID, Pool: poolName, ID: l.record.ID}, l.record.Rules, nodes.Payer("", l.keyID))
	if fault.Is(err, fault.NotFound) {
		const why = "Its paused state is gone."
		l.cancel(reason(why))
		go l.end(why)
		return l.errEnded()
	}
	if err != nil {
		return err
	}
	l.suspension.Store(nil)
	l.attach(box)
	return l.update(func(r *Sandbox) { r.State, r.StateID = Running, "" })
}

var errStopping = fault.New(fault.Unavailable, "shutting_down", "Bulkhead is shutting down. Try again in a moment.")

// use runs work on the sandbox, which it resumes if need be. It is not paused,
// snapshotted or forked meanwhile.
func (s *Service) use(ctx context.Context, by Caller, id string, work func(*nodes.Sandbox) error) error {
	l, err := s.find(ctx, by, id)
	if err != nil {
		return err
	}
	var box *nodes.Sandbox
	err = l.inTurn(ctx, func() error {
		if err := l.resume(ctx); err != nil {
			return err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if box, l.users = l.box, l.users+1; l.users == 1 {
			l.idle = make(chan struct{})
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.users--; l.users == 0 {
			close(l.idle)
		}
	}()
	return l.explain(work(box))
}

// alone runs change in the sandbox's turn, with no command or transfer in progress,
// which a snapshot would cut short.
func (s *Service) alone(ctx context.Context, by Caller, id string, change func(*live) error) error {
	l, err := s.find(ctx, by, id)
	if err != nil {
		return err
	}
	return l.explain(l.inTurn(ctx, func() error {
		l.mu.Lock()
		idle := l.idle
		l.mu.Unlock()
		if idle != nil {
			select {
			case <-idle:
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(busyPatience):
				return fault.New(fault.Conflict, "sandbox_busy", "A command or a file transfer is in progress, and would be cut short. Wait for it, or start long commands with setsid and &.")
			}
		}
		return change(l)
	}))
}
