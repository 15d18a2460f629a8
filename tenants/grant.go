package tenants

import (
	"cmp"
	"context"
	"time"
)

// Grant is what a valid key or token proved when a request brought it. It must not be changed.
type Grant struct {
	Tenant Tenant
	Key    Key
	// Token is nil when the key itself was sent.
	Token *Token

	key *openKey
	// life is the token's, or else the key's.
	life context.Context
	// generation says which of the key's tokens was sent, or made the Token.
	generation int
}

// Done is closed when the key or the token is revoked or expires. An edit or a rotation doesn't close it.
func (g *Grant) Done() <-chan struct{} { return g.life.Done() }

// OnDone calls then, on a goroutine of its own, once Done is closed.
func (g *Grant) OnDone(then func()) { context.AfterFunc(g.life, then) }

// OfKey returns the grant of a token's key.
func (g *Grant) OfKey() *Grant {
	return &Grant{Tenant: g.Tenant, Key: g.Key, key: g.key, life: g.key.life, generation: g.generation}
}

// Latest returns the grant with the edits that its key has had since.
func (g *Grant) Latest() *Grant {
	latest := *g
	latest.Key = g.key.state.Load().Key
	return &latest
}

// AwaitLoss returns once what was sent would no longer be accepted, or may refuses the grant as
// an edit leaves it, or ctx has ended. It is for a request that stays open.
func (g *Grant) AwaitLoss(ctx context.Context, may func(*Grant) bool) {
	for {
		state := g.key.state.Load()
		if subject := g.User().Subject; !state.accepts(g.generation, time.Now()) || subject != "" && state.MayActFor(subject) != nil || !may(g.Latest()) {
			return
		}
		var overlapEnds <-chan time.Time
		if g.generation != state.Generation {
			overlapEnds = time.After(time.Until(*state.OverlapUntil))
		}
		select {
		case <-state.replaced:
		case <-overlapEnds:
		case <-g.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// MayUse reports whether the key may call the named server of its tenant.
func (g *Grant) MayUse(server string) bool {
	return g.Key.hasServer(server) && (g.Token == nil || g.Token.Scope.hasServer(server))
}

// Toolset returns the one that it is limited to, or "".
func (g *Grant) Toolset() string {
	if g.Token == nil {
		return g.Key.Toolset
	}
	return cmp.Or(g.Key.Toolset, g.Token.Scope.Toolset)
}

// MayEnter reports whether it may call through the named toolset, or with "" through none.
func (g *Grant) MayEnter(toolset string) bool {
	return cmp.Or(g.Key.Toolset, toolset) == toolset && (g.Token == nil || cmp.Or(g.Token.Scope.Toolset, toolset) == toolset)
}

// Covers reports whether its lists have a tool, a prompt or a resource, which is
// given as its server names it. ReadOnly is the caller's to apply.
func (g *Grant) Covers(kind Kind, server, name string) bool {
	return g.Key.has(kind, server, name) && (g.Token == nil || g.Token.Scope.has(kind, server, name))
}

// ReadOnly reports whether it may call only tools that are confirmed read-only.
func (g *Grant) ReadOnly() bool { return g.Key.ReadOnly || g.Token != nil && g.Token.Scope.ReadOnly }

// Partial reports whether it may use only some of what its servers offer.
func (g *Grant) Partial() bool { return g.Key.Partial() || g.Token != nil && g.Token.Scope.Partial() }

// Holder identifies the key or, if there is one, the token. Sessions belong to it.
func (g *Grant) Holder() string { return cmp.Or(g.TokenID(), g.Key.ID) }

// IsFor reports whether it may be sent to an address, which is named as in Token.Server.
func (g *Grant) IsFor(address string) bool {
	return g.Token == nil || !g.Token.OAuth || g.Token.Server == address || g.IsLogin()
}

// TokenID is "" for a key, and for an access token, whose sessions outlast it.
func (g *Grant) TokenID() string {
	if g.Token == nil || g.Token.OAuth {
		return ""
	}
	return g.Token.ID
}
