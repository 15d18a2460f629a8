package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"bulkhead/catalog"
	"bulkhead/internal/contain"
	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp/revisions"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/nodes"
)

const (
	// levelPatience is how long a first call waits for a server to take its log level.
	levelPatience = time.Second
	// logPatience is how long the end of a sandbox waits for the last of its log.
	logPatience = 2 * time.Second
)

var errGaveUp = errors.New("the caller stopped waiting")

// process is one copy of a server, from its start to its end and across its
// sleeps. Asleep, it has no goroutine.
type process struct {
	space  *space
	scope  scope
	server string
	// keyID and keyName are those of the key that started it.
	keyID, keyName string
	// owner is the only session that it serves, or nil if it is shared.
	owner *session
	// single says that it ends with its first request.
	single bool
	// stateless is the era that it is spoken to in.
	stateless bool
	// verbatim says that it and its owner shake hands with each other. What they
	// say is then relayed as it is.
	verbatim bool
	// greeting is the params of its initialize, or what would be.
	greeting rawjson.Value
	// after is closed once the process that it replaces is gone.
	after <-chan struct{}
	// life ends when it does. gone is closed once its sandbox is too.
	life context.Context
	die  context.CancelFunc
	gone chan struct{}
	// subscribing is held while its subscriptions change.
	subscribing sync.Mutex
	// listenNews is signalled when its subscriptions/listen is taken up or ends.
	listenNews chan struct{}
	presents   presentation
	// asides paces the audit records of what it says outside a reply.
	asides rate.Sometimes

	mu sync.Mutex
	// reason is set once it has ended.
	reason string
	// route is the newest seen, so that an edit of the timeouts applies.
	route catalog.Route
	// version is the one that it runs, and until it has started the one that it should.
	version int
	// exposure is the secrets that it was given.
	exposure map[string]string
	// record is nil until it has started.
	record *sandboxes.Entry
	// link is set while it is awake, and asleep while it isn't.
	link   *link
	asleep *sleeping
	// change is set while it starts, wakes or falls asleep.
	change *change
	holds  int
	// halted says that its version is known to be blocked.
	halted bool
	// failedWakes counts those in a row that were not for lack of room, nor refused.
	failedWakes int
	// lastUsed is when it was last released. It doesn't try to sleep before notBefore.
	lastUsed, notBefore time.Time
	timer               *time.Timer
	// jobs are the requests that it has not answered, oldest first.
	jobs []*job
	// traces are the callers that it may still be working for.
	traces   []trace
	listened time.Time
	// listings holds the first page of each list, as last answered while awake.
	listings map[string]listing
	// unlistedUntil is how long the tenant's URL doesn't ask it for lists.
	unlistedUntil time.Time
	memory
}

// memory is what the gateway must remember of a process through its sleep.
type memory struct {
	LastID uint64 `json:"last_id"`
	// Changed names the lists that may differ from the pinned ones.
	Changed []string `json:"changed,omitempty"`
	// Subscribed are the resources that it was asked to watch. If it is stateless,
	// ListenID is the request that asked.
	Subscribed []string `json:"subscribed,omitempty"`
	ListenID   string   `json:"listen_id,omitempty"`
	Tasks      []task   `json:"tasks,omitempty"`
}

// change is a start, a wake or a sleep, which any number of callers wait for.
type change struct {
	done chan struct{}
	err  error
}

// newProcess needs sp.mu held.
func (sp *space) newProcess(scope scope, server, keyID string) *process {
	p := &process{space: sp, scope: scope, server: server, keyID: keyID, gone: make(chan struct{}), listenNews: make(chan struct{}, 1), lastUsed: time.Now(), asides: asides()}
	p.life, p.die = context.WithCancel(context.Background())
	sp.processes[p] = struct{}{}
	return p
}

// hold reports whether the process is still there to be held.
func (p *process) hold(route catalog.Route) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reason == "" {
		p.holds++
		if route.ServerID != "" {
			p.route = route
		}
	}
	return p.reason == ""
}

// release undoes hold. used says whether its idle time starts again.
func (p *process) release(used bool) {
	p.mu.Lock()
	if p.holds--; used {
		p.lastUsed = time.Now()
	}
	spent := p.single && p.holds == 0
	p.schedule()
	p.mu.Unlock()
	if spent {
		p.end("Its call ended.")
	}
}

// begin needs p.mu held, and no change under way.
func (p *process) begin(work func() error) *change {
	c := &change{done: make(chan struct{})}
	p.change = c
	go func() {
		func() {
			defer contain.Panic(p.fail)
			c.err = work()
		}()
		p.mu.Lock()
		p.change = nil
		p.schedule()
		p.mu.Unlock()
		close(c.done)
	}()
	return c
}

// ready returns the link of a held process, which it starts or wakes if need be.
func (p *process) ready(giveUp <-chan struct{}) (*link, error) {
	for {
		p.mu.Lock()
		if blocked := p.route.Blocks.Of(p.version); blocked != nil {
			p.mu.Unlock()
			return nil, blocked
		}
		reason, link, change := p.reason, p.link, p.change
		if reason == "" && change == nil && link == nil {
			if p.space.gateway.open.Err() != nil {
				reason = reasonShutdown
			} else if p.asleep != nil {
				change = p.begin(p.wake)
			} else {
				change = p.begin(p.start)
			}
		}
		p.mu.Unlock()
		switch {
		case reason != "":
			return nil, fault.New(fault.Unavailable, "server_failed", "%s", reason)
		case change == nil:
			return link, nil
		}
		select {
		case <-change.done:
			if change.err != nil {
				return nil, change.err
			}
		case <-giveUp:
			return nil, errGaveUp
		}
	}
}

// write sends a message that has no reply, and wakes the process for it.
func (p *process) write(ctx context.Context, pieces ...[]byte) {
	if !p.hold(catalog.Route{}) {
		return
	}
	defer p.release(true)
	ctx, cancel := context.WithTimeout(ctx, p.currentRoute().CallTimeout)
	defer cancel()
	if l, err := p.ready(ctx.Done()); err == nil {
		l.send(ctx.Done(), nil, pieces...)
	}
}

// tell sends a message that has no reply if the process is awake, and never waits.
func (p *process) tell(m *message) {
	p.mu.Lock()
	l := p.link
	p.mu.Unlock()
	if l != nil {
		l.tell(m.raw)
	}
}

func (p *process) currentRoute() catalog.Route {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.route
}

func (p *process) runs() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.version
}

func (p *process) start() error {
	if p.after != nil {
		<-p.after
	}
	up, err := p.withRoom(p.startUpstream)
	if err != nil {
		return p.failToStart(err)
	}
	var session []byte
	if p.owner != nil {
		session = []byte(p.owner.name)
	}
	record := p.space.config.Sandboxes.Open(sandboxes.Record{
		SessionHash: session, ID: up.ID(), TenantID: p.space.tenantID, ServerID: p.scope.ServerID, Server: p.server, Version: p.runs(),
		Driver: p.currentRoute().Driver, Warm: up.Warm(), KeyID: p.keyID, KeyName: p.keyName, Shared: p.shared(),
	}, p.control())
	l := p.attach(up, record, nil)
	switch {
	case p.verbatim:
		return nil
	case p.stateless:
		p.recordHandshake(revisions.Stateless)
		if !p.single {
			p.openListen(l, nil)
		}
	default:
		if err := p.shakeHands(l); err != nil {
			return p.failToStart(err)
		}
	}
	if !p.single {
		go p.resubscribe() // For the sessions of the process that it replaces.
	}
	return nil
}

// payer is whom a start or a wake is billed to. A shared process is put down to no key.
func (p *process) payer() nodes.For {
	if p.owner != nil || p.scope.KeyID != "" {
		return nodes.Payer(p.server, p.keyID)
	}
	return nodes.Payer(p.server, "")
}

func (p *process) failToStart(err error) error {
	if known := fault.From(err); known.Cause != nil && p.life.Err() == nil {
		p.space.config.Log.Error("A sandbox did not start", "tenant", p.space.tenantID, "server", p.server, "error", err)
	}
	p.fail(err)
	return err
}

// shakeHands is the one handshake of a server that has no client of its own.
func (p *process) shakeHands(l *link) error {
	ctx, cancel := context.WithTimeout(p.life, p.currentRoute().CallTimeout)
	defer cancel()
	reply := p.request(ctx.Done(), l, methodInitialize, p.greeting)
	if reply.result == nil {
		return fault.New(fault.Unavailable, "server_failed", "Server %q failed at its handshake. %.500s", p.server, l.upstream.Mask(rawjson.Text(rawjson.Get(reply.failure, "message"))))
	}
	p.recordHandshake(rawjson.Text(rawjson.Get(reply.result, "protocolVersion")))
	l.send(ctx.Done(), nil, notice(methodInitialized, emptyObject).raw)
	if rawjson.Get(reply.result, "capabilities", "logging") != nil {
		// Each client has its own level, so the gateway does the filtering.
		ctx, cancel := context.WithTimeout(ctx, levelPatience)
		defer cancel()
		p.request(ctx.Done(), l, methodSetLevel, rawjson.Value(`{"level":"debug"}`))
	}
	return nil
}

func (p *process) recordHandshake(revision string) {
	info := rawjson.Get(p.greeting, "clientInfo")
	p.entry().Handshake(rawjson.Text(rawjson.Get(info, "name"))+" "+rawjson.Text(rawjson.Get(info, "version")), revision)
}

// entry is the record of a process that has started.
func (p *process) entry() *sandboxes.Entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.record
}

func (p *process) control() sandboxes.Control {
	return sandboxes.Control{Stop: p.end, Stderr: func() string {
		p.mu.Lock()
		l := p.link
		p.mu.Unlock()
		if l == nil {
			return ""
		}
		return l.upstream.Stderr()
	}}
}

// end fails the calls in flight and frees what the process holds, awake or asleep.
// The first reason counts.
func (p *process) end(reason string) { p.endWith(errorReply(nil, codeConnection, reason)) }

func (p *process) fail(err error) { p.endWith(failWith(err)) }

func (p *process) endWith(failure *message) {
	reason := rawjson.Text(rawjson.Get(failure.failure, "message"))
	p.mu.Lock()
	if p.reason != "" {
		p.mu.Unlock()
		return
	}
	p.reason = reason
	jobs, change := slices.Clone(p.jobs), p.change
	if p.timer != nil {
		p.timer.Stop()
	}
	p.mu.Unlock()
	p.die()
	// A client that hears of the end must find its session gone.
	bound := p.owner != nil && p.owner.bound.Load() && !p.single
	if bound {
		p.space.remove(p.owner)
	}
	for _, j := range jobs {
		j.settle(failure)
	}
	if bound {
		p.owner.end(reason)
	}
	go func() {
		defer close(p.gone)
		defer p.space.forget(p)
		if change != nil {
			<-change.done
		}
		p.mu.Lock()
		record, l, asleep := p.record, p.link, p.asleep
		p.mu.Unlock()
		if l != nil {
			ctx, cancel := context.WithTimeout(context.Background(), logPatience)
			l.upstream.EndLog(ctx)
			cancel()
		}
		if record != nil {
			record.End(reason)
		}
		if l != nil {
			l.close()
			l.upstream.Destroy()
		}
		if asleep != nil {
			p.space.config.Runtime.States.Discard(p.space.tenantID, asleep.Upstream.StateID)
		}
	}()
}
