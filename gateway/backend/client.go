package backend

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/tenants"
)

// Recipient is a way back to a client: its session, or one of its requests.
type Recipient interface {
	// Deliver sends something that is no reply, and reports whether it could. It never
	// waits. If server is set, the message is in that server's own names.
	Deliver(server string, m *jsonrpc.Message) bool
}

// Session is the other side of a Client.
type Session interface {
	Recipient
	// Peer is what the client has said of itself.
	Peer() bridge.Client
	// MayUse reports whether its key covers a server.
	MayUse(server string) bool
	// Announce passes on a change to a list or a resource, if the client wants it.
	// Watched returns the resources of which it does.
	Announce(server string, m *jsonrpc.Message)
	Watched(server string) []string
	// WaitForRoom holds the session's own server back while its client is behind.
	WaitForRoom(giveUp <-chan struct{})
	// Save stores the session, and End ends it.
	Save()
	End(reason string)
}

// Identity is what decides which sandboxes a session gets.
type Identity struct {
	// Name is unique in the tenant.
	Name, KeyID string
	// TokenID is set if a token of its key opened it.
	TokenID string
	User    tenants.User
	// Conversation is set if it shares, with other sessions, the sandboxes that would be its own.
	Conversation string
	// ServerID is that of the one server that the session is for, if it is for one.
	ServerID string
	Era      bridge.Era
	// Mixed says that its requests share only a key, and may come from different clients.
	Mixed bool
}

// Client is a session as its sandboxes know it.
type Client struct {
	Identity
	tenant  *Tenant
	session Session
	// bound says that it ends with its own sandbox, whose state the client counts on.
	bound atomic.Bool
	// gone is set once it gets no more sandboxes.
	gone atomic.Bool
	// own are the sandboxes that serve only it. The tenant's mutex guards them.
	own []*Sandbox
	// confirming is held while its sandbox is asked for the lists in foretold.
	confirming sync.Mutex

	mu       sync.Mutex
	foretold []string
	// questions are the servers' requests that it has not answered, oldest first.
	questions []*question
	// parked are the jobs that wait for it to come back with answers, by their state.
	// It is nil once the client has hung up.
	parked map[string]*job
}

// NewClient returns a Client that gets nothing until it joins. bound and foretold are what was stored of Bound and Foretold.
func (t *Tenant) NewClient(id Identity, bound bool, foretold []string, session Session) *Client {
	c := &Client{Identity: id, tenant: t, session: session, foretold: foretold, parked: map[string]*job{}}
	c.bound.Store(bound)
	return c
}

// Join lets the client hear from shared sandboxes.
func (c *Client) Join() {
	c.tenant.mu.Lock()
	defer c.tenant.mu.Unlock()
	c.tenant.clients[c.Name] = c
}

// Retire undoes Join for good. From then on the client is Gone.
func (c *Client) Retire() {
	c.tenant.mu.Lock()
	defer c.tenant.mu.Unlock()
	if c.gone.Store(true); c.tenant.clients[c.Name] == c {
		delete(c.tenant.clients, c.Name)
	}
}

// Gone reports whether the session has ended, or is about to with its sandbox.
func (c *Client) Gone() bool { return c.gone.Load() }

// Bound reports whether the session ends with its own sandbox.
func (c *Client) Bound() bool { return c.bound.Load() }

// Sandboxes counts those that serve only this client, and those of them that run.
func (c *Client) Sandboxes() (own, awake int) {
	c.tenant.mu.Lock()
	defer c.tenant.mu.Unlock()
	for _, s := range c.own {
		if _, runs := c.tenant.awake[s]; runs {
			awake++
		}
	}
	return len(c.own), awake
}

func (c *Client) ownSandboxes() []*Sandbox {
	c.tenant.mu.Lock()
	defer c.tenant.mu.Unlock()
	return slices.Clone(c.own)
}

// EndSandboxes ends those that serve only this client.
func (c *Client) EndSandboxes(reason string) {
	for _, s := range c.ownSandboxes() {
		s.end(reason)
	}
}

// HangUp answers for the client all that its servers wait to hear from it.
func (c *Client) HangUp() {
	c.mu.Lock()
	parked := c.parked
	c.parked = nil
	c.mu.Unlock()
	every := func(*question) bool { return true }
	for q := c.takeQuestion(every); q != nil; q = c.takeQuestion(every) {
		q.dismiss()
	}
	for _, j := range parked {
		j.abandon(nil, "the session ended", nil)
	}
}

// Notify passes on the client's notification. It can be for a server only if the
// session has one of its own: a shared one has no client but the gateway.
func (c *Client) Notify(ctx context.Context, m *jsonrpc.Message) {
	for _, s := range c.ownSandboxes() {
		if s.speaks.Wants(m.Method) {
			if m.Method != mcp.Initialized {
				s.untouched.Store(false)
			}
			s.write(ctx, m.Raw)
		}
	}
}

// Tell sends the client a notification of Bulkhead's own, outside any request.
func (c *Client) Tell(m *jsonrpc.Message) { c.session.Deliver("", m) }

// Reaches reports whether the client takes what a server's shared sandbox or newest version says.
func (c *Client) Reaches(serverID, server string) bool {
	return !c.Bound() && (c.ServerID == "" || c.ServerID == serverID) && c.session.MayUse(server)
}

// via is the way to the client with a request, which may be nil.
func (c *Client) via(r *Request) Recipient {
	if r != nil {
		return r.Caller
	}
	return c.session
}

func (t *Tenant) client(name string) *Client {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.clients[name]
}

// audience returns the clients that a sandbox serves, or would if they called.
func (s *Sandbox) audience() []*Client {
	if s.owner != nil {
		return []*Client{s.owner}
	}
	s.tenant.mu.Lock()
	clients := slices.Collect(maps.Values(s.tenant.clients))
	s.tenant.mu.Unlock()
	return slices.DeleteFunc(clients, func(c *Client) bool {
		return !s.scope.admits(c) || !c.Reaches(s.scope.ServerID, s.server)
	})
}
