package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"bulkhead/billing"
	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

const (
	// sleepRetry is the wait after a sandbox could not be put to sleep.
	sleepRetry = time.Minute
	// storePatience bounds the write that makes a sleep outlast a crash.
	storePatience = 5 * time.Second
	// maxRest bounds the unfinished line that is kept through a sleep. No call is
	// in flight then, so only a notification is lost with a longer one.
	maxRest = 64 << 10
	// fullFor is how long the host is taken to have no more room than it last had.
	fullFor = 5 * time.Minute
	// maxRoomAttempts bounds the sandboxes put to sleep for the sake of one.
	maxRoomAttempts = 4
	maxFailedWakes  = 3
)

// sleeping is what wakes a process. It is the Resume of a sandboxes.Record.
type sleeping struct {
	Upstream suspended `json:"upstream"`
	// Rest is the start of a line that the server had not finished.
	Rest      []byte `json:"rest,omitempty"`
	Scope     scope  `json:"scope"`
	Stateless bool   `json:"stateless,omitempty"`
	Verbatim  bool   `json:"verbatim,omitempty"`
	Greeting  string `json:"greeting"`
	memory
}

// retime applies an edit of the server's timeouts, or a block.
func (p *process) retime(route catalog.Route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.route = route
	p.applyBlocks()
	p.schedule()
}

// deadlines needs p.mu held. Either is zero if it doesn't apply.
func (p *process) deadlines() (sleeps, expires time.Time) {
	if p.reason != "" || p.holds > 0 || p.halted || p.change != nil || p.space.gateway.open.Err() != nil {
		return sleeps, expires
	}
	if p.link != nil {
		if sleeps = p.lastUsed.Add(p.route.SleepAfter); sleeps.Before(p.notBefore) {
			sleeps = p.notBefore
		}
	}
	// One that its session ends with lasts as long as that is used.
	if p.owner == nil || !p.owner.bound.Load() {
		expires = p.lastUsed.Add(p.route.IdleTimeout)
	}
	return sleeps, expires
}

// schedule needs p.mu held.
func (p *process) schedule() {
	next, expires := p.deadlines()
	if next.IsZero() || !expires.IsZero() && expires.Before(next) {
		next = expires
	}
	switch {
	case next.IsZero():
	case p.timer == nil:
		p.timer = time.AfterFunc(time.Until(next), p.tick)
	default:
		p.timer.Reset(time.Until(next))
	}
}

func (p *process) tick() {
	due := func(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }
	p.mu.Lock()
	sleeps, expires := p.deadlines()
	limit, used := p.route.IdleTimeout, p.lastUsed
	p.mu.Unlock()
	if due(expires) {
		p.end(fmt.Sprintf("The sandbox was idle for %v.", limit))
		return
	}
	if due(sleeps) {
		p.sleep(used)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.schedule()
}

// sleep puts the process to sleep unless it was used after the given time, and
// reports whether it did. A request that comes meanwhile waits, and wakes it.
func (p *process) sleep(unusedSince time.Time) bool {
	g := p.space.gateway
	select {
	case g.sleepSlots <- struct{}{}:
		defer func() { <-g.sleepSlots }()
	case <-g.life.Done():
		return false
	}
	p.mu.Lock()
	l := p.link
	if p.reason != "" || p.holds > 0 || p.change != nil || l == nil || p.lastUsed.After(unusedSince) {
		p.mu.Unlock()
		return false
	}
	slept := false
	change := p.begin(func() error {
		slept = p.fallAsleep(l)
		return nil
	})
	p.mu.Unlock()
	<-change.done
	return slept
}

func (p *process) fallAsleep(l *link) bool {
	sp := p.space
	l.pausing.Lock()
	state, err := l.upstream.Sleep(sp.gateway.life)
	if err == nil {
		l.close()
	}
	l.pausing.Unlock()
	if err != nil {
		sp.config.Log.Warn("A sandbox could not be put to sleep, and runs on", "tenant", sp.tenantID, "server", p.server, "error", err)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.notBefore = time.Now().Add(sleepRetry)
		return false
	}
	<-l.drained
	asleep := &sleeping{Upstream: state, Scope: p.scope, Stateless: p.stateless, Verbatim: p.verbatim, Greeting: string(p.greeting)}
	if len(l.rest) <= maxRest {
		asleep.Rest = l.rest
	}
	p.mu.Lock()
	p.compareLists()
	p.asleep, asleep.memory, p.traces = asleep, p.memory, nil
	resume, _ := json.Marshal(asleep) // Plain data.
	p.mu.Unlock()
	if s := p.owner; s != nil {
		s.mu.Lock()
		s.save()
		s.mu.Unlock()
	}
	sp.mu.Lock()
	delete(sp.awake, p)
	sp.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), storePatience)
	defer cancel()
	l.record.Sleep(ctx, resume)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.link = nil
	return true
}

func (p *process) wake() error {
	p.mu.Lock()
	route, asleep, record := p.route, p.asleep, p.record
	p.mu.Unlock()
	up, err := p.withRoom(func() (upstream, error) {
		return p.connect(route, asleep.Upstream, func() (*nodes.Sandbox, error) {
			return p.space.config.Runtime.Wake(p.life, route.TenantID, node.Wake{State: asleep.Upstream.StateID, Pool: route.Name, ID: record.ID()}, sandbox.Egress{}, p.payer())
		})
	})
	if err == nil {
		p.attach(up, record, asleep.Rest)
		record.Wake()
		return nil
	}
	if fault.From(err).Cause != nil && p.life.Err() == nil {
		p.space.config.Log.Error("A sandbox did not wake", "tenant", p.space.tenantID, "server", p.server, "error", err)
	}
	p.mu.Lock()
	if fault.From(err).RetryAfter == 0 && !fault.Is(err, fault.Forbidden) {
		p.failedWakes++
	}
	// A client whose session can't wake must get to start another. What a key or
	// the tenant shares is kept for the operator to mend, or an admin to stop.
	hopeless := p.owner != nil && p.failedWakes >= maxFailedWakes
	p.mu.Unlock()
	if hopeless || fault.Is(err, fault.NotFound) {
		p.end("The sandbox could not be woken. " + fault.From(err).Message)
	}
	return err
}

// withRoom counts the process as awake and brings it up. Where its key, its plan or
// the host has no room, the sandbox that has been idle longest sleeps early.
func (p *process) withRoom(bringUp func() (upstream, error)) (upstream, error) {
	sp := p.space
	for attempt := 0; ; {
		sp.mu.Lock()
		ofKey := 0
		for other := range sp.awake {
			if other.keyID == p.keyID && other.life.Err() == nil {
				ofKey++
			}
		}
		others, capped := len(sp.awake), ofKey >= sp.config.MaxAwakePerKey
		crowded := others >= sp.fullAt && time.Now().Before(sp.fullUntil)
		if !capped {
			sp.awake[p] = struct{}{}
		}
		sp.mu.Unlock()
		if capped {
			if sp.sleepIdlest(p.keyID) {
				continue
			}
			err := fault.New(fault.Throttled, "too_many_sandboxes", "This key has %d sandboxes at work, which is its limit.", sp.config.MaxAwakePerKey)
			err.RetryAfter = time.Second
			return nil, err
		}
		if crowded && attempt == 0 {
			sp.sleepIdlest("") // The pool would wait some seconds before it said so again.
		}
		up, err := bringUp()
		if err == nil {
			return up, nil
		}
		full := fault.From(err).Code == "host_full" && fault.From(err).RetryAfter > 0
		sp.mu.Lock()
		if delete(sp.awake, p); full {
			sp.fullAt, sp.fullUntil = others, time.Now().Add(fullFor)
		}
		sp.mu.Unlock()
		overQuota := fault.From(err).Code == billing.QuotaCode && fault.From(err).RetryAfter > 0
		if attempt++; !full && !overQuota || attempt > maxRoomAttempts || !sp.sleepIdlest("") {
			return nil, err
		}
	}
}

// sleepIdlest puts one of a key's processes to sleep, or with no key one of the
// tenant's. It reports whether that made room, or another caller just did.
func (sp *space) sleepIdlest(keyID string) bool {
	var idlest *process
	var since time.Time
	var underWay, leaving <-chan struct{}
	sp.mu.Lock()
	for p := range sp.awake {
		p.mu.Lock()
		switch idle := (keyID == "" || p.keyID == keyID) && p.reason == "" && p.holds == 0 && p.link != nil && time.Now().After(p.notBefore); {
		case p.reason != "" && p.change == nil && (keyID == "" || p.keyID == keyID):
			leaving = p.gone
		case idle && p.change != nil:
			underWay = p.change.done
		case idle && (idlest == nil || p.lastUsed.Before(since)):
			idlest, since = p, p.lastUsed
		}
		p.mu.Unlock()
	}
	sp.mu.Unlock()
	switch {
	case sp.gateway.open.Err() != nil:
		return false
	case leaving != nil:
		<-leaving
		return true
	case idlest != nil:
		return idlest.sleep(since) || sp.sleepIdlest(keyID)
	case underWay != nil:
		<-underWay
	}
	return underWay != nil
}

// shutDown leaves the tenant's sessions stored and its processes asleep, as far as
// the gateway's patience lasts.
func (sp *space) shutDown() {
	sessions, _ := sp.everything()
	for _, s := range sessions {
		s.mu.Lock()
		if s.lastUsed.After(s.savedAt) {
			s.save()
		}
		s.mu.Unlock()
		if s.transport == overSSE {
			s.end(reasonShutdown)
		} else {
			s.hangUp(reasonShutdown)
		}
	}
	_, processes := sp.everything()
	var stopping sync.WaitGroup
	for _, p := range processes {
		stopping.Go(p.shutDown)
	}
	stopping.Wait()
}

func (p *process) shutDown() {
	patience := p.space.gateway.life
	for patience.Err() == nil {
		p.mu.Lock()
		change, busy, awake, failed := p.change, p.holds > 0, p.link != nil, time.Now().Before(p.notBefore)
		ended, asleep := p.reason != "", p.asleep != nil
		p.mu.Unlock()
		if change == nil && asleep && !awake && !ended {
			return
		}
		if ended || change == nil && (failed || !awake) {
			break
		}
		if change != nil || busy || !p.sleep(time.Now()) {
			// What still holds it was told to let go, and takes only moments.
			time.Sleep(10 * time.Millisecond)
		}
	}
	p.mu.Lock()
	asleep := p.asleep != nil && p.reason == ""
	p.mu.Unlock()
	if !asleep {
		p.end(reasonShutdown)
		<-p.gone
	}
}
