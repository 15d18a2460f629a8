package gateway

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
)

// secretChanged ends the sandboxes that hold a secret's old value, awake or asleep,
// and returns once they are gone.
func (g *Gateway) secretChanged(tenantID, _ string) {
	if g.open.Err() != nil {
		return // The next start finds them.
	}
	_, processes := g.space(tenantID).everything()
	for _, p := range slices.DeleteFunc(processes, func(p *process) bool { return !p.endIfOverexposed() }) {
		<-p.gone
	}
}

// expose notes the secrets that a process holds. One may have changed since it was
// given, when secretChanged could not yet know of it.
func (p *process) expose(exposure map[string]string) {
	p.mu.Lock()
	p.exposure = exposure
	p.mu.Unlock()
	p.entry().Exposes(slices.Collect(maps.Keys(exposure)))
	p.endIfOverexposed()
}

func (p *process) endIfOverexposed() bool {
	p.mu.Lock()
	exposure := p.exposure
	p.mu.Unlock()
	for name, value := range exposure {
		if !p.space.config.Vault.Exposes(p.space.tenantID, name, sha256.Sum256([]byte(value))) {
			p.end(fmt.Sprintf("The secret %q, which the sandbox held, was replaced or deleted.", name))
			return true
		}
	}
	return false
}
