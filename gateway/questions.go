package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"

	"bulkhead/internal/rawjson"
	"bulkhead/policy"
)

// maxQuestions bounds the servers' requests that wait for one client's answer.
const maxQuestions = 256

// capabilityFor is what a client declares if it takes a server's request.
var capabilityFor = map[string]string{"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}

// question is a request to a client that has a session. Its id is the gateway's,
// so only that session can answer it, whatever ids its servers choose.
type question struct {
	id      string
	process *process
	// askedAs is the server's own id for it, and job the likeliest reason.
	askedAs rawjson.Value
	job     *job
	// If it stands for an input that a stateless server needs, it ends with call,
	// and its answer goes to then.
	call *call
	then func(answer *message)
}

func (c client) takes(method string) bool {
	name, known := capabilityFor[method]
	return !known || rawjson.Get(c.capabilities, name).Kind() == '{'
}

// asked puts a server's request to its client, or returns the reply to it.
func (p *process) asked(m *message) *message {
	if m.method == methodPing && !p.verbatim {
		return resultReply(emptyObject)
	}
	if isSampling(m.method) && !p.maySample() {
		return samplingOff(p.server)
	}
	s, j, c := p.addressee(m)
	switch {
	case s == nil:
		return failf(codeConnection, "Bulkhead can't tell which of this server's callers the request is for.")
	case s.stateless() && j == nil:
		return failf(codeConnection, "The client is stateless, and can be asked only during one of its requests.")
	case s.stateless():
		return j.park(m)
	}
	s.mu.Lock()
	takes := p.verbatim || s.client.takes(m.method)
	s.mu.Unlock()
	if !takes {
		return failf(codeNoMethod, "The client does not support %s.", m.method)
	}
	q := &question{process: p, askedAs: m.id.Clone(), job: j}
	if q.count(1); !s.ask(c, q, s.qualified(c, p.server, m)) {
		q.count(-1)
		return failf(codeConnection, "The client can't be reached.")
	}
	return nil
}

// maySample asks the catalog, so that the switch applies to calls in flight.
func (p *process) maySample() bool {
	route, err := p.space.config.Catalog.Route(p.space.tenantID, p.server)
	return err == nil && route.Sampling
}

func (q *question) count(n int) {
	if q.job != nil {
		q.process.mu.Lock()
		defer q.process.mu.Unlock()
		q.job.asking += n
	}
}

// ask reports whether the request is on its way. At the limit, the oldest gives way.
func (s *session) ask(c *call, q *question, m *message) bool {
	q.id = rand.Text()
	m = &message{raw: bytes.Join(m.withID(rawjson.Quote(q.id)), nil), kind: request, method: m.method}
	var oldest *question
	s.mu.Lock()
	sent := s.deliverLocked(c, m)
	if sent {
		if s.questions = append(s.questions, q); len(s.questions) > maxQuestions {
			oldest, s.questions = s.questions[0], slices.Clone(s.questions[1:])
		}
	}
	s.mu.Unlock()
	if oldest != nil {
		oldest.dismiss()
	}
	return sent
}

// dismiss answers for a client that won't.
func (q *question) dismiss() {
	failure := errorReply(q.askedAs, codeConnection, "The client did not answer.")
	if q.count(-1); q.then != nil {
		q.then(failure)
	} else {
		q.process.tell(failure)
	}
}

func (s *session) takeQuestion(match func(*question) bool) *question {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.questions, match)
	if i < 0 {
		return nil
	}
	q := s.questions[i]
	s.questions = slices.Delete(s.questions, i, i+1)
	return q
}

// answer takes a client's response. One to nothing that it was asked is dropped.
func (s *session) answer(ctx context.Context, m *message) {
	id := rawjson.Text(m.id)
	q := s.takeQuestion(func(q *question) bool { return q.id == id })
	if q == nil {
		return
	}
	m, refusal := q.process.scanAside(policy.ToServer, m)
	if refusal != nil {
		m = refusal
	}
	if q.count(-1); q.then != nil {
		q.then(m)
	} else {
		q.process.write(ctx, m.withID(q.askedAs)...)
	}
}

// withdrew passes on a server's cancellation of its own request.
func (p *process) withdrew(m *message) {
	id := identity(rawjson.Get(m.params, "requestId"))
	p.mu.Lock()
	for _, j := range p.jobs {
		j.withdraw(id)
	}
	p.mu.Unlock()
	for _, s := range p.space.audience(p) {
		if q := s.takeQuestion(func(q *question) bool { return q.process == p && q.then == nil && identity(q.askedAs) == id }); q != nil {
			q.count(-1)
			var c *call
			if q.job != nil {
				p.mu.Lock()
				c = q.job.call
				p.mu.Unlock()
			}
			s.deliver(c, m.withBody(rawjson.Set(m.params, rawjson.Quote(q.id), "requestId")))
		}
	}
}
