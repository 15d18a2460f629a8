package backend

import (
	"context"
	"fmt"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes/upstream"
	"bulkhead/servers/routes"
)

const (
	// sleepRetry is the wait after a sandbox could not be put to sleep.
	sleepRetry = time.Minute
	// storePatience bounds the write that makes a sleep outlast a crash.
	storePatience = 5 * time.Second
	// maxRest bounds the unfinished line that is kept through a sleep. No call is
	// in flight then, so only a notification is lost with a longer one.
	maxRest        = 64 << 10
	maxFailedWakes = 3
)

// idleness times a sandbox's sleep and its expiry. The sandbox's mutex guards it.
type idleness struct {
	// users counts those that have acquired it, and since is when one last used it.
	users int
	since time.Time
	// notBefore is the earliest that it tries to sleep again.
	notBefore time.Time
	timer     *time.Timer
}

// asleep is a sandbox that sleeps.
type asleep struct {
	state upstream.State
	// rest is the start of a line that the server had not finished.
	rest []byte
	// abrupt says that its front died as it fell asleep, and the start of a line may be lost.
	abrupt bool
	// failedWakes counts those that were not for lack of room, nor refused. Only a wake touches it.
	failedWakes int
}

// reroute applies an edit of the server's timeouts, or a block.
func (s *Sandbox) reroute(route routes.Route) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.route = route
	s.applyBlocks()
	s.schedule()
}

// deadlines needs s.mu held. Either is zero if it doesn't apply.
func (s *Sandbox) deadlines() (sleeps, expires time.Time) {
	if s.reason != "" || s.idle.users > 0 || s.blocked || s.change != nil || s.tenant.open.Err() != nil {
		return sleeps, expires
	}
	if s.link != nil {
		if sleeps = s.idle.since.Add(s.route.SleepAfter); sleeps.Before(s.idle.notBefore) {
			sleeps = s.idle.notBefore
		}
	}
	// One that its session ends with lasts as long as that is used.
	if s.owner == nil || !s.owner.Bound() {
		expires = s.idle.since.Add(s.route.IdleTimeout)
	}
	return sleeps, expires
}

// schedule needs s.mu held.
func (s *Sandbox) schedule() {
	next, expires := s.deadlines()
	if next.IsZero() || !expires.IsZero() && expires.Before(next) {
		next = expires
	}
	switch {
	case next.IsZero():
	case s.idle.timer == nil:
		s.idle.timer = time.AfterFunc(time.Until(next), s.tick)
	default:
		s.idle.timer.Reset(time.Until(next))
	}
}

func (s *Sandbox) tick() {
	due := func(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }
	s.mu.Lock()
	sleeps, expires := s.deadlines()
	limit, used := s.route.IdleTimeout, s.idle.since
	s.mu.Unlock()
	if due(expires) {
		s.end(fmt.Sprintf("The sandbox was idle for %v.", limit))
		return
	}
	if due(sleeps) {
		s.sleepIfIdle(used)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.schedule()
}

// inTurn runs a sleep once few enough others are under way, and reports whether that slept.
func (s *Sandbox) inTurn(sleep func() bool) bool {
	select {
	case s.tenant.sleepSlots <- struct{}{}:
		defer func() { <-s.tenant.sleepSlots }()
		return sleep()
	case <-s.life.Done():
	case <-s.tenant.life.Done():
	}
	return false
}

// sleepIfIdle puts the sandbox to sleep unless it was used after the given time, and
// reports whether it did. A request that comes meanwhile waits, and wakes it.
func (s *Sandbox) sleepIfIdle(since time.Time) bool {
	return s.inTurn(func() (slept bool) {
		s.mu.Lock()
		l := s.link
		if s.reason != "" || s.idle.users > 0 || s.change != nil || l == nil || s.idle.since.After(since) {
			s.mu.Unlock()
			return false
		}
		change := s.begin(func() error {
			slept = s.fallAsleep(l)
			return nil
		})
		s.mu.Unlock()
		<-change.done
		return slept
	})
}

// fallAsleep is the work of a change, in its turn.
func (s *Sandbox) fallAsleep(l *link) bool {
	t := s.tenant
	l.pausing.Lock()
	state, err := l.conn.Sleep(t.life)
	if err == nil {
		l.close()
	}
	l.pausing.Unlock()
	if err != nil {
		t.config.Log.Warn("A sandbox could not be put to sleep, and runs on", "tenant", t.id, "server", s.server, "error", err)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.idle.notBefore = time.Now().Add(sleepRetry)
		return false
	}
	<-l.drained
	sleeping := &asleep{state: state}
	if len(l.rest) <= maxRest {
		sleeping.rest = l.rest
	}
	s.relay.lists.compare(s.currentRoute().Pins.Offer(s.speaks.Era))
	s.relay.jobs.forgetLeftovers()
	s.mu.Lock()
	s.asleep = sleeping
	s.mu.Unlock()
	if s.owner != nil {
		s.owner.session.Save()
	}
	t.mu.Lock()
	delete(t.awake, s)
	t.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), storePatience)
	defer cancel()
	l.record.Sleep(ctx, s.encode(resume{Upstream: state, Rest: sleeping.rest}))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link = nil
	return true
}

func (s *Sandbox) wake() error {
	s.mu.Lock()
	asleep, record := s.asleep, s.record
	s.mu.Unlock()
	conn, err := s.withRoom(func() (*upstream.Conn, error) { return s.restore(asleep.state) })
	if err == nil {
		s.beginCheckpoints(s.attach(conn, record, asleep.rest, asleep.abrupt), record.Wake)
		return nil
	}
	if fault.From(err).Cause != nil && s.life.Err() == nil {
		s.tenant.config.Log.Error("A sandbox did not wake", "tenant", s.tenant.id, "server", s.server, "error", err)
	}
	if fault.From(err).RetryAfter == 0 && !fault.Is(err, fault.Forbidden) {
		asleep.failedWakes++
	}
	// A client whose session can't wake must get to start another. What a key or
	// the tenant shares is kept for the operator to mend, or an admin to stop.
	if s.owner != nil && asleep.failedWakes >= maxFailedWakes || fault.Is(err, fault.NotFound) {
		s.end("The sandbox could not be woken. " + fault.From(err).Message)
	}
	return err
}
