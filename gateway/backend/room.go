package backend

import (
	"time"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes/upstream"
)

// maxRoomAttempts bounds the sandboxes put to sleep for the sake of one.
const maxRoomAttempts = 4

// withRoom counts the sandbox as awake and brings it up. Where its key or its plan has no room, the
// sandbox that has been idle longest sleeps early. A worker that has none asks for that by itself.
func (s *Sandbox) withRoom(bringUp func() (*upstream.Conn, error)) (*upstream.Conn, error) {
	t := s.tenant
	for attempt := 0; ; {
		t.mu.Lock()
		ofKey := 0
		for other := range t.awake {
			if other.keyID == s.keyID && other.ctx.Err() == nil {
				ofKey++
			}
		}
		capped := ofKey >= t.config.MaxAwakePerKey
		if !capped {
			t.awake[s] = struct{}{}
		}
		t.mu.Unlock()
		if capped {
			if t.sleepIdlest(func(other *Sandbox, _ time.Time) bool { return other.keyID == s.keyID }) {
				continue
			}
			err := fault.New(fault.Throttled, "too_many_sandboxes", "This key has %d sandboxes at work, which is its limit.", t.config.MaxAwakePerKey)
			err.RetryAfter = time.Second
			return nil, err
		}
		conn, err := bringUp()
		if err == nil {
			return conn, nil
		}
		why := fault.From(err)
		overQuota := why.Code == billing.QuotaCode && why.RetryAfter > 0
		t.mu.Lock()
		delete(t.awake, s)
		t.mu.Unlock()
		if attempt++; !overQuota || attempt > maxRoomAttempts || !t.sleepIdlest(func(*Sandbox, time.Time) bool { return true }) {
			return nil, err
		}
	}
}

// SleepIdlest is nodes.Attendant's.
func (t *Tenant) SleepIdlest(among func(sandboxID string, idleSince time.Time) bool) bool {
	return t.sleepIdlest(func(s *Sandbox, since time.Time) bool {
		record := s.entry()
		return record != nil && among(record.ID(), since)
	})
}

// sleepIdlest puts one of some sandboxes to sleep. It reports whether that made room, or another caller just did.
func (t *Tenant) sleepIdlest(among func(s *Sandbox, idleSince time.Time) bool) bool {
	var idlest *Sandbox
	var since time.Time
	var underWay, leaving <-chan struct{}
	t.mu.Lock()
	for s := range t.awake {
		now := s.life.Status()
		switch idle := now.Ended == nil && now.Users == 0 && now.Awake() && s.maySleep(); {
		case !among(s, now.IdleSince):
		case now.Ended != nil && now.Change == nil:
			leaving = s.life.Gone()
		case idle && now.Change != nil:
			underWay = now.Change.Done()
		case idle && (idlest == nil || now.IdleSince.Before(since)):
			idlest, since = s, now.IdleSince
		}
	}
	t.mu.Unlock()
	switch {
	case t.open.Err() != nil:
		return false
	case leaving != nil:
		<-leaving
		return true
	case idlest != nil:
		return idlest.sleepIfIdle(since) || t.sleepIdlest(among)
	case underWay != nil:
		<-underWay
	}
	return underWay != nil
}
