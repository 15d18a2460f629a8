package catalog

import (
	"context"
	"encoding/json"
	"reflect"
	"time"

	"bulkhead/mcp/bridge"
	"bulkhead/runtime/sandbox"
)

// rehearsal is what a spare may be asked before it has a client. None of it opens a session, and
// a server that has answered it has compiled much of what its first call runs. The ping comes
// first, as the one request that MCP lets any client send before initialize.
var rehearsal = []struct {
	request string
	refused bool
}{
	{request: `{"jsonrpc":"2.0","id":"rehearsal","method":"ping"}`},
	{request: `{"jsonrpc":"2.0","id":"rehearsal","method":"initialize","params":{"protocolVersion":0,"capabilities":{},"clientInfo":{"name":"bulkhead-rehearsal","version":"1"}}}`, refused: true},
	{request: `{"jsonrpc":"2.0","id":"rehearsal","method":"tools/list","params":{}}`},
}

// rehearsalOf returns the first n requests.
func rehearsalOf(n int) (requests []string) {
	for _, step := range rehearsal[:min(n, len(rehearsal))] {
		requests = append(requests, step.request)
	}
	return requests
}

// harmlessRehearsal returns how many requests a copy can be asked, and still offer what one does
// that was asked none: all, the ping alone, or none. Some servers exit instead, or keep what they
// answered. limit bounds each try.
func (n inspector) harmlessRehearsal(ctx context.Context, usual *Offer, limit time.Duration) int {
	harmless := func(steps int, variant, capabilities string) bool {
		offer := n.offerAfter(ctx, steps, capabilities, limit)
		if offer == nil || variant == "" && !reflect.DeepEqual(offer.Hello, usual.Hello) {
			return false
		}
		seen := Offer{Lists: usual.Lists}
		seen.addVariant(variant, offer.Lists)
		return reflect.DeepEqual(seen.Variants[variant], usual.Variants[variant])
	}
	switch _, varies := usual.Variants[everyCapability]; {
	case harmless(len(rehearsal), "", "{}") && (!varies || harmless(len(rehearsal), everyCapability, allCapabilities)):
		return len(rehearsal)
	case harmless(1, "", "{}"):
		return 1
	}
	return 0
}

// offerAfter returns what a copy offers after the first steps of the rehearsal, or nil if it
// answers one of them with anything but the one line expected.
func (n inspector) offerAfter(ctx context.Context, steps int, capabilities string, limit time.Duration) *Offer {
	box, err := n.launch(ctx)
	if err != nil {
		return nil
	}
	defer box.Destroy()
	defer time.AfterFunc(limit, box.Destroy).Stop()
	defer context.AfterFunc(ctx, box.Destroy)()
	answers, err := sandbox.Rehearse(box.Stdio(), rehearsalOf(steps))
	if err != nil {
		return nil
	}
	for i, line := range answers {
		var reply struct {
			ID            string
			Result, Error *struct{}
		}
		refused := rehearsal[i].refused
		if json.Unmarshal(line, &reply) != nil || reply.ID != "rehearsal" || refused != (reply.Error != nil) || refused != (reply.Result == nil) {
			return nil
		}
	}
	offer, _ := newInterview(box.Stdio(), n.log, box.Hidden()).offer(bridge.Handshake, capabilities) // Any failure is a no.
	return offer
}
