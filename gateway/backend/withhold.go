package backend

import (
	"slices"
	"strings"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
)

// shown returns the entries that a client may see. They come from the pins if l is nil.
func shown(route routes.Route, l *link, list mcp.List, entries []rawjson.Value) []rawjson.Value {
	kind, pinned := pins.PinnedLists[list]
	if !pinned {
		return entries
	}
	return slices.DeleteFunc(slices.Clone(entries), func(entry rawjson.Value) bool {
		item, withheld := observe(route, l, kind, entry)
		if withheld && l != nil {
			l.sandbox.relay.pins.saw(list, item)
		}
		return withheld
	})
}

// unsignedMark starts the digest of a tool that its publisher did not sign, which nobody can then accept.
const unsignedMark = "unsigned:"

func observe(route routes.Route, l *link, kind pins.Kind, body rawjson.Value) (item pins.Item, withheld bool) {
	item, version := pins.NewItem(kind, body), route.Version
	if l != nil {
		version = l.sandbox.runs()
	}
	withheld = !route.Items.Observe(item, version) && route.Enforces
	if kind == pins.KindTool && !route.Vouched.Has(body) {
		item.Digest, withheld = unsignedMark+item.Digest, true
	}
	return item, withheld
}

// shownHello returns a server's description of itself, without instructions that are withheld.
func shownHello(route routes.Route, l *link, hello rawjson.Value) rawjson.Value {
	members := rawjson.Parse(hello)
	kept := slices.DeleteFunc(slices.Clone(members), func(m rawjson.Member) bool {
		if !strings.EqualFold(m.Name, "instructions") || pins.IsBlank(m.Value) {
			return false
		}
		_, withheld := observe(route, l, pins.KindInstructions, m.Value)
		return withheld
	})
	if len(kept) == len(members) {
		return hello
	}
	return kept.Value()
}

// withhold takes what isn't accepted out of a server's result.
func (l *link) withhold(r *Request, reply *jsonrpc.Message) *jsonrpc.Message {
	route := r.work.Route
	if mcp.IsHello(r.Method) {
		hello := shownHello(route, l, reply.Result)
		if offer := route.Pins.Offer(l.sandbox.speaks.Era); offer != nil { // Or a client would not ask for those lists.
			hello = mcp.Declare(hello, offer.Undeclared)
		}
		return reply.WithBody(hello)
	}
	list, _ := mcp.ListOf(r.Method)
	if _, pinned := pins.PinnedLists[list]; !pinned {
		return reply
	}
	result := rawjson.Parse(reply.Result)
	entries := rawjson.Elements(result.Get(list.Field))
	kept := shown(route, l, list, entries)
	// A client might read a repeated or differently cased field in place of the checked one.
	others := slices.DeleteFunc(slices.Clone(result), func(m rawjson.Member) bool { return strings.EqualFold(m.Name, list.Field) })
	if route.Enforces && (len(kept) < len(entries) || len(result)-len(others) > 1 || result.Get(list.Field).Kind() != '[') {
		return reply.WithBody(others.Set(rawjson.Array(kept), list.Field).Value())
	}
	return reply
}
