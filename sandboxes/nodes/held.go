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

// held is what the front knows of the worker's sandboxes.
type held struct {
	mu        sync.Mutex
	sandboxes map[node.Ref]*Sandbox
	// unclaimed are those that were handed to an earlier session, and are not adopted.
	unclaimed map[node.Ref]node.Sandbox
	settled   bool
	// expected has a list for each start that is under way.
	expected map[*expectation]bool
	// blocked has what each sandbox was refused, oldest first and each target once. Its first
	// refusals may come before it is handed over.
	blocked map[node.Ref][]denial
}

// expectation has the ends that came while a start's reply was on its way.
type expectation struct {
	ended map[string]*sandbox.Ended // by machine
}

type denial struct {
	target string
	at     time.Time
}

func newHeld() *held {
	return &held{sandboxes: map[node.Ref]*Sandbox{}, expected: map[*expectation]bool{}, blocked: map[node.Ref][]denial{}}
}

func (h *held) expect() *expectation {
	h.mu.Lock()
	defer h.mu.Unlock()
	e := &expectation{ended: map[string]*sandbox.Ended{}}
	h.expected[e] = true
	return e
}

func (h *held) forget(e *expectation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.expected, e)
}

// add returns why the sandbox has ended already, or nil.
func (h *held) add(s *Sandbox, e *expectation) *sandbox.Ended {
	h.mu.Lock()
	defer h.mu.Unlock()
	if why := e.ended[s.about.Machine]; why != nil {
		return why
	}
	h.sandboxes[s.about.Ref] = s
	return nil
}

func (h *held) remove(s *Sandbox) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sandboxes[s.about.Ref] == s {
		delete(h.sandboxes, s.about.Ref)
	}
}

func (h *held) find(ref node.Ref) *Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sandboxes[ref]
}

func (h *held) all() []*Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.sandboxes))
}

// welcome ends the sandboxes that a new session doesn't have. It returns those that the session
// has and nobody will adopt.
func (h *held) welcome(awake []node.Sandbox) (orphans []node.Ref) {
	h.mu.Lock()
	lost := maps.Clone(h.sandboxes)
	h.unclaimed = map[node.Ref]node.Sandbox{}
	for _, described := range awake {
		if s := lost[described.Ref]; s != nil && s.about.Machine == described.Machine {
			delete(lost, described.Ref)
		} else if h.settled {
			orphans = append(orphans, described.Ref)
		} else {
			h.unclaimed[described.Ref] = described
		}
	}
	maps.DeleteFunc(h.blocked, func(ref node.Ref, _ []denial) bool { return h.sandboxes[ref] == nil || lost[ref] != nil })
	h.mu.Unlock()
	for _, s := range lost {
		s.finish(errWorkerRestarted)
	}
	return orphans
}

func (h *held) adopt(ref node.Ref) (described node.Sandbox, found bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	described, found = h.unclaimed[ref]
	delete(h.unclaimed, ref)
	return described, found
}

// abandon returns the sandboxes that were not adopted, and now can't be.
func (h *held) abandon() []node.Ref {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer clear(h.unclaimed)
	h.settled = true
	return slices.Collect(maps.Keys(h.unclaimed))
}

func (h *held) ended(end *node.Ended) {
	h.mu.Lock()
	for e := range h.expected {
		e.ended[end.Machine] = end.Why
	}
	if h.unclaimed[end.Ref].Machine == end.Machine {
		delete(h.unclaimed, end.Ref)
	}
	s, blocked := h.sandboxes[end.Ref], h.blocked[end.Ref]
	delete(h.blocked, end.Ref)
	h.mu.Unlock()
	if s != nil && s.about.Machine == end.Machine {
		s.lastBlocked.Store(&blocked)
		s.finish(end.Why)
	}
}

func (h *held) egress(event *sandbox.EgressEvent) {
	ref := node.Ref{Tenant: event.Tenant, ID: event.Sandbox}
	h.mu.Lock()
	if event.Refusal != "" {
		list := slices.DeleteFunc(slices.Clone(h.blocked[ref]), func(d denial) bool { return d.target == event.Target })
		h.blocked[ref] = append(list[max(0, len(list)+1-maxBlocked):], denial{event.Target, event.At})
	}
	s := h.sandboxes[ref]
	h.mu.Unlock()
	if moved := event.Sent + event.Received; s != nil && moved > 0 {
		s.charge.Moved(int(moved))
	}
}

// denials must not be changed.
func (h *held) denials(ref node.Ref) []denial {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.blocked[ref]
}
