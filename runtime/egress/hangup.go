package egress

import (
	"maps"
	"slices"
)

// HangUp resets the sandbox's open connections, and refuses none. A guest that is
// about to sleep then knows that they are gone, instead of waking to wait on them.
func (p *Pass) HangUp() {
	p.mu.Lock()
	flows := slices.Collect(maps.Keys(p.flows))
	p.mu.Unlock()
	for _, f := range flows {
		f.abort(f.target, "")
	}
}
