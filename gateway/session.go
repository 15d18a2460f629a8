package gateway

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/policy/marks"
	"bulkhead/sandboxes"
)

const (
	// saveUseEvery is how stale a session's stored time of last use may be.
	saveUseEvery = time.Minute
	// idleWithoutServers is how long a session of a tenant with no servers lasts.
	idleWithoutServers = time.Hour
	// maxHelloBytes bounds what a client says of itself, which is kept and stored.
	maxHelloBytes = 64 << 10
	// maxStateBytes bounds the hellos and subscriptions of a tenant's sessions together.
	maxStateBytes = 64 << 20
)

// transport is how a session's client speaks.
type transport string

const (
	overStreamable transport = "streamable"
	// overSSE is HTTP+SSE, whose session ends with its stream and is not stored.
	overSSE transport = "sse"
	// overStateless has no sessions. Its stand-in is all the requests that share
	// a key and a Bulkhead-Session header, whichever URL they are sent to.
	overStateless transport = "stateless"
)

// client is what a client says of itself: once in a handshake, or in each request.
type client struct {
	revision           string
	capabilities, info rawjson.Value
	// level is the least severe log message that it wants, or "".
	level string
}

// session is a client as the gateway knows it. It has no goroutine, so an idle
// one costs only its memory.
type session struct {
	space *space
	// name is the hash of its id.
	name  string
	keyID string
	// tokenID is set if a token of that key opened it, and is then needed to use it.
	tokenID   string
	transport transport
	// labelled says that a stateless client named its conversation.
	labelled bool
	// serverID is that of the URL that it was opened at. It is empty for the
	// tenant's URL, and for a stateless client.
	serverID string
	// bound says that it ends with its own process, whose state the client counts on.
	bound atomic.Bool
	// readPrivateAt is when it last used a private server, in Unix seconds, or 0.
	readPrivateAt atomic.Int64
	// own are the processes that serve only it. space.mu guards them.
	own []*process
	// room is signalled when queued shrinks.
	room   chan struct{}
	asides rate.Sometimes

	mu sync.Mutex
	// reason is set once it has ended.
	reason string
	// hello is the params of initialize.
	hello  rawjson.Value
	client client
	// greeted is set by the first initialize, whatever comes of it.
	greeted       bool
	subscriptions []subscription
	// charged is its part of space.stateBytes.
	charged           int
	lastUsed, savedAt time.Time
	idleLimit         time.Duration
	expiry            *time.Timer
	// calls are the requests that have no reply yet, oldest first.
	calls []*call
	// questions are the servers' requests that it has not answered, oldest first.
	questions []*question
	// parked are the jobs that wait for a stateless client's retry, by requestState.
	parked map[string]*job
	// approvedRounds are the retries that go on with an approved call, with that
	// approval's words for the audit trail.
	approvedRounds map[[sha256.Size]byte]string
	// listener takes what belongs to no call.
	listener *stream
	// queued counts the bytes that wait in streams for their clients.
	queued int
	// kept are the events that a resumed stream may need, oldest first.
	kept      []outgoing
	keptTimer *time.Timer
}

// storedSession is the State of a sandboxes.Session.
type storedSession struct {
	Transport     transport      `json:"transport"`
	Labelled      bool           `json:"labelled,omitempty"`
	ServerID      string         `json:"server_id,omitempty"`
	Bound         bool           `json:"bound,omitempty"`
	Hello         string         `json:"hello,omitempty"`
	Revision      string         `json:"revision,omitempty"`
	Level         string         `json:"level,omitempty"`
	Subscriptions []subscription `json:"subscriptions,omitempty"`
	TokenID       string         `json:"token_id,omitempty"`
	ReadPrivateAt int64          `json:"read_private_at,omitempty"`
}

func sessionName(id string) string {
	hash := sha256.Sum256([]byte(id))
	return hex.EncodeToString(hash[:])
}

func (sp *space) newSession(name, keyID string, over transport, serverID string) *session {
	return &session{
		space: sp, name: name, keyID: keyID, transport: over, serverID: serverID, room: make(chan struct{}, 1), lastUsed: time.Now(), asides: asides(),
		listener: &stream{takesEvents: true, resumable: over == overStreamable, endless: true},
	}
}

// openSession starts a session that awaits its initialize, and returns its id.
func (from caller) openSession(over transport) (s *session, id string, err error) {
	id = rand.Text()
	s, err = from.join(from.space.newSession(sessionName(id), from.grant.Key.ID, over, from.route.ServerID))
	return s, id, err
}

func (from caller) join(fresh *session) (*session, error) {
	fresh.tokenID = from.grant.TokenID()
	s, err := from.space.add(fresh)
	if s != fresh {
		return s, err
	}
	if s.serverID != "" {
		s.retime(map[string]catalog.Route{s.serverID: from.route})
	} else {
		s.retime(from.space.routes())
	}
	// Their watchers may have looked just before the session was there.
	select {
	case <-from.grant.Done():
		s.end(reasonRevoked)
	case <-from.route.Deleted:
		s.end(reasonDeleted)
	default:
	}
	return s, nil
}

// findSession returns a caller's own live session. Any other is simply not found,
// which also tells a client to start a new one.
func (from caller) findSession(id string, over transport) (*session, error) {
	s := from.space.session(sessionName(id))
	if s == nil || s.holder() != from.grant.Holder() || s.serverID != from.route.ServerID || s.transport != over {
		return nil, fault.New(fault.NotFound, "session_not_found", "The session has ended, or was opened with another key. Start a new one with initialize.")
	}
	return s, nil
}

func (s *session) holder() string { return cmp.Or(s.tokenID, s.keyID) }

func (s *session) stateless() bool { return s.transport == overStateless }

func (s *session) revision() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.client.revision
}

// greet needs s.mu held.
func (s *session) greet(hello rawjson.Value, revision string) {
	s.hello, s.greeted = hello, true
	s.client = client{revision: revision, capabilities: rawjson.Get(hello, "capabilities"), info: rawjson.Get(hello, "clientInfo"), level: s.client.level}
}

// charge needs s.mu held. It counts the hello and the subscriptions against the
// tenant, and returns a refusal if they have grown and no longer fit.
func (s *session) charge() (refusal *message) {
	size := len(s.hello)
	for _, sub := range s.subscriptions {
		size += len(sub.URI)
	}
	if s.reason != "" {
		size = 0
	}
	growth := size - s.charged
	if s.charged = size; s.space.stateBytes.Add(int64(growth)) > maxStateBytes && growth > 0 {
		return failf(codeConnection, "This tenant's sessions hold %d MiB of handshakes and subscriptions, which is its limit.", maxStateBytes>>20)
	}
	return nil
}

// save needs s.mu held.
func (s *session) save() {
	if s.reason != "" || s.transport == overSSE || !s.stateless() && s.client.revision == "" {
		return
	}
	state, _ := json.Marshal(storedSession{ // Plain data.
		s.transport, s.labelled, s.serverID, s.bound.Load(), string(s.hello), s.client.revision, s.client.level, s.subscriptions,
		s.tokenID, s.readPrivateAt.Load(),
	})
	s.savedAt = s.lastUsed
	s.space.config.Sandboxes.SaveSession(sandboxes.Session{TenantID: s.space.tenantID, Name: s.name, KeyID: s.keyID, State: state, LastUsedAt: s.lastUsed})
}

// touch needs s.mu held.
func (s *session) touch() {
	if s.lastUsed = time.Now(); s.lastUsed.Sub(s.savedAt) > saveUseEvery {
		s.save()
	}
}

// retime sets the session's expiry. One that spans servers lasts as long as the
// most patient of them allows.
func (s *session) retime(routes map[string]catalog.Route) {
	limit := routes[s.serverID].IdleTimeout
	if s.serverID == "" {
		for _, route := range routes {
			limit = max(limit, route.IdleTimeout)
		}
	}
	if limit == 0 {
		limit = idleWithoutServers
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch left := limit - time.Since(s.lastUsed); {
	case s.reason != "" || limit == s.idleLimit:
	case s.expiry == nil:
		s.expiry = time.AfterFunc(left, s.expire)
	default:
		s.expiry.Reset(left)
	}
	s.idleLimit = limit
}

func (s *session) expire() {
	s.mu.Lock()
	limit := s.idleLimit
	left := limit - time.Since(s.lastUsed)
	// A stream that only listens is not use.
	if slices.ContainsFunc(s.calls, func(c *call) bool { return c.m.method != methodListen }) {
		left = limit
	}
	if left > 0 && s.reason == "" {
		s.expiry.Reset(left)
	}
	s.mu.Unlock()
	if left <= 0 {
		s.end(fmt.Sprintf("The session was idle for %v.", limit))
	}
}

// hangUp fails the calls in flight and closes the streams. It reports whether it
// was the first to.
func (s *session) hangUp(reason string) bool {
	s.mu.Lock()
	if s.reason != "" {
		s.mu.Unlock()
		return false
	}
	s.reason = reason
	s.charge()
	calls, questions, parked := slices.Clone(s.calls), s.questions, s.parked
	s.questions, s.parked = nil, nil
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.forgetEvents(func(outgoing) bool { return true })
	s.mu.Unlock()
	for _, c := range calls {
		c.conclude(errorReply(nil, codeConnection, reason))
	}
	for _, q := range questions {
		q.dismiss()
	}
	for _, j := range parked {
		j.abandon(nil, "the session ended")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listener.endless = false
	signal(s.listener.ready)
	signal(s.room)
	return true
}

// end is for good: the session is forgotten, and its own processes end too.
func (s *session) end(reason string) {
	own := s.space.remove(s)
	if !s.hangUp(reason) {
		return
	}
	if s.transport != overSSE {
		s.space.config.Sandboxes.DropSession(s.space.tenantID, s.name)
	}
	// A stateless client comes back under the same name, and must learn what it lost.
	if !s.stateless() {
		s.space.marks.Drop(s.name)
	} else {
		s.space.marks.Put(s.name, readPrivate, marks.Mark{}, time.Now())
	}
	for _, p := range own {
		p.end(reason)
	}
}
