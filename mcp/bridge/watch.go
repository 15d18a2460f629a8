package bridge

import (
	"context"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/mcp/revisions"
)

// With a handshake, each resource is subscribed to by itself, and changes to lists come
// unasked. Stateless, one request that stays open names all that it listens for.

const (
	acknowledged = "notifications/subscriptions/acknowledged"
	// listenPatience is how long a server may take to confirm a subscription.
	listenPatience = 5 * time.Second
	// listenEndPatience is the same for the end of one, which it needn't confirm.
	listenEndPatience = 250 * time.Millisecond
)

// listFlags are the fields of a listening request's filter, by the list that each is for.
var listFlags = []struct {
	list mcp.List
	name string
}{{mcp.Tools, "toolsListChanged"}, {mcp.Prompts, "promptsListChanged"}, {mcp.Resources, "resourcesListChanged"}}

// Filter is what a subscriptions/listen request is for.
type Filter struct {
	Lists []mcp.List
	// URIs are JSON strings.
	URIs []rawjson.Value
}

// ReadFilter reports whether a request's params have one.
func ReadFilter(params rawjson.Object) (f Filter, ok bool) {
	asked := rawjson.Parse(params.Get("notifications"))
	for _, flag := range listFlags {
		if rawjson.True(asked.Get(flag.name)) {
			f.Lists = append(f.Lists, flag.list)
		}
	}
	f.URIs = rawjson.Elements(asked.Get("resourceSubscriptions"))
	return f, params.Get("notifications").Kind() == '{'
}

func (f Filter) params() rawjson.Object {
	var members rawjson.Object
	for _, flag := range listFlags {
		if slices.Contains(f.Lists, flag.list) {
			members = members.Set(rawjson.Value("true"), flag.name)
		}
	}
	if len(f.URIs) > 0 {
		members = members.Set(rawjson.Array(f.URIs), "resourceSubscriptions")
	}
	return rawjson.Object{}.Set(members.Value(), "notifications")
}

// Acknowledge tells a listening request that this is what it gets.
func (f Filter) Acknowledge(id rawjson.Value) *jsonrpc.Message {
	return ForListener(jsonrpc.NewNotification(acknowledged, f.params().Value()), id)
}

// ForListener returns a notification as it is sent to the listening request with an id.
func ForListener(m *jsonrpc.Message, id rawjson.Value) *jsonrpc.Message {
	return m.WithBody(rawjson.Set(m.Params, id, "_meta", revisions.MetaSubscription))
}

// Watched is what a Watch must remember through its server's sleep. It is a stored format.
type Watched struct {
	// Subscribed are the resources that the server was asked to watch. If it is stateless,
	// ListenID is the request that asked.
	Subscribed []string `json:"subscribed,omitempty"`
	ListenID   string   `json:"listen_id,omitempty"`
}

// Watch has one copy of a server announce its changes. It is safe for concurrent use.
type Watch struct {
	era Era
	// syncing is held while the subscriptions change.
	syncing sync.Mutex
	// news is signalled when the listening request is taken up or ends.
	news chan struct{}

	mu       sync.Mutex
	state    Watched
	listened time.Time
}

// Watch carries on from a state, which is zero for a new copy.
func (s Server) Watch(state Watched) *Watch {
	return &Watch{era: s.Era, news: make(chan struct{}, 1), state: state}
}

// State returns what is watched now.
func (w *Watch) State() Watched {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state
}

// Sync has the server watch the resources that wanted returns, within limit. It returns
// the refusals by URI.
func (w *Watch) Sync(ctx context.Context, limit time.Duration, conn Conn, wanted func() []string) (refusals map[string]*jsonrpc.Message) {
	w.syncing.Lock()
	defer w.syncing.Unlock()
	uris, before := slices.Compact(slices.Sorted(slices.Values(wanted()))), w.State()
	added := slices.DeleteFunc(slices.Clone(uris), func(uri string) bool { return slices.Contains(before.Subscribed, uri) })
	refusals = map[string]*jsonrpc.Message{}
	if w.era.stateless {
		if len(added) > 0 && !w.listenAnew(ctx, conn, before, uris) {
			for _, uri := range added {
				refusals[uri] = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "The server refused to watch %.200q.", uri)
			}
		}
		return refusals
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, uri := range added {
		if reply := conn.Request(ctx, mcp.Subscribe, rawjson.Set(nil, rawjson.Quote(uri), "uri")); reply.Result == nil {
			refusals[uri] = reply
		}
	}
	for _, uri := range before.Subscribed {
		if !slices.Contains(uris, uri) {
			conn.Request(ctx, mcp.Unsubscribe, rawjson.Set(nil, rawjson.Quote(uri), "uri"))
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state.Subscribed = slices.DeleteFunc(uris, func(uri string) bool { return refusals[uri] != nil })
	return refusals
}

// listenAnew ends the one listening request before it sends the next, since Go's SDK
// forgets both when either ends. If that is refused, it goes back to the first.
func (w *Watch) listenAnew(ctx context.Context, conn Conn, before Watched, uris []string) (accepted bool) {
	await := func(patience time.Duration, act func()) {
		select {
		case <-w.news:
		default:
		}
		act()
		select {
		case <-w.news:
		case <-time.After(patience):
		case <-ctx.Done():
		}
	}
	w.mu.Lock()
	w.listened = time.Time{}
	w.mu.Unlock()
	if before.ListenID != "" {
		await(listenEndPatience, func() {
			conn.Tell(jsonrpc.NewNotification(mcp.Cancelled, rawjson.Set(nil, rawjson.Value(before.ListenID), "requestId")))
		})
	}
	await(listenPatience, func() { w.listen(conn, uris) })
	if accepted = w.State().ListenID != ""; !accepted {
		w.listen(conn, before.Subscribed)
	}
	return accepted
}

// listen asks a stateless server for all the changes that it announces.
func (w *Watch) listen(conn Conn, uris []string) {
	var f Filter
	for _, flag := range listFlags {
		if rawjson.True(rawjson.Get(conn.Capabilities(), flag.list.Capability, "listChanged")) {
			f.Lists = append(f.Lists, flag.list)
		}
	}
	for _, uri := range uris {
		f.URIs = append(f.URIs, rawjson.Quote(uri))
	}
	state := Watched{Subscribed: uris}
	if len(f.Lists)+len(f.URIs) > 0 {
		state.ListenID = conn.NextID()
	}
	w.mu.Lock()
	w.state, w.listened = state, time.Now()
	w.mu.Unlock()
	if state.ListenID != "" {
		conn.Tell(jsonrpc.NewRequest(rawjson.Value(state.ListenID), mcp.Listen, f.params().Set(Client{}.describe(nil).Value(), "_meta").Value()))
	}
}

// Replied takes the id of a reply, and reports whether that ended the listening request.
// One that had lasted, and so was not refused, is sent again.
func (w *Watch) Replied(conn Conn, id string) (ended bool) {
	if !w.era.stateless || id == "" {
		return false
	}
	w.mu.Lock()
	before, lasted := w.state, !w.listened.IsZero() && time.Since(w.listened) > listenPatience
	if ended = id == before.ListenID; ended {
		w.state = Watched{}
	}
	w.mu.Unlock()
	if ended {
		if w.signal(); lasted {
			w.listen(conn, before.Subscribed)
		}
	}
	return ended
}

// Takes reports whether a server's notification was for the Watch alone.
func (w *Watch) Takes(m *jsonrpc.Message) bool {
	ours := w.era.stateless && m.Method == acknowledged
	if ours {
		w.signal()
	}
	return ours
}

// Plain returns a server's word of a change without what ties it to the Watch.
func (w *Watch) Plain(m *jsonrpc.Message) *jsonrpc.Message {
	if meta := rawjson.Parse(rawjson.Get(m.Params, "_meta")); w.era.stateless && meta != nil {
		return m.WithBody(rawjson.Set(m.Params, meta.Without(revisions.MetaSubscription).Value(), "_meta"))
	}
	return m
}

func (w *Watch) signal() {
	select {
	case w.news <- struct{}{}:
	default:
	}
}
