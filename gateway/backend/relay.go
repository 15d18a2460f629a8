package backend

import (
	"slices"
	"strings"

	"golang.org/x/time/rate"

	"bulkhead/internal/contain"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/servers/routes"
)

// relay is the conversation with one copy of a server, across its sleeps. It takes what the
// server says to where that belongs. Each of its parts has its own lock.
type relay struct {
	sandbox *Sandbox
	jobs    jobTable
	tasks   taskTable
	lists   listState
	pins    presentation
	watch   *bridge.Watch
	asides  *rate.Sometimes
}

func newRelay(s *Sandbox, known memory) *relay {
	shared := s.owner == nil
	return &relay{
		sandbox: s, jobs: jobTable{shared: shared, lastID: known.LastID}, tasks: taskTable{shared: shared, all: known.Tasks},
		lists: listState{changed: known.Changed}, watch: s.speaks.Watch(known.Watched), asides: NewAsidePace(),
	}
}

func (rl *relay) memory() (m memory) {
	m.LastID, m.BusyUntil = rl.jobs.memory()
	rl.lists.mu.Lock()
	m.Changed = slices.Clone(rl.lists.changed)
	rl.lists.mu.Unlock()
	rl.tasks.mu.Lock()
	m.Tasks = slices.Clone(rl.tasks.all)
	rl.tasks.mu.Unlock()
	m.Watched = rl.watch.State()
	return m
}

// answered takes a server's reply, and reports whether a request was waiting for it.
func (rl *relay) answered(l *link, m *jsonrpc.Message) bool {
	id := strings.Trim(string(m.ID), `"`) // A few servers give a number back as a string.
	j := rl.jobs.replied(id)
	switch {
	case j == nil:
		if rl.watch.Replied(l, id) {
			rl.sandbox.saveResume()
		}
	case j.client != nil && rl.sandbox.speaks.NeedsRound(j.client.Era, m):
		j.askRound(l, m)
	default:
		j.settle(m)
	}
	return j != nil
}

// receive is the only way from a server to a client, for all but replies.
func (rl *relay) receive(l *link, m *jsonrpc.Message) {
	m, refusal := rl.screen(true, m)
	switch {
	case m.Kind == jsonrpc.Request:
		if refusal == nil {
			refusal = rl.asked(m)
		}
		if refusal != nil {
			l.Tell(refusal.For(m.ID))
		}
	case refusal != nil || rl.watch.Takes(m):
	case mcp.IsSampling(m.Method): // Some clients would run a request that has no id.
	case m.Method == mcp.Progress:
		rl.progressed(m)
	case m.Method == mcp.Cancelled:
		rl.withdrew(m)
	case m.Method == mcp.Updated || strings.HasSuffix(m.Method, "/list_changed"):
		rl.announced(rl.watch.Plain(m))
	default:
		rl.notified(l, m)
	}
}

func (rl *relay) screen(toClient bool, m *jsonrpc.Message) (_, refusal *jsonrpc.Message) {
	s := rl.sandbox
	return s.tenant.screen(Aside{Message: m, ToClient: toClient, Server: s.server, SandboxID: s.entry().ID(), Version: s.runs(), Pace: rl.asides})
}

// addressee finds whom a request or a notification is for. It returns no client unless only
// one can be meant.
func (rl *relay) addressee(m *jsonrpc.Message) (*Client, *job, *Request) {
	known := rl.sandbox.owner
	if id := taskOf(m); id != "" && known == nil {
		if known = rl.sandbox.tenant.client(rl.tasks.owner(id)); known == nil {
			return nil, nil, nil
		}
	}
	c, j, r := rl.jobs.addressee(known, m.Kind == jsonrpc.Request)
	if c == nil || known == nil && rl.tasks.runsForOthers(c) {
		return nil, nil, nil
	}
	return c, j, r
}

func (rl *relay) announced(m *jsonrpc.Message) {
	s := rl.sandbox
	for _, list := range mcp.Lists {
		if list.Changed() != m.Method {
			continue
		}
		known := rl.lists.hasChanged(list)
		rl.lists.announced(list)
		if rl.pins.doubt(list); !known {
			s.saveResume()
		}
	}
	for _, c := range s.audience() {
		if s.speaks.Verbatim {
			c.session.Deliver("", m)
		} else {
			c.session.Announce(s.server, m)
		}
	}
}

func (rl *relay) notified(l *link, m *jsonrpc.Message) {
	rl.tasks.noteStatus(m.Params)
	c, _, r := rl.addressee(m)
	if c == nil {
		l.note("for no one caller: ", m.Raw)
		return
	}
	peer := c.session.Peer()
	if r != nil {
		peer = peer.In(r.work.Params)
	}
	wanted, withRequest := peer.Hears(m, rl.sandbox.speaks)
	if !withRequest {
		r = nil
	}
	if wanted {
		c.via(r).Deliver(rl.sandbox.server, m)
	}
}

func (rl *relay) progressed(m *jsonrpc.Message) {
	given := rawjson.Get(m.Params, "progressToken")
	token := jsonrpc.Identity(given)
	if token == "" {
		return
	}
	c, r, wanted := rl.sandbox.owner, rl.jobs.progressing(token), given
	if r != nil {
		c, wanted = r.client, r.work.Params.Get("_meta", "progressToken")
	} else if t, found := rl.tasks.find(func(t task) bool { return t.Token == token }); found {
		c, wanted = rl.sandbox.tenant.client(t.Session), rawjson.Value(t.ClientToken)
	}
	if c == nil || len(wanted) == 0 {
		return
	}
	if jsonrpc.Identity(wanted) != token {
		m = m.WithBody(rawjson.Set(m.Params, wanted, "progressToken"))
	}
	c.via(r).Deliver("", m)
}

// Watch brings the target's subscriptions up to date with what its sessions want, and returns
// the refusals by URI.
func (r *Request) Watch(to Target) map[string]*jsonrpc.Message {
	if to.single {
		return nil // Nothing changes in a sandbox that no request is using.
	}
	s, err := r.acquire(to)
	var l *link
	if err == nil {
		defer s.release(true)
		s.untouched.Store(false)
		l, err = s.ready(r.ctx)
	}
	if err == nil {
		return s.relay.syncWatch(l)
	}
	refusals := map[string]*jsonrpc.Message{}
	for _, uri := range r.client.session.Watched(to.Route.Name) {
		refusals[uri] = jsonrpc.FromError(err)
	}
	return refusals
}

// resubscribe is Watch for nobody in particular. It wakes nothing.
func (s *Sandbox) resubscribe() {
	defer contain.Panic(s.fail)
	if !s.acquire(routes.Route{}) {
		return
	}
	defer s.release(false)
	if s.awake() == nil {
		return
	}
	if l, err := s.ready(s.ctx); err == nil {
		s.relay.syncWatch(l)
	}
}

func (rl *relay) syncWatch(l *link) (refusals map[string]*jsonrpc.Message) {
	s, before := rl.sandbox, rl.watch.State()
	refusals = rl.watch.Sync(s.ctx, s.currentRoute().CallTimeout, l, func() (wanted []string) {
		for _, c := range s.audience() {
			wanted = append(wanted, c.session.Watched(s.server)...)
		}
		return wanted
	})
	if after := rl.watch.State(); after.ListenID != before.ListenID || !slices.Equal(after.Subscribed, before.Subscribed) {
		s.saveResume()
	}
	return refusals
}
