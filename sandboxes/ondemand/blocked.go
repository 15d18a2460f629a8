package ondemand

import (
	"fmt"
	"strings"
	"time"

	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// Blocked is what a sandbox was refused while a command ran, whichever of its processes asked.
type Blocked struct {
	Hosts []string `json:"blocked_hosts,omitempty"`
	// Advice says how to allow them.
	Advice string `json:"advice,omitempty"`
}

func blockedSince(box *nodes.Sandbox, start time.Time) (b Blocked) {
	box.CatchUp()
	var reasons []sandbox.Refusal
	hosts := map[sandbox.Refusal][]string{}
	for _, denial := range box.DeniedSince(start) {
		if hosts[denial.Reason] == nil {
			reasons = append(reasons, denial.Reason)
		}
		b.Hosts, hosts[denial.Reason] = append(b.Hosts, denial.Target), append(hosts[denial.Reason], denial.Target)
	}
	var advice []string
	for _, why := range reasons {
		how := why.Explain()
		switch why { //nolint:exhaustive // The others are explained as for a server.
		case sandbox.NotAllowed:
			how = fmt.Sprintf(`No rule allows it. Add it to "allow" with PUT /api/v1/sandboxes/%s/egress, or with the sandbox's network in an SDK. The rule %q allows npm and PyPI.`, box.ID(), Packages)
		case sandbox.BlockListed:
			how = `It is in the sandbox's own "block" list.`
		}
		advice = append(advice, fmt.Sprintf("Bulkhead blocked %s. %s", strings.Join(hosts[why], ", "), how))
	}
	b.Advice = strings.Join(advice, "\n")
	return b
}
