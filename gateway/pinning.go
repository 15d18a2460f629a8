package gateway

import (
	"slices"
	"strings"
	"sync"

	"bulkhead/catalog"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
)

// Pinning has two halves. No client is shown a tool, a prompt or instructions that
// the server's ledger doesn't accept, wherever they come from. And no tool or prompt
// is called unless its process is known to present it as accepted.

const (
	// These bound one check of a list.
	maxCheckedBytes, maxCheckedPages = 16 << 20, 5000
	// maxCheckRounds is how often a check starts again because the list changed under it.
	maxCheckRounds = 5
	// maxChecked bounds the lists kept for a stateless process, whose clients may differ.
	maxChecked = 16
)

// usedLists are the lists that name what a method uses.
var usedLists = map[string]mcp.List{methodCall: mcp.Tools, methodGetPrompt: mcp.Prompts}

// presentation is what a process is known to present, where that may differ from its pins.
type presentation struct {
	mu sync.Mutex
	// doubts counts, by list, the signs that it has changed.
	doubts map[mcp.List]int
	// checked holds whole lists that were read since the last such sign.
	checked map[checkKey]digestsByName
	// checking is closed when the check that is under way ends.
	checking chan struct{}
}

type checkKey struct {
	list mcp.List
	// capabilities are those of a stateless process's client.
	capabilities string
}

type digestsByName map[string][]string

// doubt makes the next call wait until the list has been read again.
func (a *presentation) doubt(list mcp.List) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.doubtLocked(list)
}

// saw doubts a list in which a client was to get a definition that isn't accepted,
// unless that is known. A tool that stays withheld then costs the others nothing.
func (a *presentation) saw(list mcp.List, item catalog.Item) {
	a.mu.Lock()
	defer a.mu.Unlock()
	news := a.doubts[list] == 0
	for key, listed := range a.checked {
		news = news || key.list == list && !slices.Contains(listed[item.Name], item.Digest)
	}
	if news {
		a.doubtLocked(list)
	}
}

func (a *presentation) doubtLocked(list mcp.List) {
	if a.doubts == nil {
		a.doubts = map[mcp.List]int{}
	}
	a.doubts[list]++
	for key := range a.checked {
		if key.list == list {
			delete(a.checked, key)
		}
	}
}

// shown returns the entries that a client may see. They come from the pins if l is nil.
func shown(route catalog.Route, l *link, list mcp.List, entries []rawjson.Value) []rawjson.Value {
	kind, pinned := catalog.PinnedLists[list]
	if !pinned {
		return entries
	}
	return slices.DeleteFunc(slices.Clone(entries), func(entry rawjson.Value) bool {
		item, withheld := observe(route, l, kind, entry)
		if withheld && l != nil {
			l.process.presents.saw(list, item)
		}
		return withheld
	})
}

func observe(route catalog.Route, l *link, kind catalog.Kind, body rawjson.Value) (item catalog.Item, withheld bool) {
	item, version := catalog.NewItem(kind, body), route.Version
	if l != nil {
		version = l.process.runs()
	}
	return item, !route.Items.Observe(item, version) && route.Enforces
}

// shownHello returns a server's description of itself, without instructions that are withheld.
func shownHello(route catalog.Route, l *link, hello rawjson.Value) rawjson.Value {
	members := rawjson.Parse(hello)
	kept := slices.DeleteFunc(slices.Clone(members), func(m rawjson.Member) bool {
		if !strings.EqualFold(m.Name, "instructions") || catalog.IsBlank(m.Value) {
			return false
		}
		_, withheld := observe(route, l, catalog.KindInstructions, m.Value)
		return withheld
	})
	if len(kept) == len(members) {
		return hello
	}
	return kept.Value()
}

// withhold takes what isn't accepted out of a server's reply.
func (l *link) withhold(c *call, reply *message) *message {
	if reply.result == nil {
		return reply
	}
	if c.m.method == methodInitialize || c.m.method == methodDiscover {
		return reply.withBody(shownHello(c.route, l, reply.result))
	}
	for list := range catalog.PinnedLists {
		if list.Method != c.m.method {
			continue
		}
		result := rawjson.Parse(reply.result)
		entries := rawjson.Elements(result.Get(list.Field))
		kept := shown(c.route, l, list, entries)
		// A client might read a repeated or differently cased field in place of the checked one.
		others := slices.DeleteFunc(slices.Clone(result), func(m rawjson.Member) bool { return strings.EqualFold(m.Name, list.Field) })
		if c.route.Enforces && (len(kept) < len(entries) || len(result)-len(others) > 1 || result.Get(list.Field).Kind() != '[') {
			return reply.withBody(others.Set(rawjson.Array(kept), list.Field).Value())
		}
	}
	return reply
}

// checkDefinition refuses a call of a tool or a prompt that is withheld. It is the
// last step before the call is sent, and asks the server only when in doubt.
func (p *process) checkDefinition(c *call, l *link) (refusal *message) {
	list, uses := usedLists[c.m.method]
	if !uses || !c.route.Enforces {
		return nil
	}
	route, subject := c.route, catalog.Subject{Kind: catalog.PinnedLists[list], Name: rawjson.Text(c.params.Get("name"))}
	key := checkKey{list: list}
	p.presents.mu.Lock()
	doubted := p.presents.doubts[list] > 0
	p.presents.mu.Unlock()
	p.mu.Lock()
	doubted = doubted || slices.Contains(p.Changed, list.Field)
	p.mu.Unlock()
	// A remote server changes when its owner likes, with no new version here.
	digests := route.Pins.Digests(subject)
	if !doubted && !route.Remote && p.runs() == route.Version && digests != nil && route.Items.Accepts(digests...) && !route.Items.Disputes(subject, route.Version) {
		return nil
	}
	if p.stateless {
		key.capabilities = string(c.client.capabilities)
	}
	if digests, refusal = p.presented(c, l, key, subject.Name); refusal != nil {
		return refusal
	}
	switch {
	case digests == nil:
		return failf(codeInvalidParams, "Server %q lists no %s %.200q.", p.server, subject.Kind, subject.Name)
	case !route.Items.Accepts(digests...):
		return failf(codeInvalidParams, "The %s %.200q of server %q is withheld, because it is new or its definition has changed. A person can accept it on the server's Review page in the dashboard.",
			subject.Kind, subject.Name, p.server)
	}
	return nil
}

// presented returns the digests under which the process lists a name. Calls that
// need the list read wait for one another, so that it is read once.
func (p *process) presented(c *call, l *link, key checkKey, name string) (digests []string, refusal *message) {
	a := &p.presents
	for round := 0; round < maxCheckRounds; {
		a.mu.Lock()
		// A name that was not there may have been added without a word.
		if digests = a.checked[key][name]; digests != nil {
			a.mu.Unlock()
			return digests, nil
		}
		if other := a.checking; other != nil {
			a.mu.Unlock()
			select {
			case <-other:
				continue
			case <-c.done:
				return nil, failf(codeCancelled, "The request was cancelled.")
			}
		}
		doubts := a.doubts[key.list]
		a.checking = make(chan struct{})
		a.mu.Unlock()

		listed, refusal := p.readList(c, l, key.list)

		a.mu.Lock()
		close(a.checking)
		a.checking = nil
		settled := refusal == nil && a.doubts[key.list] == doubts
		if settled {
			if a.checked == nil || len(a.checked) >= maxChecked {
				a.checked = map[checkKey]digestsByName{}
			}
			a.checked[key] = listed
		}
		a.mu.Unlock()
		if settled || refusal != nil {
			return listed[name], refusal
		}
		round++
	}
	return nil, failf(codeConnection, "Server %q keeps changing its %s, so they can't be checked against their pins. Try again.", p.server, key.list.Field)
}

// readList asks for every page of a list, and shows each entry to the ledger.
func (p *process) readList(c *call, l *link, list mcp.List) (digestsByName, *message) {
	var params rawjson.Object
	if p.stateless {
		params = params.Set(c.client.describe(nil).Value(), "_meta")
	}
	listed := digestsByName{}
	for page, size := 0, 0; page < maxCheckedPages && size <= maxCheckedBytes; page++ {
		reply := p.request(c.done, l, list.Method, params.Value())
		if reply.result == nil {
			return nil, failf(codeConnection, "The call was not sent, because the %s of server %q could not be checked against their pins. %.500s",
				list.Field, p.server, rawjson.Text(rawjson.Get(reply.failure, "message")))
		}
		for _, entry := range rawjson.Elements(rawjson.Get(reply.result, list.Field)) {
			item := catalog.NewItem(catalog.PinnedLists[list], entry)
			c.route.Items.Observe(item, p.runs())
			listed[item.Name] = append(listed[item.Name], item.Digest)
		}
		cursor := rawjson.Get(reply.result, "nextCursor")
		if rawjson.Text(cursor) == "" {
			return listed, nil
		}
		params, size = params.Set(cursor, "cursor"), size+len(reply.result)
	}
	return nil, failf(codeConnection, "The call was not sent, because the %s of server %q take more than %d MiB or %d pages, and can't be checked against their pins.",
		list.Field, p.server, maxCheckedBytes>>20, maxCheckedPages)
}

// announceReview tells clients that less, or more, of a server is withheld. Unlike a
// new version, that reaches the sessions which have a sandbox of their own too.
func (sp *space) announceReview(sessions []*session, route catalog.Route) {
	for _, s := range sessions {
		sp.mu.Lock()
		reached := s.serverID == route.ServerID || sp.reaches(s, route.ServerID, route.Name)
		sp.mu.Unlock()
		for _, list := range []mcp.List{mcp.Tools, mcp.Prompts} {
			if reached {
				s.notify(route.Name, notice(list.Changed(), emptyObject))
			}
		}
	}
}
