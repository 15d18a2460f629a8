package nodes

import (
	"maps"
	"slices"
	"sync"
	"time"

	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

const maxBlocked = 64

// errWorkerRestarted ends the sandboxes that a new session doesn't list.
var errWorkerRestarted = &sandbox.Ended{Reason: "The sandbox ended when the part of Bulkhead that runs it stopped unexpectedly."}

// errWorkerLost ends those of a cluster's worker with its session.
var errWorkerLost = &sandbox.Ended{Reason: "The sandbox ended when the worker that ran it was lost."}

// roster is what the front knows of one worker's sandboxes.
type roster struct {
	mu        sync.Mutex
	sandboxes map[node.Ref]*Sandbox
	// unclaimed are those that were handed to an earlier session, and are not adopted.
	unclaimed map[node.Ref]node.Sandbox
	settled   bool
	// expected has a list for each start that is under way.
	expected map[*expectation]bool
	// blocked has what each sandbox was refused, oldest first and each target once. Its first
	// refusals may come before it is handed over.
	blocked map[node.Ref][]Denial
}

// expectation has the ends that came while a start's reply was on its way.
type expectation struct {
	ended map[string]*sandbox.Ended // by machine
}

// Denial is the latest refusal of one target.
type Denial struct {
	// Target is host:port.
	Target string
	Reason sandbox.Refusal
	at     time.Time
}

func newRoster() *roster {
	return &roster{sandboxes: map[node.Ref]*Sandbox{}, expected: map[*expectation]bool{}, blocked: map[node.Ref][]Denial{}}
}

func (r *roster) expect() *expectation {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := &expectation{ended: map[string]*sandbox.Ended{}}
	r.expected[e] = true
	return e
}

func (r *roster) forget(e *expectation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.expected, e)
}

// add returns why the sandbox has ended already, or nil.
func (r *roster) add(s *Sandbox, e *expectation) *sandbox.Ended {
	r.mu.Lock()
	defer r.mu.Unlock()
	if why := e.ended[s.about.Machine]; why != nil {
		return why
	}
	r.sandboxes[s.about.Ref] = s
	return nil
}

func (r *roster) remove(s *Sandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sandboxes[s.about.Ref] == s {
		delete(r.sandboxes, s.about.Ref)
	}
}

func (r *roster) find(ref node.Ref) *Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sandboxes[ref]
}

func (r *roster) all() []*Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.sandboxes))
}

// welcome ends the sandboxes that a new session doesn't have. It returns those that the session
// has and nobody will adopt.
func (r *roster) welcome(awake []node.Sandbox, whyLost *sandbox.Ended) (orphans []node.Ref) {
	r.mu.Lock()
	lost := maps.Clone(r.sandboxes)
	r.unclaimed = map[node.Ref]node.Sandbox{}
	for _, described := range awake {
		if s := lost[described.Ref]; s != nil && s.about.Machine == described.Machine {
			delete(lost, described.Ref)
		} else if r.settled {
			orphans = append(orphans, described.Ref)
		} else {
			r.unclaimed[described.Ref] = described
		}
	}
	maps.DeleteFunc(r.blocked, func(ref node.Ref, _ []Denial) bool { return r.sandboxes[ref] == nil || lost[ref] != nil })
	r.mu.Unlock()
	for _, s := range lost {
		s.finish(whyLost)
	}
	return orphans
}

// left describes a sandbox that waits to be adopted.
func (r *roster) left(ref node.Ref) (described node.Sandbox, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	described, found = r.unclaimed[ref]
	return described, found
}

func (r *roster) adopt(ref node.Ref) (described node.Sandbox, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	described, found = r.unclaimed[ref]
	delete(r.unclaimed, ref)
	return described, found
}

// abandon returns the sandboxes that were not adopted, and now can't be.
func (r *roster) abandon() []node.Ref {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer clear(r.unclaimed)
	r.settled = true
	return slices.Collect(maps.Keys(r.unclaimed))
}

func (r *roster) ended(end *node.Ended) {
	r.mu.Lock()
	for e := range r.expected {
		e.ended[end.Machine] = end.Why
	}
	if r.unclaimed[end.Ref].Machine == end.Machine {
		delete(r.unclaimed, end.Ref)
	}
	s, blocked := r.sandboxes[end.Ref], r.blocked[end.Ref]
	delete(r.blocked, end.Ref)
	r.mu.Unlock()
	if s != nil && s.about.Machine == end.Machine {
		s.lastBlocked.Store(&blocked)
		s.finish(end.Why)
	}
}

func (r *roster) egress(event *sandbox.EgressEvent) {
	ref := node.Ref{Tenant: event.Tenant, ID: event.Sandbox}
	r.mu.Lock()
	if event.Refusal != "" {
		list := slices.DeleteFunc(slices.Clone(r.blocked[ref]), func(d Denial) bool { return d.Target == event.Target })
		r.blocked[ref] = append(list[max(0, len(list)+1-maxBlocked):], Denial{event.Target, event.Refusal, event.At})
	}
	s := r.sandboxes[ref]
	r.mu.Unlock()
	if s == nil {
		return
	}
	if moved := event.Sent + event.Received; moved > 0 {
		s.charge.Moved(int(moved))
	}
	if listen := s.onRefusal.Load(); listen != nil && event.Refusal != "" {
		(*listen)()
	}
}

// denials must not be changed.
func (r *roster) denials(ref node.Ref) []Denial {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.blocked[ref]
}
