package lifecycle

import "time"

// Reschedule applies a change in what Steps.Due goes by.
func (l *Life[C]) Reschedule() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.schedule()
}

// deadlines needs l.mu held.
func (l *Life[C]) deadlines() Deadlines {
	if l.status.Ended != nil {
		return Deadlines{}
	}
	return l.steps.Due(l.status)
}

// schedule needs l.mu held. It leaves a timer that is no longer needed to fire, and find nothing due.
func (l *Life[C]) schedule() {
	due := l.deadlines()
	next := due.Sleep
	if next.IsZero() || !due.End.IsZero() && due.End.Before(next) {
		next = due.End
	}
	switch {
	case next.IsZero():
	case l.timer == nil:
		l.timer = time.AfterFunc(time.Until(next), l.tick)
	default:
		l.timer.Reset(time.Until(next))
	}
}

func (l *Life[C]) tick() {
	passed := func(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }
	l.mu.Lock()
	due, idleSince := l.deadlines(), l.status.IdleSince
	if passed(due.End) {
		// Under the same lock, so that no user gets it in between.
		underWay, _ := l.markEnded(due.Why)
		l.mu.Unlock()
		l.finish(due.Why, underWay)
		return
	}
	l.mu.Unlock()
	if passed(due.Sleep) {
		l.steps.Sleep(idleSince)
	}
	l.Reschedule()
}
