package gateway

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
)

// job is a request as its server sees it. It usually lasts as long as its call,
// but between the eras one job may serve several calls, or send several requests.
type job struct {
	process *process
	method  string
	began   time.Time
	// session is nil for a request of the gateway's own, whose reply goes to own.
	session *session
	own     chan *message

	// The process's mutex guards the rest.

	// id is unique in the process, whatever ids its clients choose.
	id string
	// token is the progress token that the server knows, as an identity.
	token string
	// call is nil while the job is parked.
	call *call
	// link is what it was last sent on.
	link *link
	// crowded says that another session had a job at the same time.
	crowded bool
	// asking counts the server's requests to its client that have no answer yet.
	asking int
	rounds
}

// nextID needs p.mu held.
func (p *process) nextID() string {
	p.LastID++
	return strconv.FormatUint(p.LastID, 10)
}

// submit sends a call to a held process, whose hold passes to the job. It returns
// a reply only if the call was not sent.
func (p *process) submit(c *call) *message {
	if refusal := p.checkTask(c); refusal != nil {
		p.release(false)
		return refusal
	}
	j := &job{process: p, method: c.m.method, began: time.Now(), session: c.session, call: c}
	p.mu.Lock()
	for _, other := range p.jobs {
		if other.session != nil && other.session != j.session {
			other.crowded, j.crowded = true, true
		}
	}
	p.jobs = append(p.jobs, j)
	p.mu.Unlock()
	if !c.follow(j) {
		j.abandon(c, "")
		return nil
	}
	c.traceStart()
	l, err := p.ready(c.done)
	if err != nil {
		return failWith(err)
	}
	if refusal := p.checkDefinition(c, l); refusal != nil {
		return refusal
	}
	l.record.Used()
	params, edited := c.traceGuest(l, c.params)
	j.send(l, c, c.depart(j, false), params, edited)
	return nil
}

// send writes the job's request with the given params, which differ from the
// call's own if edited. d is nil once the call has departed.
func (j *job) send(l *link, c *call, d *departure, params rawjson.Object, edited bool) {
	p := j.process
	token := params.Get("_meta", "progressToken")
	p.mu.Lock()
	if !slices.Contains(p.jobs, j) {
		p.mu.Unlock()
		return
	}
	id := p.nextID()
	j.id, j.link, j.token = id, l, identity(token)
	// Clients that share a process may well choose the same token.
	ownToken := token != nil && (p.owner == nil || p.owner.stateless())
	if ownToken {
		token = rawjson.Quote("progress-" + id)
		j.token = identity(token)
	}
	p.mu.Unlock()
	if ownToken {
		params, edited = params.Set(token, "_meta", "progressToken"), true
	}
	m := c.m
	if translated, differs := p.translateRequest(c, params); differs || edited {
		m = m.withBody(translated.Value())
	}
	l.send(c.done, d, m.withID([]byte(id))...)
}

// request asks the server something in the gateway's own name.
func (p *process) request(giveUp <-chan struct{}, l *link, method string, params rawjson.Value) *message {
	j := &job{process: p, method: method, own: make(chan *message, 1), link: l}
	p.mu.Lock()
	j.id, p.jobs = p.nextID(), append(p.jobs, j)
	p.holds++
	p.mu.Unlock()
	l.send(giveUp, nil, compose(rawjson.Value(j.id), method, "params", params).raw)
	select {
	case reply := <-j.own:
		return reply
	case <-giveUp:
	case <-p.life.Done():
	}
	j.abandon(nil, "timed out")
	select {
	case reply := <-j.own:
		return reply
	default:
		return failf(codeTimeout, "The server did not answer %s.", method)
	}
}

// remove needs p.mu held. It reports whether the job was still open, and if so
// the caller releases the process.
func (j *job) remove() bool {
	p := j.process
	i := slices.Index(p.jobs, j)
	if i < 0 {
		return false
	}
	p.jobs = slices.Delete(p.jobs, i, i+1)
	if j.expiry != nil {
		j.expiry.Stop()
	}
	return true
}

// answered takes a server's reply, and reports whether a request was waiting for it.
func (p *process) answered(l *link, m *message) bool {
	// A few servers give a number back as a string.
	id := strings.Trim(string(m.id), `"`)
	p.mu.Lock()
	var j *job
	if i := slices.IndexFunc(p.jobs, func(j *job) bool { return j.id == id && id != "" }); i >= 0 {
		j = p.jobs[i]
		j.id = "" // A second reply finds nothing.
	}
	p.endTrace(id, j)
	listen := id == p.ListenID && id != ""
	p.mu.Unlock()
	if listen {
		p.listenEnded(l)
	}
	if j != nil && !j.needsInput(m) {
		j.settle(m)
	}
	return j != nil
}

// settle ends a job with a reply.
func (j *job) settle(reply *message) {
	p := j.process
	p.mu.Lock()
	c, l := j.call, j.link
	if c == nil && j.own == nil && p.reason == "" {
		j.reply = reply // It is parked, and its client has yet to come back.
		p.mu.Unlock()
		return
	}
	open := j.remove()
	p.mu.Unlock()
	if !open {
		return
	}
	// Whoever has the reply may at once need this sandbox's place, so it must be idle by then.
	release := func() { p.release(j.method != methodPing && j.own == nil) }
	switch {
	case j.own != nil:
		release()
		j.own <- reply
	case c != nil:
		if j.method == methodInitialize && reply.result != nil {
			p.recordHandshake(rawjson.Text(rawjson.Get(reply.result, "protocolVersion")))
		}
		out, first := c.finish(contained(func() *message {
			p.noteListing(c, reply)
			return p.translateReply(c, p.noteTasks(c, j, l.withhold(c, reply)))
		}))
		if release(); first {
			c.deliver(out)
		}
	default:
		j.session.unpark(j)
		release()
	}
}

// abandon ends a job that nobody waits for any more, and tells its server. It does
// nothing if the job has moved on from the given call.
func (j *job) abandon(c *call, reason string) {
	p := j.process
	p.mu.Lock()
	if j.call != c || !j.remove() {
		p.mu.Unlock()
		return
	}
	id, l, unanswered := j.id, j.link, j.questions
	if id != "" && j.session != nil {
		p.addTrace(trace{session: j.session, jobID: id, until: time.Now().Add(cancelGrace)})
	}
	p.mu.Unlock()
	if c == nil && j.session != nil {
		j.session.unpark(j)
	}
	for _, question := range unanswered {
		l.tell(errorReply(question.id, codeConnection, "The client did not answer.").raw)
	}
	if id != "" && j.method != methodInitialize {
		params := rawjson.Object{}.Set(null, "requestId").Set(rawjson.Quote(reason), "reason")
		if c != nil {
			c.session.mu.Lock()
			if c.cancellation != nil {
				params = c.cancellation
			}
			c.session.mu.Unlock()
		}
		l.tell(notice(methodCancelled, params.Set(rawjson.Value(id), "requestId").Value()).raw)
		if c != nil && len(unanswered) == 0 {
			l.suspect(j.began)
		}
	}
	p.release(j.own == nil)
}

// explain adds to a tool's failure the hosts that its sandbox was refused
// meanwhile, which the server itself can only report as some network error.
func (j *job) explain(reply *message) *message {
	p := j.process
	p.mu.Lock()
	l, crowded := j.link, j.crowded
	p.mu.Unlock()
	// In a crowd, the host may be another caller's business.
	if j.method != methodCall || reply == nil || l == nil || crowded {
		return reply
	}
	hosts := l.upstream.BlockedSince(j.began)
	if len(hosts) == 0 {
		return reply
	}
	hint := "Bulkhead blocked this server from reaching " + strings.Join(hosts[:min(len(hosts), 5)], ", ") + ". An admin can allow it on the server's page in the dashboard."
	if reply.failure == nil && !isToolError(reply.result) {
		return reply
	}
	return reply.withNote(hint)
}

// isQuiet reports whether a method is one during which a server asks nothing.
func isQuiet(method string) bool {
	return method == methodPing || slices.ContainsFunc(mcp.Lists, func(list mcp.List) bool { return list.Method == method })
}
