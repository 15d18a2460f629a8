package node

import (
	"net/netip"

	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

// The calls between a worker and its egress process. The worker believes that process only
// about the pass that it names, and fills in whose that is.
const (
	// Admit is the worker's call. It returns once the change is in force.
	Admit rpc.Call[Admission, rpc.None] = "/bulkhead.egress/Admit"
	// Listen returns a new socket in a tenant's namespace.
	Listen rpc.Handoff[ListenRequest] = "/bulkhead.egress/Listen"
	// Report tells of a pass's traffic. An event with no target says that it has tried to connect.
	Report rpc.Call[sandbox.EgressEvent, rpc.None] = "/bulkhead.egress/Report"
	// Ask has the worker put a question about a secret to its front.
	Ask rpc.Call[Question, Reply] = "/bulkhead.egress/Ask"
)

// Admission is a change to what the egress process lets out. It is applied from the top down.
type Admission struct {
	Rails *Rails `json:",omitempty"`
	Open  []Gate `json:",omitempty"`
	// Passes are made or changed.
	Passes []Pass `json:",omitempty"`
	// HangUp resets the connections of a pass, Leave ends a pass, and Close a gate.
	HangUp, Leave, Close string `json:",omitempty"`
}

// Gate is a tenant's namespace.
type Gate struct{ ID, Tenant string }

// Pass is one sandbox's way out. The firewall has made sure that no other can use its address.
type Pass struct {
	ID, Gate string
	Address  netip.Addr
	Egress   sandbox.Egress
	// Hidden has the values that must not be reported in a host's name, by their secrets' names.
	Hidden map[string]string `json:",omitempty"`
}

// ListenRequest asks for the socket that gets a gate's connections, or else its DNS queries.
type ListenRequest struct {
	Gate string
	DNS  bool
}
