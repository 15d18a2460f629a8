package gateway

import (
	"context"
	"slices"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
)

const (
	// liveListPatience is how long the tenant's URL waits for one server's list
	// before it takes the pinned one, and unlistedFor how long it then doesn't ask.
	liveListPatience = time.Second
	unlistedFor      = time.Minute
	// maxListBytes bounds one server's list there.
	maxListBytes = 4 << 20
)

// listing is a list's first page, with the capabilities of the client that got it.
type listing struct{ result, capabilities rawjson.Value }

// capabilities are those that the target would take a request to come with.
func (c *call) capabilities(to target) rawjson.Value {
	if to.stateless {
		return c.client.capabilities
	}
	return rawjson.Get(c.greeting(to), "capabilities")
}

// pinned returns a list without asking the server. current says that there is no
// reason to think that the server would give another.
func (c *call) pinned(list mcp.List, to target) (entries []rawjson.Value, current bool) {
	offer := to.offer()
	if offer == nil {
		return nil, false
	}
	raw, current, exact := offer.List(list, c.capabilities(to))
	for _, entry := range raw {
		entries = append(entries, rawjson.Value(entry))
	}
	entries = shown(to.route, nil, list, entries)
	if p := to.process; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		current = current && p.version == to.route.Version && !slices.Contains(p.Changed, list.Field)
	}
	return entries, current && exact
}

// list answers a request for a list, or returns nil if its server must.
func (c *call) list(list mcp.List, to target) *message {
	if c.combined {
		return c.combinedList(list)
	}
	// Resources often come and go unannounced, such as files or rows.
	if to.awake || list == mcp.Resources || rawjson.Text(c.params.Get("cursor")) != "" {
		return nil
	}
	entries, current := c.pinned(list, to)
	if !current {
		return nil
	}
	return c.complete(rawjson.Object{}.Set(rawjson.Array(entries), list.Field), to.info())
}

// entries returns a server's list for the tenant's URL. It starts no process, and
// one that is slow or broken is stood in for by its pins.
func (c *call) entries(list mcp.List, to target) []rawjson.Value {
	pinned, current := c.pinned(list, to)
	p := to.process
	if p == nil || current && (list != mcp.Resources || !to.awake) || rawjson.Get(to.hello(), "capabilities", list.Capability) == nil {
		return pinned
	}
	p.mu.Lock()
	skip := time.Now().Before(p.unlistedUntil) || !to.awake && p.version == to.route.Version && !slices.Contains(p.Changed, list.Field)
	p.mu.Unlock()
	if skip || !p.hold(to.route) {
		return pinned
	}
	defer p.release(false)
	ctx, cancel := context.WithTimeout(p.life, liveListPatience)
	defer cancel()
	var live []rawjson.Value
	var params rawjson.Object
	if p.stateless {
		params = params.Set(c.client.describe(nil).Value(), "_meta")
	}
	l, err := p.ready(ctx.Done())
	for size := 0; err == nil && size <= maxListBytes; {
		reply := p.request(ctx.Done(), l, list.Method, params.Value())
		if reply.result == nil {
			break
		}
		if size == 0 {
			p.noteList(list, listing{reply.result, c.capabilities(to)})
		}
		live, size = append(live, rawjson.Elements(rawjson.Get(reply.result, list.Field))...), size+len(reply.result)
		cursor := rawjson.Get(reply.result, "nextCursor")
		if rawjson.Text(cursor) == "" && size <= maxListBytes {
			return shown(to.route, l, list, live)
		}
		params = params.Set(cursor, "cursor")
	}
	// One that was only slow to wake will do better next time.
	if err == nil && ctx.Err() != nil {
		p.mu.Lock()
		p.unlistedUntil = time.Now().Add(unlistedFor)
		p.mu.Unlock()
	}
	return pinned
}

// noteChange takes a server's word that a list is no longer what it was.
func (p *process) noteChange(method string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, list := range mcp.Lists {
		if list.Changed() == method {
			delete(p.listings, list.Field)
			p.setChanged(list, true)
			p.presents.doubt(list)
		}
	}
}

// setChanged needs p.mu held.
func (p *process) setChanged(list mcp.List, changed bool) {
	if p.Changed = slices.DeleteFunc(p.Changed, func(field string) bool { return field == list.Field }); changed {
		p.Changed = append(p.Changed, list.Field)
	}
}

func (p *process) noteListing(c *call, reply *message) {
	for _, list := range mcp.Lists {
		if list.Method == c.m.method && reply.result != nil && rawjson.Text(c.params.Get("cursor")) == "" {
			p.noteList(list, listing{reply.result, c.capabilities(target{process: p, stateless: p.stateless})})
		}
	}
}

func (p *process) noteList(list mcp.List, seen listing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listings == nil {
		p.listings = map[string]listing{}
	}
	if delete(p.listings, list.Field); len(seen.result) > maxListBytes {
		p.setChanged(list, true)
	} else {
		p.listings[list.Field] = listing{seen.result, seen.capabilities.Clone()}
	}
}

// compareLists needs p.mu held. As a process falls asleep, it settles which of its
// lists the pins can answer for: many servers announce a change as they start and
// end up as pinned, and some change without a word.
func (p *process) compareLists() {
	offer := target{route: p.route, stateless: p.stateless}.offer()
	for _, list := range mcp.Lists {
		seen, listed := p.listings[list.Field]
		if !listed || offer == nil {
			continue
		}
		pinned, _, _ := offer.List(list, seen.capabilities)
		page := rawjson.Elements(rawjson.Get(seen.result, list.Field))
		whole := rawjson.Text(rawjson.Get(seen.result, "nextCursor")) == ""
		if !whole {
			pinned = pinned[:min(len(page), len(pinned))]
		}
		if same := rawjson.Canonical(rawjson.Array(page)) == rawjson.Canonical(rawjson.Array(pinned)); whole || !same {
			p.setChanged(list, !same)
		}
	}
	p.listings = nil
}
