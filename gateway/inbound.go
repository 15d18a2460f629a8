package gateway

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp/revisions"
	"bulkhead/policy"
)

const (
	// cancelGrace is how long a server may go on with a request that was cancelled.
	cancelGrace = 10 * time.Second
	// logGrace is how long after a reply it may still log about that request.
	logGrace = time.Second
)

// trace is a caller that a shared process may still be working for.
type trace struct {
	session *session
	// jobID is that of a cancelled request. Without one, only logs are in doubt.
	jobID string
	until time.Time
}

// addTrace needs p.mu held.
func (p *process) addTrace(t trace) {
	if p.owner != nil {
		return
	}
	now := time.Now()
	p.traces = append(slices.DeleteFunc(p.traces, func(old trace) bool {
		return old.until.Before(now) || old.session == t.session && (old.jobID == "") == (t.jobID == "")
	}), t)
}

// endTrace needs p.mu held. It notes the reply to a request, whose job may be gone.
func (p *process) endTrace(id string, j *job) {
	if j != nil && j.session != nil && !isQuiet(j.method) {
		p.addTrace(trace{session: j.session, until: time.Now().Add(logGrace)})
	} else if i := slices.IndexFunc(p.traces, func(t trace) bool { return t.jobID == id && id != "" }); i >= 0 {
		p.traces[i].jobID, p.traces[i].until = "", time.Now().Add(logGrace)
	}
}

// addressee finds whom a request or a notification is for, which stdio doesn't
// say. It returns no session unless only one caller can be meant. The job is that
// session's likeliest, if it has any.
func (p *process) addressee(m *message) (*session, *job, *call) {
	s, known := p.owner, p.owner != nil
	if id := taskOf(m); id != "" && !known {
		if s, known = p.space.session(p.taskOwner(id)), true; s == nil {
			return nil, nil, nil
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var likeliest *job
	unblocked := 0
	for _, j := range p.jobs {
		if j.session == nil || j.id == "" || isQuiet(j.method) || known && j.session != s {
			continue
		}
		if s != nil && j.session != s {
			return nil, nil, nil
		}
		// A job that waits for its client is less likely than one that runs.
		if s = j.session; j.asking == 0 && j.call != nil {
			likeliest, unblocked = j, unblocked+1
		} else if unblocked == 0 {
			likeliest = j
		}
	}
	// Requests that share only a key may come from different clients.
	if s == nil || s.stateless() && !s.labelled && unblocked > 1 || !known && p.mayWorkForOthers(s, m.kind == request) {
		return nil, nil, nil
	}
	if likeliest == nil {
		return s, nil, nil
	}
	return s, likeliest, likeliest.call
}

// mayWorkForOthers needs p.mu held.
func (p *process) mayWorkForOthers(s *session, asks bool) bool {
	now := time.Now()
	return slices.ContainsFunc(p.traces, func(t trace) bool { return t.session != s && t.until.After(now) && (t.jobID != "" || !asks) }) ||
		slices.ContainsFunc(p.Tasks, func(t task) bool { return t.Session != s.name && t.RunsUntil.After(now) })
}

// receive is the only way from a server to a client, for all but replies.
func (l *link) receive(m *message) {
	p := l.process
	m, refusal := p.scanAside(policy.ToClient, m)
	switch {
	case refusal != nil && m.kind == request:
		l.tell(refusal.withID(m.id)...)
	case refusal != nil:
	case m.kind == request:
		if refusal := p.asked(m); refusal != nil {
			l.tell(refusal.withID(m.id)...)
		}
	case isSampling(m.method): // Some clients would run a request that has no id.
	case m.method == methodProgress:
		p.progressed(m)
	case m.method == methodCancelled:
		p.withdrew(m)
	case m.method == methodAcknowledged && p.stateless:
		signal(p.listenNews)
	case m.method == methodUpdated || strings.HasSuffix(m.method, "/list_changed"):
		p.noteChange(m.method)
		if meta := rawjson.Parse(rawjson.Get(m.params, "_meta")); p.stateless && meta != nil {
			m = m.withBody(rawjson.Set(m.params, meta.Without(revisions.MetaSubscription).Value(), "_meta"))
		}
		for _, s := range p.space.audience(p) {
			if p.verbatim {
				s.deliver(nil, m)
			} else {
				s.notify(p.server, m)
			}
		}
	default:
		p.noteTaskStatus(m.params)
		s, _, c := p.addressee(m)
		switch {
		case s == nil:
			l.note("for no one caller: ", m.raw)
		case m.method != methodLog && !s.stateless():
			s.deliver(nil, s.qualified(nil, p.server, m))
		case m.method != methodLog || p.verbatim || s.wantsLog(c, m):
			s.deliver(c, s.qualified(c, p.server, m))
		}
	}
}

// wantsLog applies the client's level. A stateless one that names none gets none.
func (s *session) wantsLog(c *call, m *message) bool {
	var least string
	if !s.stateless() {
		s.mu.Lock()
		least = cmp.Or(s.client.level, "info")
		s.mu.Unlock()
	} else if c != nil {
		least = c.client.level
	}
	return least != "" && slices.Index(levels, rawjson.Text(rawjson.Get(m.params, "level"))) >= slices.Index(levels, least)
}

func (p *process) progressed(m *message) {
	given := rawjson.Get(m.params, "progressToken")
	token := identity(given)
	if token == "" {
		return
	}
	var c *call
	var t task
	p.mu.Lock()
	for _, j := range p.jobs {
		if j.token == token {
			c = j.call
		}
	}
	if i := slices.IndexFunc(p.Tasks, func(t task) bool { return t.Token == token }); c == nil && i >= 0 {
		t = p.Tasks[i]
	}
	p.mu.Unlock()
	s, wanted := p.owner, given
	switch {
	case c != nil:
		s, wanted = c.session, c.params.Get("_meta", "progressToken")
	case t.ID != "":
		s, wanted = p.space.session(t.Session), rawjson.Value(t.ClientToken)
	}
	if s == nil || len(wanted) == 0 {
		return
	}
	if identity(wanted) != token {
		m = m.withBody(rawjson.Set(m.params, wanted, "progressToken"))
	}
	s.deliver(c, m)
}

// deliver sends a client something that is no reply: on a call's stream if that
// can take it, and otherwise on the session's own. It reports whether it could.
func (s *session) deliver(c *call, m *message) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deliverLocked(c, m)
}

func (s *session) deliverLocked(c *call, m *message) bool {
	to := s.listener
	if c != nil && c.stream.takesEvents && c.stream.reachable() && slices.Contains(s.calls, c) {
		to = c.stream
	}
	// Only a shared server gets this far ahead of a client.
	if s.reason != "" || !to.reachable() || s.queued > 2*maxQueued+s.space.config.MaxMessageBytes {
		return false
	}
	// Progress is stale by the time that a client comes to listen.
	if m.method != methodProgress || to.ready != nil || to.name != "" {
		s.push(to, outgoing{pieces: [][]byte{m.raw}})
	}
	return true
}
