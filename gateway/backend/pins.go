package backend

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
)

// Pinning has two halves. No client is shown a tool, a prompt or instructions that
// are not accepted, wherever they come from. And no tool or prompt is called unless
// its sandbox is known to present it as accepted.

const (
	// These bound one check of a list.
	maxCheckedBytes, maxPages = 16 << 20, 5000
	// maxCheckRounds is how often a check starts again because the list changed under it.
	maxCheckRounds = 5
	// maxChecked bounds the lists kept for a sandbox whose clients' capabilities differ.
	maxChecked = 16
)

// usedLists are the lists that name what a method uses.
var usedLists = map[string]mcp.List{mcp.CallTool: mcp.Tools, mcp.GetPrompt: mcp.Prompts}

// CheckPin refuses a request for a tool or a prompt that is withheld. It asks the server only when
// in doubt, and then no more than a client's own request for the list would. Any other fault
// that it meets is left for Send to report.
func (r *Request) CheckPin(route routes.Route, params rawjson.Object) (refusal *jsonrpc.Message) {
	list, subject, pinned := r.uses(route, params)
	if !pinned {
		return nil
	}
	to := r.Target(route)
	// A name that no copy has ever presented is not worth a sandbox to a call that policy may deny.
	unheardOf := to.sandbox == nil && !route.Remote && route.Pins.Digests(subject) == nil && !route.Items.Disputes(subject, route.Version)
	if unheardOf || !inDoubt(route, to.sandbox, list, subject) || to.Speaks.Resumes(r.Peer, params) || r.Unavailable(to) != nil {
		return nil
	}
	s, err := r.acquire(to)
	if err != nil {
		return nil
	}
	defer s.release(false)
	if s.acquire(route) && !r.update(func() { r.reserved = s }) {
		s.release(false)
	}
	ctx, cancel := context.WithTimeout(r.ctx, route.StartTimeout+route.CallTimeout)
	defer cancel()
	defer func(began time.Time) { r.update(func() { r.spent = time.Since(began) }) }(time.Now())
	if l, err := r.awaitReady(ctx, s); err == nil {
		if refusal, withheld := r.checkPin(ctx, l, route, params); withheld {
			return refusal
		}
	}
	return nil
}

// uses returns what a request uses, if that is pinned.
func (r *Request) uses(route routes.Route, params rawjson.Object) (_ mcp.List, _ pins.Subject, pinned bool) {
	list, uses := usedLists[r.Method]
	if !uses || !route.Enforces {
		return list, pins.Subject{}, false
	}
	return list, pins.Subject{Kind: pins.PinnedLists[list], Name: rawjson.Text(params.Get("name"))}, true
}

// inDoubt reports whether a sandbox, or with nil a new one, might not present a subject as accepted.
func inDoubt(route routes.Route, s *Sandbox, list mcp.List, subject pins.Subject) bool {
	digests := route.Pins.Digests(subject)
	// A remote server changes when its owner likes, with no new version here.
	return route.Remote || digests == nil || !route.Items.Accepts(digests...) || route.Items.Disputes(subject, route.Version) ||
		s != nil && (s.runs() != route.Version || s.relay.pins.doubted(list) || s.relay.lists.hasChanged(list))
}

// checkPin refuses a request unless the sandbox is known to present what it uses as accepted.
func (r *Request) checkPin(ctx context.Context, l *link, route routes.Route, params rawjson.Object) (refusal *jsonrpc.Message, withheld bool) {
	s := l.sandbox
	list, subject, pinned := r.uses(route, params)
	if !pinned || !inDoubt(route, s, list, subject) {
		return nil, false
	}
	key := checkKey{list, string(s.speaks.Sees(r.Peer))}
	digests, refusal, settled := s.relay.pins.digests(ctx, key, subject.Name, func() (digestsByName, *jsonrpc.Message) { return r.readDigests(ctx, l, route, list) })
	switch {
	case refusal != nil:
	case !settled:
		refusal = jsonrpc.Errorf(jsonrpc.CodeConnection, "Server %q keeps changing its %s, so they can't be checked against their pins. Try again.", s.server, list.Field)
	case digests == nil:
		refusal = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "Server %q lists no %s %.200q.", s.server, subject.Kind, subject.Name)
	case slices.ContainsFunc(digests, func(digest string) bool { return strings.HasPrefix(digest, unsignedMark) }):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "The tool %.200q of server %q is withheld, because it is not as its publisher signed it.", subject.Name, s.server), true
	case !route.Items.Accepts(digests...):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "The %s %.200q of server %q is withheld, because it is new or its definition has changed. A person can accept it on the server's Review page in the dashboard.",
			subject.Kind, subject.Name, s.server), true
	}
	return refusal, false
}

// readDigests asks for every page of a list, and records each entry for review.
func (r *Request) readDigests(ctx context.Context, l *link, route routes.Route, list mcp.List) (digestsByName, *jsonrpc.Message) {
	listed, server := digestsByName{}, l.sandbox.server
	whole, refusal := r.readPages(ctx, l, list, maxCheckedBytes, func(_ int, result rawjson.Value) {
		for _, entry := range rawjson.Elements(rawjson.Get(result, list.Field)) {
			item, _ := observe(route, l, pins.PinnedLists[list], entry)
			listed[item.Name] = append(listed[item.Name], item.Digest)
		}
	})
	switch {
	case refusal != nil:
		return nil, jsonrpc.Errorf(jsonrpc.CodeConnection, "The call was not sent, because the %s of server %q could not be checked against their pins. %.500s", list.Field, server, refusal.ErrorText())
	case !whole:
		return nil, jsonrpc.Errorf(jsonrpc.CodeConnection, "The call was not sent, because the %s of server %q take more than %d MiB or %d pages, and can't be checked against their pins.",
			list.Field, server, maxCheckedBytes>>20, maxPages)
	}
	return listed, nil
}

// presentation is what a sandbox is known to present, where that may differ from its pins.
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
	// capabilities are the client's, as the server sees them.
	capabilities string
}

type digestsByName map[string][]string

func (p *presentation) doubted(list mcp.List) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.doubts[list] > 0
}

// doubt makes the next call wait until the list has been read again.
func (p *presentation) doubt(list mcp.List) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.doubtLocked(list)
}

// saw doubts a list in which a client was to get a definition that isn't accepted,
// unless that is known. A tool that stays withheld then costs the others nothing.
func (p *presentation) saw(list mcp.List, item pins.Item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	news := p.doubts[list] == 0
	for key, listed := range p.checked {
		news = news || key.list == list && !slices.Contains(listed[item.Name], item.Digest)
	}
	if news {
		p.doubtLocked(list)
	}
}

func (p *presentation) doubtLocked(list mcp.List) {
	if p.doubts == nil {
		p.doubts = map[mcp.List]int{}
	}
	p.doubts[list]++
	maps.DeleteFunc(p.checked, func(key checkKey, _ digestsByName) bool { return key.list == list })
}

// digests returns those under which a name is listed. Calls that need the list read wait for one
// another, so that it is read once. settled is false if it kept changing meanwhile.
func (p *presentation) digests(ctx context.Context, key checkKey, name string, read func() (digestsByName, *jsonrpc.Message)) (_ []string, refusal *jsonrpc.Message, settled bool) {
	for round := 0; round < maxCheckRounds; {
		p.mu.Lock()
		// A name that was not there may have been added without a word.
		if digests := p.checked[key][name]; digests != nil {
			p.mu.Unlock()
			return digests, nil, true
		}
		if other := p.checking; other != nil {
			p.mu.Unlock()
			select {
			case <-other:
				continue
			case <-ctx.Done():
				return nil, jsonrpc.Cancelled(), false
			}
		}
		doubts := p.doubts[key.list]
		p.checking = make(chan struct{})
		p.mu.Unlock()

		listed, refusal := read()

		p.mu.Lock()
		close(p.checking)
		p.checking = nil
		if settled = refusal == nil && p.doubts[key.list] == doubts; settled {
			if p.checked == nil || len(p.checked) >= maxChecked {
				p.checked = map[checkKey]digestsByName{}
			}
			p.checked[key] = listed
		}
		p.mu.Unlock()
		if settled || refusal != nil {
			return listed[name], refusal, settled
		}
		round++
	}
	return nil, nil, false
}
