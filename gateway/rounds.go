package gateway

import (
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/policy"
)

// The eras ask a client for input in opposite ways. With a handshake, the server
// sends a request while the client's stays open. Stateless, it ends the client's
// with an input_required result, and the client sends it again with the answers.
// This file turns each into the other.

const (
	// maxRounds bounds how often a stateless server may ask in one call.
	maxRounds = 64
	// maxInputs bounds what a server may ask for at once.
	maxInputs = 32
	// emptyRoundDelay is the wait before a retry that was asked for with no inputs.
	emptyRoundDelay = 250 * time.Millisecond
)

// rounds is the part of a job that spans them.
type rounds struct {
	count int
	// questions are the server's requests that a stateless client has yet to
	// answer, by their key in inputRequests.
	questions map[string]*message
	// state is the requestState of a parked job, and digest that of its request.
	state  string
	digest [sha256.Size]byte
	// reply is one that came while the job was parked.
	reply  *message
	expiry *time.Timer
}

// digest covers what a retry must repeat. Otherwise policy would decide on other
// arguments than those that the server is working on.
func (c *call) digest() [sha256.Size]byte {
	params := c.params.Without("_meta", "requestState", "inputResponses").Value()
	return sha256.Sum256([]byte(c.route.ServerID + c.m.method + rawjson.Canonical(params)))
}

// park holds a server's request for a stateless client, or returns the reply to it.
func (j *job) park(m *message) *message {
	p := j.process
	p.mu.Lock()
	size := len(m.raw)
	for _, question := range j.questions {
		size += len(question.raw)
	}
	var refusal *message
	switch {
	case j.method != methodCall && j.method != methodGetPrompt && j.method != methodRead:
		refusal = failf(codeConnection, "The client is stateless, and can't be asked during %s.", j.method)
	case capabilityFor[m.method] == "" || j.call != nil && !j.call.client.takes(m.method):
		refusal = failf(codeNoMethod, "The client does not support %s.", m.method)
	case len(j.questions) == maxInputs || size > p.space.config.MaxMessageBytes:
		refusal = failf(codeConnection, "The client has too many requests to answer.")
	default:
		if j.questions == nil {
			j.questions = map[string]*message{}
		}
		j.count++
		j.questions["input-"+strconv.Itoa(j.count)] = m
	}
	p.mu.Unlock()
	j.askAgain()
	return refusal
}

// withdraw needs the process's mutex held.
func (j *job) withdraw(id string) {
	maps.DeleteFunc(j.questions, func(_ string, question *message) bool { return identity(question.id) == id })
}

// askAgain ends the job's call with input_required, if it has open questions.
func (j *job) askAgain() {
	p, s := j.process, j.session
	p.mu.Lock()
	c := j.call
	if c == nil || len(j.questions) == 0 || !slices.Contains(p.jobs, j) {
		p.mu.Unlock()
		return
	}
	var requests rawjson.Object
	for _, key := range slices.Sorted(maps.Keys(j.questions)) {
		question := j.questions[key]
		requests = requests.Set(rawjson.Quote(question.method), key, "method").Set(rawjson.Parse(question.params).Value(), key, "params")
	}
	state := rand.Text()
	j.call, j.state, j.digest = nil, state, c.digest()
	j.expiry = time.AfterFunc(p.route.CallTimeout, func() { j.abandon(nil, "the client did not come back") })
	p.mu.Unlock()

	s.mu.Lock()
	full := len(s.parked) >= maxCalls || s.reason != ""
	if !full {
		if s.parked == nil {
			s.parked = map[string]*job{}
		}
		s.parked[state] = j
	}
	s.mu.Unlock()
	if full {
		j.abandon(nil, "the client has too many requests waiting")
		c.conclude(failf(codeConnection, "This client has left %d requests waiting for its input, which is its limit.", maxCalls))
		return
	}
	result := rawjson.Object{}.Set(rawjson.Quote("input_required"), "resultType").Set(requests.Value(), "inputRequests").Set(rawjson.Quote(state), "requestState")
	c.conclude(c.complete(result, c.info()))
}

func (s *session) unpark(j *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.parked, func(_ string, parked *job) bool { return parked == j })
}

// retry takes up a parked job. It never runs a request a second time.
func (c *call) retry() *message {
	s, state := c.session, rawjson.Text(c.params.Get("requestState"))
	s.mu.Lock()
	j := s.parked[state]
	s.mu.Unlock()
	unknown := failf(codeInvalidParams, "The requestState has expired, was used, or is that of another request. Send the request again without it.")
	if j == nil {
		return unknown
	}
	p, digest := j.process, c.digest()
	p.mu.Lock()
	if j.call != nil || j.state != state || j.digest != digest || !slices.Contains(p.jobs, j) {
		p.mu.Unlock()
		return unknown
	}
	j.expiry.Stop()
	j.call, j.state = c, ""
	var answers []*message
	for _, response := range rawjson.Parse(c.params.Get("inputResponses")) {
		if question := j.questions[response.Name]; question != nil {
			answers = append(answers, compose(question.id, "", "result", response.Value))
			delete(j.questions, response.Name)
		}
	}
	l, reply := j.link, j.reply
	p.mu.Unlock()
	s.mu.Lock()
	delete(s.parked, state)
	s.mu.Unlock()
	if !c.follow(j) {
		j.abandon(c, "the client is gone")
		return nil
	}
	// The call is running already, and with no answers to bring this request may still take its reply.
	if !c.depart(j, true).leave() {
		return nil
	}
	for _, answer := range answers {
		l.send(c.done, nil, answer.raw)
	}
	if reply != nil {
		j.settle(reply)
	}
	j.askAgain()
	return nil
}

// needsInput takes a reply that is input_required for a client with a session,
// which knows no such result. It asks the client, then sends the request again.
func (j *job) needsInput(reply *message) bool {
	p := j.process
	if !p.stateless || j.session == nil || j.session.stateless() || rawjson.Text(rawjson.Get(reply.result, "resultType")) != "input_required" {
		return false
	}
	p.mu.Lock()
	j.count++
	c, l, count := j.call, j.link, j.count
	p.mu.Unlock()
	inputs := rawjson.Parse(rawjson.Get(reply.result, "inputRequests"))
	if count > maxRounds || len(inputs) > maxInputs {
		j.settle(failf(codeInternal, "The server may ask for %d inputs at once, and %d times in a call.", maxInputs, maxRounds))
		return true
	}
	if asksForSampling(reply.result) && !p.maySample() {
		j.settle(samplingOff(p.server))
		return true
	}
	params := c.params.Without("requestState", "inputResponses")
	if state := rawjson.Get(reply.result, "requestState"); state != nil {
		params = params.Set(state, "requestState")
	}
	if len(inputs) == 0 {
		time.AfterFunc(emptyRoundDelay, func() { j.send(l, c, nil, params, true) })
	}
	var gathering sync.Mutex
	missing := len(inputs)
	for _, input := range inputs {
		method := rawjson.Text(rawjson.Get(input.Value, "method"))
		if capabilityFor[method] == "" || !c.client.takes(method) {
			j.settle(failf(codeNoCapability, "The server needs %.100q, which this client does not support.", method))
			break
		}
		asked := rawjson.Parse(rawjson.Get(input.Value, "params"))
		if rawjson.Text(asked.Get("mode")) == "url" && asked.Get("elicitationId") == nil {
			asked = asked.Set(rawjson.Quote(rand.Text()), "elicitationId") // The stateless revision dropped it.
		}
		request, refusal := p.scanAside(policy.ToClient, compose(null, method, "params", asked.Value()))
		if refusal != nil {
			j.settle(refusal)
			break
		}
		q := &question{process: p, call: c, then: func(answer *message) {
			if answer.result == nil {
				j.settle(answer)
				return
			}
			gathering.Lock()
			defer gathering.Unlock()
			params = params.Set(answer.result, "inputResponses", input.Name)
			if missing--; missing == 0 {
				j.send(l, c, nil, params, true)
			}
		}}
		if !c.session.ask(c, q, request) {
			j.settle(failf(codeConnection, "The server needs input, and the client has no stream to be asked on."))
			break
		}
	}
	return true
}
