package gateway

import (
	"context"
	"slices"
	"strings"
	"time"

	"bulkhead/catalog"
	"bulkhead/internal/contain"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/revisions"
)

const (
	// These bound the resources that a session or a listening request watches.
	maxSubscriptions, maxURIBytes = 256, 4096
	// listenPatience is how long a server may take to confirm a subscription.
	listenPatience = 5 * time.Second
	// listenEndPatience is the same for the end of one, which it needn't confirm.
	listenEndPatience = 250 * time.Millisecond
)

// listFlags are the fields of a filter, by the list that each is for.
var listFlags = []struct {
	list mcp.List
	name string
}{{mcp.Tools, "toolsListChanged"}, {mcp.Prompts, "promptsListChanged"}, {mcp.Resources, "resourcesListChanged"}}

// subscription is a client's interest in a resource, by its server's own URI.
type subscription struct {
	Server string `json:"server"`
	URI    string `json:"uri"`
}

// covers allows for an update to a part of the resource.
func (sub subscription) covers(server, uri string) bool {
	rest, within := strings.CutPrefix(uri, sub.URI)
	return sub.Server == server && within && (rest == "" || strings.HasSuffix(sub.URI, "/") || strings.ContainsAny(rest[:1], "/#?"))
}

// filter is what a subscriptions/listen request is sent.
type filter struct {
	// methods is nil until the request has been acknowledged.
	methods   []string
	resources []subscription
}

// notify passes on a server's change to a list or a resource, if the client wants it.
func (s *session) notify(server string, m *message) {
	uri := rawjson.Text(rawjson.Get(m.params, "uri"))
	covered := func(subscriptions []subscription) bool {
		return m.method != methodUpdated || slices.ContainsFunc(subscriptions, func(sub subscription) bool { return sub.covers(server, uri) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stateless() && s.client.revision != "" && covered(s.subscriptions) {
		s.deliverLocked(nil, s.qualified(nil, server, m))
	}
	for _, c := range s.calls {
		if c.filter != nil && slices.Contains(c.filter.methods, m.method) && covered(c.filter.resources) && (c.combined || c.route.Name == server) {
			named := s.qualified(c, server, m)
			s.deliverLocked(c, named.withBody(rawjson.Set(named.params, c.m.id, "_meta", revisions.MetaSubscription)))
		}
	}
}

// subscribe serves resources/subscribe and resources/unsubscribe.
func (c *call) subscribe(to target) *message {
	s, sub := c.session, subscription{to.route.Name, rawjson.Text(c.params.Get("uri"))}
	switch {
	case !rawjson.True(rawjson.Get(to.hello(), "capabilities", "resources", "subscribe")):
		return failf(codeNoMethod, "Server %q has no subscriptions to resources.", sub.Server)
	case sub.URI == "" || len(sub.URI) > maxURIBytes:
		return failf(codeInvalidParams, "uri must be a string of at most %d bytes.", maxURIBytes)
	}
	set := func(wanted bool) (refusal *message) {
		s.mu.Lock()
		defer s.mu.Unlock()
		defer s.save()
		s.subscriptions = slices.DeleteFunc(s.subscriptions, func(have subscription) bool { return have == sub })
		if wanted && len(s.subscriptions) == maxSubscriptions {
			return failf(codeConnection, "This session has %d subscriptions, which is its limit.", maxSubscriptions)
		}
		if wanted {
			s.subscriptions = append(s.subscriptions, sub)
		}
		return s.charge()
	}
	wanted := c.m.method == methodSubscribe
	if refusal := set(wanted); refusal != nil {
		set(false)
		return refusal
	}
	if wanted || to.awake {
		if refusal := c.watch(to)[sub.URI]; refusal != nil && wanted {
			set(false)
			return refusal
		}
	}
	return resultReply(emptyObject)
}

// watch brings a server's subscriptions up to date, and returns the refusals by URI.
func (c *call) watch(to target) map[string]*message {
	if to.single {
		return nil // Nothing changes in a sandbox that no request is using.
	}
	p, err := c.hold(to)
	var l *link
	if err == nil {
		defer p.release(true)
		l, err = p.ready(c.done)
	}
	if err == nil {
		return p.syncSubscriptions(l)
	}
	refusals := map[string]*message{}
	for _, uri := range c.session.watched(to.route.Name) {
		refusals[uri] = failWith(err)
	}
	return refusals
}

// listen serves subscriptions/listen. The gateway holds it, so that it keeps no
// sandbox awake and outlasts any one of them.
func (c *call) listen() *message {
	s, asked := c.session, rawjson.Parse(c.params.Get("notifications"))
	uris := rawjson.Elements(asked.Get("resourceSubscriptions"))
	if !c.stream.takesEvents || c.params.Get("notifications").Kind() != '{' || len(uris) > maxSubscriptions {
		return failf(codeInvalidParams, "%s must accept text/event-stream, and have notifications with at most %d resources.", methodListen, maxSubscriptions)
	}
	var granted rawjson.Object
	methods := []string{methodUpdated}
	for _, flag := range listFlags {
		if rawjson.True(asked.Get(flag.name)) && (c.combined || rawjson.Get(c.target(c.route).hello(), "capabilities", flag.list.Capability) != nil) {
			methods, granted = append(methods, flag.list.Changed()), granted.Set(rawjson.Value("true"), flag.name)
		}
	}
	var resources []subscription
	var names []rawjson.Value
	targets := map[string]target{}
	for _, name := range uris {
		route, uri, found := c.route, rawjson.Text(name), true
		if c.combined {
			route, uri, found = c.findResource(uri)
		}
		if to := c.target(route); found && len(uri) <= maxURIBytes && c.mayWatch(route, uri) && rawjson.True(rawjson.Get(to.hello(), "capabilities", "resources", "subscribe")) {
			resources, names, targets[route.Name] = append(resources, subscription{route.Name, uri}), append(names, name), to
		}
	}
	s.mu.Lock()
	c.filter = &filter{resources: resources}
	s.mu.Unlock()
	for server, to := range targets {
		for uri := range c.watch(to) {
			if i := slices.Index(resources, subscription{server, uri}); i >= 0 {
				names[i] = nil
			}
		}
	}
	if names = slices.DeleteFunc(names, func(name rawjson.Value) bool { return name == nil }); len(names) > 0 {
		granted = granted.Set(rawjson.Array(names), "resourceSubscriptions")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.filter.methods = methods
	s.deliverLocked(c, notice(methodAcknowledged, rawjson.Object{}.Set(granted.Value(), "notifications").Set(c.m.id, "_meta", revisions.MetaSubscription).Value()))
	return nil
}

// watched returns the resources of a server that the session wants to hear of.
func (s *session) watched(server string) (uris []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.Clone(s.subscriptions)
	for _, c := range s.calls {
		if c.filter != nil {
			all = append(all, c.filter.resources...)
		}
	}
	for _, sub := range all {
		if sub.Server == server {
			uris = append(uris, sub.URI)
		}
	}
	return uris
}

// resubscribe is syncSubscriptions for nobody in particular. It wakes nothing.
func (p *process) resubscribe() {
	defer contain.Panic(p.fail)
	if !p.hold(catalog.Route{}) {
		return
	}
	defer p.release(false)
	p.mu.Lock()
	awake := p.link != nil
	p.mu.Unlock()
	if !awake {
		return
	}
	if l, err := p.ready(p.life.Done()); err == nil {
		p.syncSubscriptions(l)
	}
}

// syncSubscriptions has the server watch what any of its sessions wants.
func (p *process) syncSubscriptions(l *link) (refusals map[string]*message) {
	p.subscribing.Lock()
	defer p.subscribing.Unlock()
	var wanted []string
	for _, s := range p.space.audience(p) {
		wanted = append(wanted, s.watched(p.server)...)
	}
	wanted = slices.Compact(slices.Sorted(slices.Values(wanted)))
	p.mu.Lock()
	have, listenID := p.Subscribed, p.ListenID
	p.mu.Unlock()
	added := slices.DeleteFunc(slices.Clone(wanted), func(uri string) bool { return slices.Contains(have, uri) })
	if p.stateless {
		if len(added) > 0 {
			return p.replaceListen(l, listenID, wanted, added)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(p.life, p.currentRoute().CallTimeout)
	defer cancel()
	refusals = map[string]*message{}
	for _, uri := range added {
		if reply := p.request(ctx.Done(), l, methodSubscribe, rawjson.Set(nil, rawjson.Quote(uri), "uri")); reply.result == nil {
			refusals[uri] = reply
		}
	}
	for _, uri := range have {
		if !slices.Contains(wanted, uri) {
			p.request(ctx.Done(), l, methodUnsubscribe, rawjson.Set(nil, rawjson.Quote(uri), "uri"))
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Subscribed = slices.DeleteFunc(wanted, func(uri string) bool { return refusals[uri] != nil })
	return refusals
}

// replaceListen ends the one request with which the gateway listens to a stateless
// server before it sends the next. Go's SDK forgets both when either ends.
func (p *process) replaceListen(l *link, oldID string, wanted, added []string) map[string]*message {
	after := func(patience time.Duration, act func()) {
		select {
		case <-p.listenNews:
		default:
		}
		act()
		select {
		case <-p.listenNews:
		case <-time.After(patience):
		case <-p.life.Done():
		}
	}
	p.mu.Lock()
	before := p.Subscribed
	p.listened = time.Time{}
	p.mu.Unlock()
	if oldID != "" {
		after(listenEndPatience, func() { l.tell(notice(methodCancelled, rawjson.Set(nil, rawjson.Value(oldID), "requestId")).raw) })
	}
	after(listenPatience, func() { p.openListen(l, wanted) })
	p.mu.Lock()
	refused := p.ListenID == ""
	p.mu.Unlock()
	if !refused {
		return nil
	}
	p.openListen(l, before)
	refusals := map[string]*message{}
	for _, uri := range added {
		refusals[uri] = failf(codeInvalidParams, "The server refused to watch %.200q.", uri)
	}
	return refusals
}

// openListen asks a stateless server for all the changes that it announces.
func (p *process) openListen(l *link, uris []string) {
	capabilities := rawjson.Get(target{route: p.currentRoute(), stateless: true}.hello(), "capabilities")
	var wanted rawjson.Object
	for _, flag := range listFlags {
		if rawjson.True(rawjson.Get(capabilities, flag.list.Capability, "listChanged")) {
			wanted = wanted.Set(rawjson.Value("true"), flag.name)
		}
	}
	var quoted []rawjson.Value
	for _, uri := range uris {
		quoted = append(quoted, rawjson.Quote(uri))
	}
	if quoted != nil {
		wanted = wanted.Set(rawjson.Array(quoted), "resourceSubscriptions")
	}
	p.mu.Lock()
	if p.Subscribed, p.ListenID = uris, ""; wanted != nil {
		p.ListenID, p.listened = p.nextID(), time.Now()
	}
	id := p.ListenID
	p.mu.Unlock()
	if id != "" {
		params := rawjson.Object{}.Set(wanted.Value(), "notifications").Set(client{}.describe(nil).Value(), "_meta")
		l.tell(compose(rawjson.Value(id), methodListen, "params", params.Value()).raw)
	}
}

// listenEnded listens again if the request had lasted, and so was not refused.
func (p *process) listenEnded(l *link) {
	p.mu.Lock()
	uris, lasted := p.Subscribed, !p.listened.IsZero() && time.Since(p.listened) > listenPatience
	p.ListenID, p.Subscribed = "", nil
	p.mu.Unlock()
	if signal(p.listenNews); lasted {
		p.openListen(l, uris)
	}
}
