package enforce

import (
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"bulkhead/gateway/backend"
	"bulkhead/policy"
	"bulkhead/policy/marks"
)

const (
	// readPrivate names the mark of a key or a session that has used a private server.
	readPrivate = "read private"
	// longestSession is the most that a server's timeouts.idle_seconds can be.
	longestSession = 90 * 24 * time.Hour
	// maxApprovedRounds bounds the retries that one session may have coming.
	maxApprovedRounds = 256
)

// History is what policy remembers of one session. It is safe for concurrent use.
type History struct {
	tenant      *Tenant
	name, keyID string
	// save stores the session, with ReadPrivateAt.
	save          func()
	readPrivateAt atomic.Int64
	asides        *rate.Sometimes

	mu sync.Mutex
	// approvedRounds are the retries that go on with an approved call, with that
	// approval's words for the audit trail.
	approvedRounds map[[sha256.Size]byte]string
	// asked has the secrets that the client was asked to connect, by name.
	asked map[string]asked
}

// NewHistory takes what an earlier run stored of ReadPrivateAt, or 0.
func (t *Tenant) NewHistory(session, keyID string, readPrivateAt int64, save func()) *History {
	h := &History{tenant: t, name: session, keyID: keyID, save: save, asides: backend.NewAsidePace()}
	h.readPrivateAt.Store(readPrivateAt)
	if now, until := time.Now(), time.Unix(readPrivateAt, 0).Add(policy.KeyTaint); until.After(now) && until.After(t.marks.Get(keyID, readPrivate, now).Until) {
		t.marks.Put(keyID, readPrivate, marks.Mark{Until: until}, now)
	}
	return h
}

// ReadPrivateAt is when the session last used a private server, in Unix seconds, or 0.
func (h *History) ReadPrivateAt() int64 { return h.readPrivateAt.Load() }

// IsStored reports whether ReadPrivateAt is all that it remembers.
func (h *History) IsStored() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.approvedRounds)+len(h.asked) == 0
}

// End drops the session's marks. One that comes back under the same name keeps those of its
// sandboxes, to learn what it lost. One whose sandboxes go on without it keeps them all.
func (h *History) End(comesBack, goesOn bool) {
	h.stopAwaiting()
	switch {
	case goesOn:
	case comesBack:
		h.tenant.marks.Put(h.name, readPrivate, marks.Mark{}, time.Now())
	default:
		h.tenant.marks.Drop(h.name)
	}
}

func (h *History) notePrivateRead() {
	now := time.Now()
	h.tenant.marks.Put(h.keyID, readPrivate, marks.Mark{Until: now.Add(policy.KeyTaint)}, now)
	if h.readPrivateAt.Swap(now.Unix()) == 0 {
		h.tenant.marks.Put(h.name, readPrivate, marks.Mark{Until: now.Add(longestSession)}, now)
		h.save()
	}
}

// hasReadPrivate reports whether the session has used a private server, and whether
// it or lately another of its key has.
func (h *History) hasReadPrivate() (session, key bool) {
	marked := func(owner string) bool { return !h.tenant.marks.Get(owner, readPrivate, time.Now()).Until.IsZero() }
	session = h.readPrivateAt.Load() != 0 || marked(h.name)
	return session, session || marked(h.keyID)
}

func (h *History) approveRound(round [sha256.Size]byte, detail string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.approvedRounds == nil || len(h.approvedRounds) >= maxApprovedRounds {
		h.approvedRounds = map[[sha256.Size]byte]string{}
	}
	h.approvedRounds[round] = detail
}

func (h *History) takeRound(round [sha256.Size]byte) (detail string, approved bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	detail, approved = h.approvedRounds[round]
	delete(h.approvedRounds, round)
	return detail, approved
}
