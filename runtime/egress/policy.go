package egress

import (
	"slices"

	"bulkhead/internal/netguard"
	"bulkhead/internal/netrule"
	"bulkhead/runtime/sandbox"
)

// policy is a sandbox.Egress, parsed. It never changes.
type policy struct {
	allow, block, registries, brokered netrule.List
	credentials                        []sandbox.Credential
}

func newPolicy(e sandbox.Egress) *policy {
	p := &policy{allow: netrule.ParseList(e.Allow), block: netrule.ParseList(e.Block), registries: netrule.ParseList(e.Registries), credentials: e.Credentials}
	for _, credential := range e.Credentials {
		p.brokered = append(p.brokered, netrule.ParseList(credential.Hosts)...)
	}
	return p
}

// judge says how target may be dialled, or why not.
func (p *policy) judge(target netrule.Target) (netguard.Scope, sandbox.Refusal) {
	scope := netguard.Scope{Block: p.block.Ranges(target.Port), Trusted: p.registries.Matches(target)}
	switch {
	case p.block.Matches(target):
		return scope, sandbox.BlockListed
	case !scope.Trusted && !p.allow.Matches(target):
		return scope, sandbox.NotAllowed
	}
	scope.PublicOnly = !scope.Trusted && !slices.ContainsFunc(p.allow, func(r netrule.Rule) bool { return r.Kind != netrule.Internet && r.Matches(target) })
	return scope, ""
}
