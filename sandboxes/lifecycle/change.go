package lifecycle

import (
	"context"
	"errors"

	"bulkhead/internal/contain"
)

// ErrEnded refuses the use or the change of a sandbox that has ended. Status says why it has.
var ErrEnded = errors.New("the sandbox has ended")

// A Change is a start, a wake, a sleep, or other work that nothing else may overlap. Any number
// of callers can wait for it, and it goes on if they leave.
type Change struct {
	done chan struct{}
	err  error
	// bringsUp says that its error is that of everyone who needs the sandbox.
	bringsUp bool
}

// Done is closed when the change has ended.
func (c *Change) Done() <-chan struct{} { return c.done }

// Wait returns the error of the change's work. c may be nil.
func (c *Change) Wait() error {
	if c == nil {
		return nil
	}
	<-c.done
	return c.err
}

// begin needs l.mu held, and no change under way.
func (l *Life[C]) begin(work func(C) error) *Change {
	c, conn := &Change{done: make(chan struct{})}, l.status.Conn
	l.status.Change = c
	go func() {
		defer close(c.done)
		defer func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.status.Change = nil
			l.schedule()
		}()
		defer contain.Panic(func(err error) {
			c.err = err
			l.End(err)
		})
		c.err = work(conn)
	}()
	return c
}

// TryBegin begins a change if none is under way, the sandbox has not ended, and when agrees.
// Otherwise it returns nil. when may be nil, and is called as Look's argument is.
func (l *Life[C]) TryBegin(when func(Status[C]) bool, work func(C) error) *Change {
	begun, _ := l.tryBegin(when, work)
	return begun
}

func (l *Life[C]) tryBegin(when func(Status[C]) bool, work func(C) error) (begun, underWay *Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.Change != nil || l.status.Ended != nil || when != nil && !when(l.status) {
		return nil, l.status.Change
	}
	return l.begin(work), nil
}

// Begin is TryBegin that first waits, within ctx, for the changes under way.
func (l *Life[C]) Begin(ctx context.Context, when func(Status[C]) bool, work func(C) error) *Change {
	for {
		begun, underWay := l.tryBegin(when, work)
		if underWay == nil {
			return begun
		}
		select {
		case <-underWay.done:
		case <-ctx.Done():
			return nil
		}
	}
}

// Do runs work as the next change, and waits for its end even if ctx has ended by then.
func (l *Life[C]) Do(ctx context.Context, work func(C) error) error {
	switch c := l.Begin(ctx, nil, work); {
	case c != nil:
		return c.Wait()
	case l.ctx.Err() != nil:
		return ErrEnded
	}
	return context.Cause(ctx)
}

// Ready returns the connection once no change is under way, and brings the sandbox up if need be.
func (l *Life[C]) Ready(ctx context.Context) (C, error) { return l.ready(ctx, 0) }

// Use is Ready that acquires the sandbox as it returns, so a change doesn't wait for those who wait for it.
func (l *Life[C]) Use(ctx context.Context) (C, error) { return l.ready(ctx, 1) }

func (l *Life[C]) ready(ctx context.Context, users int) (none C, err error) {
	for {
		l.mu.Lock()
		switch err = l.steps.Refuse(l.status); {
		case err != nil:
		case l.status.Ended != nil:
			err = ErrEnded
		case l.status.Change != nil:
		case l.status.Awake():
			l.status.Users += users
		default:
			l.begin(func(C) error { return l.steps.BringUp() }).bringsUp = true
		}
		status := l.status
		l.mu.Unlock()
		if err != nil {
			return none, err
		}
		if status.Change == nil {
			return status.Conn, nil
		}
		select {
		case <-status.Change.done:
			if status.Change.bringsUp && status.Change.err != nil {
				return none, status.Change.err
			}
		case <-ctx.Done():
			return none, context.Cause(ctx)
		}
	}
}
