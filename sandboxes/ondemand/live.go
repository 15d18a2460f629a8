package ondemand

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/sandboxes/lifecycle"
	"bulkhead/sandboxes/nodes"
)

const (
	// busyPatience is how long a pause, a snapshot or a fork waits for commands to end.
	busyPatience = 5 * time.Second
	pauseRetry   = time.Minute
)

var (
	errStopping = fault.New(fault.Unavailable, "shutting_down", "Bulkhead is shutting down. Try again in a moment.")
	errSlow     = fault.New(fault.Unavailable, "sandbox_busy", "The sandbox is slow to answer.")
	errTTL      = fault.New(fault.Conflict, "sandbox_paused", "The sandbox was paused, because its TTL ran out. Any use resumes it.")
	errBusy     = fault.New(fault.Conflict, "sandbox_busy", "A command, a terminal or a file transfer is in progress, and would be cut short. Wait for it or close it, or start long commands as background processes.")
)

// live is a sandbox that is running or paused. Its users are the commands and transfers in progress.
type live struct {
	service *Service
	keyID   string
	life    *lifecycle.Life[*nodes.Sandbox]
	// suspension is why it was paused unasked, until it resumes.
	suspension atomic.Pointer[error]
	// interruptions counts the changes that may have closed the guest's connections.
	interruptions atomic.Int64

	mu sync.Mutex
	// record is written only by the life's changes and its end, which may read it without mu.
	record Sandbox
}

type status = lifecycle.Status[*nodes.Sandbox]

// adopt takes a sandbox that is paused if box is nil.
func (s *Service) adopt(record Sandbox, box *nodes.Sandbox) {
	l := &live{service: s, keyID: record.KeyID, record: record}
	l.life = lifecycle.New(lifecycle.Steps[*nodes.Sandbox]{BringUp: l.wake, Refuse: l.refuse, Due: l.deadlines, Sleep: l.pauseAtTTL, Ending: l.destroy, Free: l.free}, time.Now())
	_ = l.life.Do(context.Background(), func(*nodes.Sandbox) error { // Nothing else knows of it yet.
		if box != nil {
			l.attach(box)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.live[record.TenantID] == nil {
			s.live[record.TenantID] = map[string]*live{}
		}
		s.live[record.TenantID][record.ID] = l
		return nil
	})
}

// box is nil unless the sandbox is running.
func (l *live) box() *nodes.Sandbox { return l.life.Status().Conn }

func (l *live) ended() bool { return l.life.Status().Ended != nil }

func (l *live) describe() Sandbox {
	l.mu.Lock()
	record := l.record
	l.mu.Unlock()
	if box := l.box(); box != nil {
		record.BlockedHosts = box.Blocked()
	}
	return record
}

func (l *live) refuse(now status) error {
	if now.Ended == nil && l.service.open.Err() != nil {
		return errStopping
	}
	return nil
}

func (l *live) deadlines(now status) lifecycle.Deadlines {
	if l.service.open.Err() != nil {
		return lifecycle.Deadlines{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.record.OnTTL != Pause:
		return lifecycle.Deadlines{End: l.record.ExpiresAt, Why: lifecycle.Reason("Its TTL ran out.")}
	case now.Awake() && now.Change == nil:
		return lifecycle.Deadlines{Sleep: l.record.ExpiresAt}
	}
	return lifecycle.Deadlines{}
}

// pauseAtTTL cuts commands short, as an end would. After a failure the sandbox runs on, until the next try.
func (l *live) pauseAtTTL(time.Time) {
	s := l.service
	_ = l.change(s.open, func(*nodes.Sandbox) error { // One that has ended needs nothing.
		if l.record.ExpiresAt.After(now()) { // It has just been extended.
			return nil
		}
		l.suspension.Store(new(error(errTTL)))
		if err := l.pause(s.open); err == nil || l.box() == nil {
			return nil
		} else if s.open.Err() == nil {
			s.config.Log.Warn("A sandbox was not paused at its TTL", "sandbox", l.record.ID, "error", err)
		}
		l.suspension.Store(nil)
		return l.update(func(r *Sandbox) { r.ExpiresAt = now().Add(pauseRetry) })
	})
}

// change runs work while nothing else changes the sandbox, unless it has ended. box is nil if it is paused.
func (l *live) change(ctx context.Context, work func(box *nodes.Sandbox) error) error {
	err := l.life.Do(ctx, work)
	if errors.Is(err, lifecycle.ErrEnded) {
		return l.errEnded()
	}
	return err
}

func (l *live) errEnded() error {
	record := l.describe()
	record.EndReason = l.life.Status().Ended.Error()
	return errEnded(record)
}

// update is for a change. Memory changes even if the database doesn't.
func (l *live) update(edit func(*Sandbox)) error {
	l.mu.Lock()
	edit(&l.record)
	record := l.record
	l.mu.Unlock()
	ctx, cancel := steady()
	defer cancel()
	return l.service.of(ctx, record.TenantID).Select("*").Updates(&record).Error
}

// attach is for a change.
func (l *live) attach(box *nodes.Sandbox) {
	l.life.SetConn(box)
	go func() {
		<-box.Done()
		_ = l.life.Do(context.Background(), func(current *nodes.Sandbox) error { // One that has ended needs nothing.
			if current == box { // Or else it was paused, or left for the next front.
				l.life.End(lifecycle.Reason(box.Ended().Reason))
			}
			return nil
		})
	}()
}

// end returns when the host is rid of the sandbox. Only the first reason counts.
func (l *live) end(why string) {
	l.life.End(lifecycle.Reason(why))
	<-l.life.Gone()
}

// destroy also cuts short a change that is under way.
func (l *live) destroy(error) {
	if box := l.box(); box != nil {
		box.Destroy()
	}
}

func (l *live) free(why error) {
	s := l.service
	l.destroy(why)
	l.life.SetConn(nil)
	s.config.Runtime.States.Discard(l.record.TenantID, l.record.StateID)
	err := l.update(func(r *Sandbox) { r.State, r.StateID, r.EndedAt, r.EndReason = Ended, "", new(now()), why.Error() })
	if err != nil { // The next start finds it ended anyway.
		s.config.Log.Warn("A sandbox's end was not stored", "sandbox", l.record.ID, "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.live[l.record.TenantID], l.record.ID)
}

// pause is for a change.
func (l *live) pause(ctx context.Context) error {
	box := l.box()
	if box == nil {
		return l.update(func(*Sandbox) {}) // In case the first attempt was not stored.
	}
	stateID, err := box.Sleep(ctx)
	if err != nil {
		return err
	}
	l.life.SetConn(nil)
	return l.update(func(r *Sandbox) { r.State, r.StateID = Paused, stateID })
}

// pauseUnasked pauses the sandbox, whatever that cuts short. Those get why as their error, if it is not nil.
func (l *live) pauseUnasked(why error) {
	s := l.service
	err := l.change(s.open, func(*nodes.Sandbox) error {
		if why != nil {
			l.suspension.Store(&why)
		}
		return l.pause(s.open)
	})
	if err != nil && !l.ended() && s.open.Err() == nil {
		s.config.Log.Warn("A sandbox was not paused", "sandbox", l.describe().ID, "wanted_because", why, "error", err)
	}
}

// resume is for a change.
func (l *live) resume() (*nodes.Sandbox, error) {
	err := l.refuse(l.life.Status())
	if err == nil && l.box() == nil {
		err = l.wake()
	}
	return l.box(), err
}

func (l *live) wake() error {
	box, err := l.service.config.Runtime.Wake(context.Background(), l.record.TenantID, node.Wake{State: l.record.StateID, Pool: poolOf(l.record.Template), ID: l.record.ID}, l.service.rules(l.record), nodes.Payer("", l.keyID))
	if fault.Is(err, fault.NotFound) {
		l.life.End(lifecycle.Reason("Its paused state is gone."))
		return l.errEnded()
	}
	if err != nil {
		return err
	}
	l.suspension.Store(nil)
	l.attach(box)
	return l.update(func(r *Sandbox) {
		if r.State, r.StateID = Running, ""; r.OnTTL == Pause {
			r.ExpiresAt = now().Add(time.Duration(r.TTLSeconds) * time.Second)
		}
	})
}

// use runs work on the sandbox, which it resumes if need be. It is not paused,
// snapshotted or forked meanwhile.
func (s *Service) use(ctx context.Context, by Caller, id string, work func(*nodes.Sandbox) error) error {
	l, err := s.find(ctx, by, id)
	if err != nil {
		return err
	}
	box, err := l.life.Use(ctx)
	if errors.Is(err, lifecycle.ErrEnded) {
		return l.errEnded()
	} else if err != nil {
		return explainStart(err)
	}
	defer l.life.Release(true)
	return l.explain(work(box))
}

// alone runs work as a change, with no command or transfer in progress, which a snapshot would cut short.
func (s *Service) alone(ctx context.Context, by Caller, id string, work func(*live) error) error {
	l, err := s.find(ctx, by, id)
	if err != nil {
		return err
	}
	return l.explain(l.change(ctx, func(*nodes.Sandbox) error {
		patience, cancel := context.WithTimeoutCause(ctx, busyPatience, errBusy)
		defer cancel()
		if err := l.life.AwaitUnused(patience); err != nil {
			return err
		}
		l.interruptions.Add(1)
		return work(l)
	}))
}
