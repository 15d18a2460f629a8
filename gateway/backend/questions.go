package backend

import (
	"context"
	"crypto/rand"
	"slices"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
)

// maxQuestions bounds the servers' requests that wait for one client's answer.
const maxQuestions = 256

// question is a request to a client. Its id is the gateway's, so only that client can
// answer it, whatever ids its servers choose.
type question struct {
	id    string
	relay *relay
	// askedAs is the server's own id for it, and job the likeliest reason.
	askedAs rawjson.Value
	job     *job
	// If it is part of a round, it ends with request, and its answer goes to then.
	request *Request
	then    func(answer *jsonrpc.Message)
}

func noAnswer() *jsonrpc.Message { return jsonrpc.Unavailable("The client did not answer.") }

// SamplingOff is the refusal of a server that asks for sampling without leave.
func SamplingOff(server string) *jsonrpc.Message {
	return jsonrpc.Errorf(jsonrpc.CodeDenied, "Sampling is off for server %q. An admin can switch it on in the server's settings.", server)
}

// maySample looks the route up, so that the switch applies to calls in flight.
func (s *Sandbox) maySample() bool {
	route, err := s.tenant.config.Routes.Route(s.tenant.id, s.server)
	return err == nil && route.Sampling
}

// asked puts a server's request to its client, or returns the reply to it.
func (rl *relay) asked(m *jsonrpc.Message) *jsonrpc.Message {
	s := rl.sandbox
	if m.Method == mcp.Ping && !s.speaks.Verbatim {
		return jsonrpc.NewResult(jsonrpc.Empty)
	}
	if mcp.IsSampling(m.Method) && !s.maySample() {
		return SamplingOff(s.server)
	}
	c, j, r := rl.addressee(m)
	switch {
	case c == nil:
		return jsonrpc.Unavailable("Bulkhead can't tell which of this server's callers the request is for.")
	case c.Era.AnswersInRounds():
		return j.park(m)
	case !s.speaks.Verbatim && !c.session.Peer().Takes(m.Method):
		return jsonrpc.Errorf(jsonrpc.CodeNoMethod, "The client does not support %s.", m.Method)
	case !c.ask(r, &question{relay: rl, askedAs: m.ID.Clone(), job: j}, s.server, m):
		return jsonrpc.Unavailable("The client can't be reached.")
	}
	return nil
}

func (q *question) count(n int) {
	if q.job != nil {
		q.relay.jobs.mu.Lock()
		defer q.relay.jobs.mu.Unlock()
		q.job.asking += n
	}
}

// ask reports whether the question will be answered or dismissed. At the limit, the oldest gives way.
func (c *Client) ask(r *Request, q *question, server string, m *jsonrpc.Message) bool {
	q.id = rand.Text()
	q.count(1)
	c.mu.Lock()
	c.questions = append(c.questions, q) // First, since the answer may come at once.
	c.mu.Unlock()
	if !c.via(r).Deliver(server, m.For(rawjson.Quote(q.id))) {
		return c.takeQuestion(func(other *question) bool { return other == q }) == nil
	}
	if oldest := c.takeQuestion(func(*question) bool { return len(c.questions) > maxQuestions }); oldest != nil {
		oldest.dismiss()
	}
	return true
}

// takeQuestion removes the oldest that matches, or returns nil. match runs with c.mu held.
func (c *Client) takeQuestion(match func(*question) bool) (q *question) {
	c.mu.Lock()
	if i := slices.IndexFunc(c.questions, match); i >= 0 {
		q = c.questions[i]
		c.questions = slices.Delete(c.questions, i, i+1)
	}
	c.mu.Unlock()
	if q != nil {
		q.count(-1)
	}
	return q
}

func (c *Client) forgetQuestions(r *Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.questions = slices.DeleteFunc(c.questions, func(q *question) bool { return q.request == r })
}

// dismiss answers for a client that won't.
func (q *question) dismiss() {
	if q.then != nil {
		q.then(noAnswer())
	} else if l := q.relay.sandbox.awake(); l != nil {
		l.Tell(noAnswer().For(q.askedAs))
	}
}

// Answer takes the client's response. One to nothing that it was asked is dropped.
func (c *Client) Answer(ctx context.Context, m *jsonrpc.Message) {
	id := rawjson.Text(m.ID)
	q := c.takeQuestion(func(q *question) bool { return q.id == id })
	if q == nil {
		return
	}
	m, refusal := q.relay.screen(false, m)
	if refusal != nil {
		m = refusal
	}
	if q.then != nil {
		q.then(m)
	} else {
		q.relay.sandbox.untouched.Store(false)
		q.relay.sandbox.write(ctx, m.WithID(q.askedAs)...)
	}
}

// withdrew passes on a server's cancellation of its own request.
func (rl *relay) withdrew(m *jsonrpc.Message) {
	id := jsonrpc.Identity(rawjson.Get(m.Params, "requestId"))
	rl.jobs.mu.Lock()
	for _, j := range rl.jobs.open {
		j.inputs.Withdraw(id)
	}
	rl.jobs.mu.Unlock()
	for _, c := range rl.sandbox.audience() {
		if q := c.takeQuestion(func(q *question) bool { return q.relay == rl && q.then == nil && jsonrpc.Identity(q.askedAs) == id }); q != nil {
			var r *Request
			if q.job != nil {
				r = q.job.current()
			}
			c.via(r).Deliver("", m.WithBody(rawjson.Set(m.Params, rawjson.Quote(q.id), "requestId")))
		}
	}
}
