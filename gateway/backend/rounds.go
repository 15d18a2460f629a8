package backend

import (
	"crypto/sha256"
	"maps"
	"slices"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
)

// Where only one side asks for input in rounds, a job spans them. The bridge has their
// messages, and this file their waits.

const (
	// maxParked bounds the jobs that wait for one client to come back.
	maxParked = 256
	// emptyRoundDelay is the wait before a retry that was asked for with no inputs.
	emptyRoundDelay = 250 * time.Millisecond
)

// parking is a job's wait for its client to come back with answers.
type parking struct {
	// The retry must bring state, and match digest.
	state  string
	digest [sha256.Size]byte
	expiry *time.Timer
	// reply is one that came meanwhile.
	reply *jsonrpc.Message
}

// digest covers what a retry must repeat. Otherwise policy would decide on other
// arguments than those that the server is working on.
func (r *Request) digest() [sha256.Size]byte {
	return sha256.Sum256([]byte(r.work.Route.ServerID + r.Method + rawjson.Canonical(bridge.Essence(r.work.Params))))
}

// park keeps a server's request for the client's next round, or returns the reply to it. j may be nil.
func (j *job) park(m *jsonrpc.Message) *jsonrpc.Message {
	if j == nil {
		return jsonrpc.Unavailable("The client is stateless, and can be asked only during one of its requests.")
	}
	var peer *bridge.Client
	j.relay.jobs.mu.Lock()
	if j.request != nil {
		peer = &j.request.Peer
	}
	refusal := j.inputs.Add(m, j.method, peer, j.relay.sandbox.tenant.config.MaxMessageBytes)
	j.relay.jobs.mu.Unlock()
	j.endRound()
	return refusal
}

// endRound answers the job's request with what the server needs, if it needs anything.
func (j *job) endRound() {
	c, jobs, limit := j.client, &j.relay.jobs, j.relay.sandbox.currentRoute().CallTimeout
	jobs.mu.Lock()
	r := j.request
	result, state := j.inputs.Ask()
	if r == nil || result == nil || !slices.Contains(jobs.open, j) {
		jobs.mu.Unlock()
		return
	}
	j.request = nil
	j.parking = &parking{state: state, digest: r.digest(), expiry: time.AfterFunc(limit, func() { j.abandon(nil, "the client did not come back", nil) })}
	jobs.mu.Unlock()

	c.mu.Lock()
	full := len(c.parked) >= maxParked || c.parked == nil
	if !full {
		c.parked[state] = j
	}
	c.mu.Unlock()
	if full {
		j.abandon(nil, "the client has too many requests waiting", nil)
		r.Conclude(jsonrpc.Errorf(jsonrpc.CodeConnection, "This client has left %d requests waiting for its input, which is its limit.", maxParked))
		return
	}
	r.Conclude(r.Peer.Result(r.Method, result, r.Info(r.work.Route)))
}

func (c *Client) unpark(j *job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.parked, func(_ string, parked *job) bool { return parked == j })
}

// resume takes up a parked job. It never runs a request a second time.
func (r *Request) resume() *jsonrpc.Message {
	c := r.client
	state, _ := bridge.Continues(r.work.Params)
	c.mu.Lock()
	j := c.parked[state]
	c.mu.Unlock()
	unknown := jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "The requestState has expired, was used, or is that of another request. Send the request again without it.")
	if j == nil {
		return unknown
	}
	jobs, digest := &j.relay.jobs, r.digest()
	jobs.mu.Lock()
	parked := j.parking
	if parked == nil || parked.state != state || parked.digest != digest || !slices.Contains(jobs.open, j) {
		jobs.mu.Unlock()
		return unknown
	}
	parked.expiry.Stop()
	j.request, j.parking = r, nil
	l, answers := j.link, j.inputs.Answer(r.work.Params)
	jobs.mu.Unlock()
	c.mu.Lock()
	delete(c.parked, state)
	c.mu.Unlock()
	// The job is running already, and with no answers to bring this request may still take its reply.
	if !r.follow(j) || !r.depart(l.sandbox, true).leave() {
		return nil
	}
	for _, answer := range answers {
		l.send(r.ctx, nil, answer.Raw)
	}
	if parked.reply != nil {
		j.settle(parked.reply)
	}
	j.endRound()
	return nil
}

// askRound asks the client for what a server's reply needs, then sends the request again.
func (j *job) askRound(l *link, reply *jsonrpc.Message) {
	s := l.sandbox
	j.relay.jobs.mu.Lock()
	j.rounds++
	r, count := j.request, j.rounds
	j.relay.jobs.mu.Unlock()
	round, refusal := bridge.NewRound(r.Peer, r.work.Params, reply, count)
	if s.speaks.Era.AsksForSampling(reply.Result) && !s.maySample() {
		refusal = SamplingOff(s.server)
	}
	if refusal != nil {
		j.settle(refusal)
		return
	}
	again := func() { j.send(l, r, nil, round.Params(), true) }
	if len(round.Requests) == 0 {
		time.AfterFunc(emptyRoundDelay, again)
	}
	for i, m := range round.Requests {
		q := &question{relay: j.relay, request: r, then: func(answer *jsonrpc.Message) {
			if answer.Result == nil {
				j.settle(answer)
			} else if round.Answer(i, answer.Result) {
				again()
			}
		}}
		if m, refusal = j.relay.screen(true, m); refusal == nil && !j.client.ask(r, q, "", m) {
			refusal = jsonrpc.Unavailable("The server needs input, and the client has no stream to be asked on.")
		}
		if refusal != nil {
			j.settle(refusal)
			return
		}
	}
}
