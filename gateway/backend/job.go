package backend

import (
	"slices"
	"time"

	"bulkhead/internal/contain"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
)

// job is a request as its server sees it. It usually lasts as long as its Request, but where
// input is asked for in rounds, one job may serve several, or be sent several times.
type job struct {
	relay  *relay
	method string
	began  time.Time
	// client is nil for a request of the gateway's own, whose reply goes to own.
	client *Client
	own    chan *jsonrpc.Message

	// The job table's mutex guards the rest.

	// id is unique in the sandbox, whatever ids its clients choose.
	id string
	// token is the progress token that the server knows, as an identity.
	token string
	// request is nil while the job is parked.
	request *Request
	parking *parking
	// link is what it was last sent on.
	link *link
	// crowded says that another client had a job at the same time.
	crowded bool
	// told is what its client has heard of blocked hosts, and progressed says that its server has reported progress.
	told       string
	progressed bool
	// asking counts the server's requests to its client that have no answer yet.
	asking int
	// inputs are those for a client that answers in rounds. rounds counts those of a server that asks so.
	inputs bridge.Inputs
	rounds int
}

// send writes the job's request with the given params, which differ from the
// request's own if edited. d is nil once the request has departed.
func (j *job) send(l *link, r *Request, d *departure, params rawjson.Object, edited bool) {
	s, jobs := l.sandbox, &j.relay.jobs
	id, token := l.NextID(), params.Get("_meta", "progressToken")
	// Clients that share a sandbox may well choose the same token.
	if token != nil && (s.owner == nil || s.owner.Era.RepeatsTokens()) {
		token = rawjson.Quote("progress-" + id)
		params, edited = params.Set(token, "_meta", "progressToken"), true
	}
	jobs.mu.Lock()
	open := slices.Contains(jobs.open, j)
	if open {
		j.id, j.link, j.token = id, l, jsonrpc.Identity(token)
	}
	jobs.mu.Unlock()
	if !open {
		return
	}
	m := r.work.Message
	if translated, differs := s.speaks.Request(r.Peer, params); differs || edited {
		m = m.WithBody(translated.Value())
	}
	l.send(r.ctx, d, m.WithID([]byte(id))...)
}

// settle ends a job with a reply.
func (j *job) settle(reply *jsonrpc.Message) {
	s, jobs := j.relay.sandbox, &j.relay.jobs
	jobs.mu.Lock()
	r, l := j.request, j.link
	if j.parking != nil && s.ctx.Err() == nil {
		j.parking.reply = reply // Its client has yet to come back.
		jobs.mu.Unlock()
		return
	}
	open := jobs.remove(j)
	jobs.mu.Unlock()
	// Whoever has the reply may at once need this sandbox's place, so it must be idle by then.
	switch {
	case !open:
	case j.own != nil:
		s.release(false)
		j.own <- reply
	case r != nil:
		deliver := r.Caller.Finish(s.server, Contained(func() *jsonrpc.Message { return j.read(l, r, reply) }))
		if s.release(j.method != mcp.Ping); deliver != nil {
			deliver()
		}
	default:
		j.client.unpark(j)
		s.release(true)
	}
}

// read learns what it can from a reply, and returns it as its client may have it.
func (j *job) read(l *link, r *Request, reply *jsonrpc.Message) *jsonrpc.Message {
	s := j.relay.sandbox
	if s.teachReply(r, reply); reply.Result != nil {
		if revision := bridge.Agreed(j.method, reply); revision != "" {
			s.greeted(l, revision)
		}
		if list, lists := mcp.ListOf(j.method); lists && rawjson.Text(r.work.Params.Get("cursor")) == "" {
			j.relay.lists.saw(list, reply.Result, s.speaks.Sees(r.Peer))
		}
		reply = j.relay.tasks.read(r, j, l.withhold(r, reply))
	}
	return s.speaks.Reply(r.Peer, j.method, reply, func() rawjson.Value { return r.Info(r.work.Route) })
}

// Contained runs steps that read a server's reply. A bug in one fails only that call.
func Contained(steps func() *jsonrpc.Message) (reply *jsonrpc.Message) {
	defer contain.Panic(func(err error) { reply = jsonrpc.FromError(err) })
	return steps()
}

// abandon ends a job that nobody waits for any more, and tells its server, in the client's
// own words if there are any. It does nothing if the job has moved on from the given request.
func (j *job) abandon(r *Request, reason string, cancellation rawjson.Object) {
	jobs := &j.relay.jobs
	jobs.mu.Lock()
	if j.request != r || !jobs.remove(j) {
		jobs.mu.Unlock()
		return
	}
	id, l, unanswered := j.id, j.link, j.inputs.Open()
	if id != "" && j.client != nil {
		jobs.addLeftover(j.client, id, cancelGrace)
	}
	jobs.mu.Unlock()
	if r == nil && j.client != nil {
		j.client.unpark(j)
	}
	for _, asked := range unanswered {
		l.Tell(noAnswer().For(asked.ID))
	}
	if id != "" && j.method != mcp.Initialize {
		if cancellation == nil {
			cancellation = cancellation.Set(jsonrpc.Null, "requestId").Set(rawjson.Quote(reason), "reason")
		}
		l.Tell(jsonrpc.NewNotification(mcp.Cancelled, cancellation.Set(rawjson.Value(id), "requestId").Value()))
		if r != nil && len(unanswered) == 0 {
			l.suspect(j.began)
		}
	}
	j.relay.sandbox.release(j.own == nil)
}

// current returns the request that waits for the job, or nil.
func (j *job) current() *Request {
	j.relay.jobs.mu.Lock()
	defer j.relay.jobs.mu.Unlock()
	return j.request
}

func failJobs(jobs []*job, why error) {
	for _, j := range jobs {
		if r := j.current(); r != nil {
			r.Fail(why)
		} else {
			j.abandon(nil, "the sandbox was stopped", nil)
		}
	}
}
