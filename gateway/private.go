package gateway

import (
	"time"

	"bulkhead/policy"
	"bulkhead/policy/marks"
)

const (
	// readPrivate names the mark of a key or a session that has used a private server.
	readPrivate = "read private"
	// longestSession is the most that a server's timeouts.idle_seconds can be.
	longestSession = 90 * 24 * time.Hour
)

func (s *session) notePrivateRead() {
	now := time.Now()
	s.space.marks.Put(s.keyID, readPrivate, marks.Mark{Until: now.Add(policy.KeyTaint)}, now)
	if s.readPrivateAt.Swap(now.Unix()) == 0 {
		// The session is stored a moment later, which a crash may not leave.
		s.space.marks.Put(s.name, readPrivate, marks.Mark{Until: now.Add(longestSession)}, now)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.save()
	}
}

// hasReadPrivate reports whether the session has used a private server, and whether
// it or lately another of its key has.
func (s *session) hasReadPrivate() (session, key bool) {
	marked := func(owner string) bool { return !s.space.marks.Get(owner, readPrivate, time.Now()).Until.IsZero() }
	session = s.readPrivateAt.Load() != 0 || marked(s.name)
	return session, session || marked(s.keyID)
}
