package nodes

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"time"

	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

const (
	// quietGrace is how long calls in flight have to end before their sandbox is paused under them.
	quietGrace = 5 * time.Second
	// unknownRetry is the wait for a sandbox that is on its way to whoever claimed it.
	unknownRetry = 20 * time.Millisecond
)

// Attendant is how the worker asks something of those who have been handed sandboxes,
// and know when they are at work. Each function may block, and is called with no lock held.
type Attendant struct {
	// SleepIdlest puts the tenant's sandbox that has been idle longest to sleep, of those that
	// among accepts, and reports whether there was one. among doesn't block.
	SleepIdlest func(tenant string, among func(sandboxID string, idleSince time.Time) bool) bool
	// Lull keeps new calls from a sandbox until resume is called. It returns when those in
	// flight have ended, or ctx has. In the first case, and if asked, it has also put the
	// sandbox to sleep. resume is nil if the sandbox is not known yet.
	Lull func(ctx context.Context, tenant, sandboxID string, sleep bool) (resume func())
	// Suspend fails a sandbox's work in flight with why, and tries to put it to sleep.
	Suspend func(tenant, sandboxID string, why error)
}

// Events passes on what the worker tells, and answers what it asks.
type Events struct {
	node    *Node
	working sync.WaitGroup
	// builds has the cancel function of each build, and quieted the channel that resumes each
	// sandbox, by its question's ID.
	builds, quieted sync.Map

	// listening is closed by Listen.
	listening chan struct{}
	attendant Attendant

	mu        sync.Mutex
	onEgress  []func(sandbox.EgressEvent)
	onRebaked func(node.Rebaked)
	// early has the traffic from before Listen, most of it from while there was no front.
	early []sandbox.EgressEvent
}

func newEvents(n *Node) *Events { return &Events{node: n, listening: make(chan struct{})} }

// OnEgress adds a listener for every sandbox's traffic and refusals. It must not block, nor call the node.
func (e *Events) OnEgress(listen func(sandbox.EgressEvent)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.onEgress = append(e.onEgress, listen)
}

// OnRebaked names who hears of each bake that is not a build's.
func (e *Events) OnRebaked(listen func(node.Rebaked)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.onRebaked = listen
}

// Listen is called once, when the front has set its rules and added its listeners. Until then,
// traffic's events and the worker's questions wait.
func (e *Events) Listen(attendant Attendant) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.attendant = attendant
	close(e.listening)
	for _, event := range e.early {
		e.tell(event)
	}
	e.early = nil
}

// tell needs e.mu held.
func (e *Events) tell(event sandbox.EgressEvent) {
	select {
	case <-e.listening:
		for _, listen := range e.onEgress {
			listen(event)
		}
	default:
		e.early = append(e.early, event)
	}
}

// BeginBuild returns whom the sandboxes of one build are for. They put idle sandboxes to sleep for
// their memory, and give it up to calls: the context then ends, with a cause that says to try again.
func (e *Events) BeginBuild(ctx context.Context) (_ context.Context, _ For, end func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	id := rand.Text()
	e.builds.Store(id, cancel)
	return ctx, For{Build: id}, func() {
		e.builds.Delete(id)
		cancel(nil)
	}
}

// take must not wait for the worker, whose replies wait for it.
func (e *Events) take(w *worker, s *session, event node.Event) {
	n := e.node
	switch {
	case event.Welcome != nil:
		for _, orphan := range w.roster.welcome(event.Welcome.Sandboxes, errWorkerRestarted) {
			e.working.Go(func() { _, _ = node.Stop.Do(s.ctx, s.Client, node.StopRequest{Ref: orphan}) }) // Or the next session does.
		}
	case event.Ended != nil:
		w.roster.ended(event.Ended)
	case event.Egress != nil:
		w.roster.egress(event.Egress)
		e.mu.Lock()
		defer e.mu.Unlock()
		e.tell(*event.Egress)
	case event.Step != nil && n.cfg.Observe != nil:
		n.cfg.Observe(cmp.Or(event.Step.Driver, w.info.Load().Driver.Name), event.Step.Name, event.Step.Took)
	case event.Rebaked != nil:
		e.mu.Lock()
		defer e.mu.Unlock()
		if listen := e.onRebaked; listen != nil {
			e.working.Go(func() { listen(*event.Rebaked) })
		}
	case event.BuildStopped != nil:
		if cancel, found := e.builds.Load(event.BuildStopped.Build); found {
			cancel.(context.CancelCauseFunc)(event.BuildStopped.Why.Err())
		}
	case event.Question != nil:
		resumed := make(chan struct{})
		if event.Question.Kind == node.Quiet {
			e.quieted.Store(event.Question.ID, resumed)
		}
		e.working.Go(func() { e.answer(w, s, *event.Question, resumed) })
	case event.Resume != nil:
		if resumed, found := e.quieted.LoadAndDelete(*event.Resume); found {
			close(resumed.(chan struct{}))
		}
	}
}

func (e *Events) answer(w *worker, s *session, q node.Question, resumed chan struct{}) {
	defer e.quieted.CompareAndDelete(q.ID, resumed)
	if q.Kind != node.Heard {
		select {
		case <-e.listening:
		case <-s.ctx.Done():
			return
		}
	}
	var reply node.Reply
	var resume func()
	switch q.Kind {
	case node.Heard:
	case node.SleepIdlest:
		here := map[string]bool{}
		for _, s := range e.node.awake() {
			here[s.about.ID] = s.worker == w
		}
		reply.Yes = e.attendant.SleepIdlest(q.Tenant, func(id string, since time.Time) bool { return here[id] && time.Since(since) >= q.Idle })
	case node.SpareRoom:
		reply.Count = e.node.Pools.spareRoom(q.Tenant)
	case node.Suspend:
		e.attendant.Suspend(q.Tenant, q.Sandbox, q.Why.Err())
	case node.Quiet:
		resume = e.quiet(s.ctx, q)
	default:
		var err error
		reply, err = e.node.reveal(s.ctx, w, q)
		reply.Failure = rpc.FailureOf(err)
	}
	reply.ID = q.ID
	_, _ = node.Answer.Do(s.ctx, s.Client, reply) // If the session has ended, so has the question.
	if resume != nil {
		select {
		case <-resumed:
		case <-s.ctx.Done():
		}
		resume()
	}
}

func (e *Events) quiet(ctx context.Context, q node.Question) (resume func()) {
	ctx, cancel := context.WithTimeout(ctx, quietGrace)
	defer cancel()
	for {
		if resume = e.attendant.Lull(ctx, q.Tenant, q.Sandbox, q.Sleep); resume != nil {
			return resume
		}
		select {
		case <-time.After(unknownRetry):
		case <-ctx.Done():
			return nil
		}
	}
}
