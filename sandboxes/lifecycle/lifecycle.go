// Package lifecycle is the life of one sandbox in the front, be it a server's or one of the API:
// it is brought up when it is needed, sleeps and wakes any number of times, and ends once.
//
// It promises that one change is under way at a time, that only the first reason for an end
// counts, and that Free runs once, after the last change. A sandbox that is asleep has no goroutine.
package lifecycle

import (
	"context"
	"sync"
	"time"
)

// Reason is a sentence on why a sandbox ended.
type Reason string

func (r Reason) Error() string { return string(r) }

// Steps are what differs between the kinds of sandbox. C is the owner's connection to one that is
// awake. Refuse and Due are called under the Life's lock, so they must not call the Life.
type Steps[C comparable] struct {
	// BringUp starts or wakes the sandbox, and calls SetConn. It runs as a change.
	BringUp func() error
	// Refuse returns why the sandbox may not be used or brought up now, or nil.
	Refuse func(Status[C]) error
	// Due says when the sandbox sleeps and ends if nothing happens meanwhile.
	Due func(Status[C]) Deadlines
	// Sleep is called when the time for that has come. It may be nil if that never does.
	Sleep func(idleSince time.Time)
	// Ending is called as the sandbox ends, while a change may still be under way.
	Ending func(why error)
	// Free gives back all that the sandbox has, awake or asleep.
	Free func(why error)
}

// Deadlines are zero where they don't apply.
type Deadlines struct {
	Sleep, End time.Time
	// Why is the reason for an end at that time.
	Why error
}

// Status is a Life at one moment.
type Status[C comparable] struct {
	// Conn is the zero value unless the sandbox is awake.
	Conn C
	// Users counts those that have acquired it, and IdleSince is when one last used it.
	Users     int
	IdleSince time.Time
	// Change is the one under way, or nil.
	Change *Change
	// Ended is why it ended, or nil.
	Ended error
}

// Awake reports whether the sandbox has a connection.
func (s Status[C]) Awake() bool { return s.Conn != *new(C) }

// Life is safe for concurrent use.
type Life[C comparable] struct {
	steps  Steps[C]
	ctx    context.Context
	cancel context.CancelFunc
	gone   chan struct{}

	mu     sync.Mutex
	status Status[C]
	timer  *time.Timer
	// unused is nil unless someone waits for the last user to leave.
	unused chan struct{}
}

// New returns the life of a sandbox that is not awake. Its deadlines apply from its first
// change, Release or Reschedule.
func New[C comparable](steps Steps[C], idleSince time.Time) *Life[C] {
	l := &Life[C]{steps: steps, gone: make(chan struct{}), status: Status[C]{IdleSince: idleSince}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Context ends when the sandbox does.
func (l *Life[C]) Context() context.Context { return l.ctx }

// Gone is closed once the sandbox has ended, and has been freed.
func (l *Life[C]) Gone() <-chan struct{} { return l.gone }

// Status may be out of date as it returns.
func (l *Life[C]) Status() (status Status[C]) {
	l.Look(func(s Status[C]) { status = s })
	return status
}

// Look keeps the status from changing while look runs. That must not call the Life.
func (l *Life[C]) Look(look func(Status[C])) {
	l.mu.Lock()
	defer l.mu.Unlock()
	look(l.status)
}

// SetConn is for a change to say that the sandbox is awake, or with the zero value that it is not.
func (l *Life[C]) SetConn(conn C) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.status.Conn = conn
}

// Acquire counts a user until Release. It reports false for a sandbox that has ended.
func (l *Life[C]) Acquire() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.Ended == nil {
		l.status.Users++
	}
	return l.status.Ended == nil
}

// Release returns how many users are left. used says whether the idle time starts again.
func (l *Life[C]) Release(used bool) (users int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.Users--; used {
		l.status.IdleSince = time.Now()
	}
	if l.status.Users == 0 && l.unused != nil {
		close(l.unused)
		l.unused = nil
	}
	l.schedule()
	return l.status.Users
}

// AwaitUnused returns nil once the sandbox has had no user for a moment.
func (l *Life[C]) AwaitUnused(ctx context.Context) error {
	l.mu.Lock()
	if l.status.Users > 0 && l.unused == nil {
		l.unused = make(chan struct{})
	}
	unused := l.unused
	l.mu.Unlock()
	if unused == nil {
		return nil
	}
	select {
	case <-unused:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// End does not wait for the sandbox to be freed.
func (l *Life[C]) End(why error) {
	l.mu.Lock()
	underWay, first := l.markEnded(why)
	l.mu.Unlock()
	if first {
		l.finish(why, underWay)
	}
}

// Leave ends the sandbox for this front alone: nothing is freed, since the next front takes it up.
// It reports false if the sandbox had ended already.
func (l *Life[C]) Leave(why error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	underWay, first := l.markEnded(why)
	if first {
		l.status.Conn = *new(C)
		go func() {
			defer close(l.gone)
			_ = underWay.Wait() // Its error is for those who asked for it.
		}()
	}
	return first
}

// markEnded needs l.mu held.
func (l *Life[C]) markEnded(why error) (underWay *Change, first bool) {
	if l.status.Ended != nil {
		return nil, false
	}
	if l.status.Ended = why; l.timer != nil {
		l.timer.Stop()
	}
	l.cancel()
	return l.status.Change, true
}

func (l *Life[C]) finish(why error, underWay *Change) {
	l.steps.Ending(why)
	go func() {
		defer close(l.gone)
		_ = underWay.Wait() // Its error is for those who asked for it.
		l.steps.Free(why)
	}()
}
