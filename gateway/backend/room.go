package backend

import (
	"time"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes/upstream"
)

const (
	// fullFor is how long the host is taken to have no more room than it last had.
	fullFor = 5 * time.Minute
	// maxRoomAttempts bounds the sandboxes put to sleep for the sake of one.
	maxRoomAttempts = 4
)

// withRoom counts the sandbox as awake and brings it up. Where its key, its plan or
// the host has no room, the sandbox that has been idle longest sleeps early.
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
		others, capped := len(t.awake), ofKey >= t.config.MaxAwakePerKey
		crowded := others >= t.fullAt && time.Now().Before(t.fullUntil)
		if !capped {
			t.awake[s] = struct{}{}
		}
		t.mu.Unlock()
		if capped {
			if t.SleepIdlest(s.keyID) {
				continue
			}
			err := fault.New(fault.Throttled, "too_many_sandboxes", "This key has %d sandboxes at work, which is its limit.", t.config.MaxAwakePerKey)
			err.RetryAfter = time.Second
			return nil, err
		}
		if crowded && attempt == 0 {
			t.SleepIdlest("") // The pool would wait some seconds before it said so again.
		}
		conn, err := bringUp()
		if err == nil {
			return conn, nil
		}
		why := fault.From(err)
		full, overQuota := why.Code == "host_full" && why.RetryAfter > 0, why.Code == billing.QuotaCode && why.RetryAfter > 0
		t.mu.Lock()
		if delete(t.awake, s); full {
			t.fullAt, t.fullUntil = others, time.Now().Add(fullFor)
		}
		t.mu.Unlock()
		if attempt++; !full && !overQuota || attempt > maxRoomAttempts || !t.SleepIdlest("") {
			return nil, err
		}
	}
}

// SleepIdlest puts one of a key's sandboxes to sleep, or with no key one of the
// tenant's. It reports whether that made room, or another caller just did.
func (t *Tenant) SleepIdlest(keyID string) bool {
	var idlest *Sandbox
	var since time.Time
	var underWay, leaving <-chan struct{}
	t.mu.Lock()
	for s := range t.awake {
		now := s.life.Status()
		switch idle := now.Ended == nil && now.Users == 0 && now.Awake() && s.maySleep(); {
		case keyID != "" && s.keyID != keyID:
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
		return idlest.sleepIfIdle(since) || t.SleepIdlest(keyID)
	case underWay != nil:
		<-underWay
	}
	return underWay != nil
}
