package session

import (
	"maps"
	"slices"
	"time"

	"bulkhead/gateway/backend"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
)

// caller is what has a limit of sessions: a key, or one of its subjects.
type caller struct{ keyID, subject string }

func (s *Session) caller() caller { return caller{s.client.KeyID, s.client.User.Subject} }

// add admits a session, or returns the one that has its name. At a limit, the
// session that has been out of use the longest makes room, be it shelved or not.
func (t *Table) add(s *Session) (*Session, error) {
	for recalled := false; ; {
		t.mu.Lock()
		if existing := t.sessions[s.client.Name]; existing != nil || t.open.Err() != nil {
			if t.mu.Unlock(); existing == nil {
				return nil, backend.ErrShutdown
			}
			return existing, nil
		}
		var victim *Session
		var oldest *sandboxes.Pick
		who, limit := "tenant", t.config.MaxPerTenant
		switch {
		case t.byCaller[s.caller()] >= t.config.MaxPerKey:
			if who, limit = "key", t.config.MaxPerKey; s.client.User.Subject != "" {
				who = "subject"
			}
			victim = t.longestUnused(func(other *Session) bool { return other.caller() == s.caller() })
			if t.shelf.byKey[s.client.KeyID] > 0 {
				oldest = new(sandboxes.OldestOfCaller(s.client.KeyID, s.client.User.Subject))
			}
		case len(t.sessions)+t.shelf.count >= limit:
			large := slices.DeleteFunc(slices.Collect(maps.Keys(t.shelf.byKey)), func(id string) bool { return t.byKey[id] <= t.config.MaxPerKey })
			if t.shelf.count > 0 {
				oldest = new(sandboxes.OldestOfKeys(large...))
			}
			// A key with many subjects makes room before any other does.
			if victim = t.longestUnused(func(other *Session) bool { return t.byKey[other.client.KeyID] > t.config.MaxPerKey }); victim == nil {
				victim = t.longestUnused(func(*Session) bool { return true })
			}
		default:
			t.insert(s)
			t.mu.Unlock()
			return s, nil
		}
		t.mu.Unlock()
		if recalled = !recalled && oldest != nil; recalled {
			if err := t.recall(t.open, *oldest, nil); err != nil {
				return nil, err
			}
			continue
		}
		if victim == nil {
			err := fault.New(fault.Throttled, "too_many_sessions", "This %s has %d sessions in use, which is its limit. Close one with DELETE, or wait for one to fall asleep.", who, limit)
			err.RetryAfter = 30 * time.Second
			return nil, err
		}
		victim.End("The session made room for a newer one, at the " + who + "'s limit.")
	}
}

// insert needs t.mu held.
func (t *Table) insert(s *Session) {
	t.sessions[s.client.Name] = s
	t.count(s.caller(), 1)
	s.client.Join()
}

func (t *Table) remove(s *Session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := s.client
	if c.Retire(); t.sessions[c.Name] != s {
		return
	}
	delete(t.sessions, c.Name)
	t.count(s.caller(), -1)
}

// count needs t.mu held.
func (t *Table) count(of caller, n int) {
	if t.byKey[of.keyID] += n; t.byKey[of.keyID] <= 0 {
		delete(t.byKey, of.keyID)
	}
	if t.byCaller[of] += n; t.byCaller[of] <= 0 {
		delete(t.byCaller, of)
	}
}

// longestUnused needs t.mu held. It passes over a session that has a call, a
// stream or a running sandbox.
func (t *Table) longestUnused(among func(*Session) bool) (oldest *Session) {
	var oldestAt time.Time
	for _, s := range t.sessions {
		if !among(s) {
			continue
		}
		s.mu.Lock()
		unused, at := len(s.calls) == 0, s.clock.used
		s.mu.Unlock()
		if !unused || oldest != nil && !at.Before(oldestAt) || s.out.attended(s.out.listener) {
			continue
		}
		if _, awake := s.client.Sandboxes(); awake == 0 {
			oldest, oldestAt = s, at
		}
	}
	return oldest
}
