package gateway

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"bulkhead/catalog"
	"bulkhead/internal/contain"
	"bulkhead/internal/rawjson"
	"bulkhead/internal/toolname"
	"bulkhead/mcp"
)

// maxInstructions bounds the servers' instructions at the tenant's URL, together.
const maxInstructions = 4 << 20

var combinedInfo = rawjson.Value(gatewayInfo)

// servers returns those that the key may use and that have a version, by name.
func (c *call) servers() []catalog.Route {
	return slices.DeleteFunc(c.space.config.Catalog.Routes(c.space.tenantID), func(route catalog.Route) bool {
		return !c.grant.MayUse(route.Name) || route.Version == 0
	})
}

// listedServers leaves out the blocked ones, whose words may be why. A call to one is told the reason.
func (c *call) listedServers() []catalog.Route {
	return slices.DeleteFunc(c.servers(), func(route catalog.Route) bool { return route.Blocked })
}

// server is one of servers. One that the key may not use looks like one that isn't there.
func (c *call) server(name string) (catalog.Route, bool) {
	route, err := c.space.config.Catalog.Route(c.space.tenantID, name)
	if err != nil || !c.grant.MayUse(name) {
		return catalog.Route{}, false
	}
	return route, true
}

// resolve finds the server that a request to the tenant's URL is for, and puts the
// request in that server's own names.
func (c *call) resolve() (refusal *message) {
	var path []string
	var find func(string) (catalog.Route, string, bool)
	named := func(list mcp.List) func(string) (catalog.Route, string, bool) {
		return func(name string) (catalog.Route, string, bool) { return c.findNamed(list, name) }
	}
	what := "resource"
	switch method := c.m.method; {
	case method == methodCall:
		what, path, find = "tool", []string{"name"}, named(mcp.Tools)
	case method == methodGetPrompt:
		what, path, find = "prompt", []string{"name"}, named(mcp.Prompts)
	case method == methodComplete && rawjson.Text(c.params.Get("ref", "type")) == "ref/prompt":
		what, path, find = "prompt", []string{"ref", "name"}, named(mcp.Prompts)
	case method == methodComplete:
		path, find = []string{"ref", "uri"}, c.findResource
	case method == methodRead || method == methodSubscribe || method == methodUnsubscribe:
		path, find = []string{"uri"}, c.findResource
	case strings.HasPrefix(method, "tasks/") && method != methodListTasks:
		what, path, find = "task", []string{"taskId"}, c.findTask
	case isQuiet(method) || slices.Contains(handshakeOnly, method) || slices.Contains(statelessOnly, method):
		return nil
	default:
		return failf(codeNoMethod, "The URL of all servers has no method %q. Use the server's own URL.", method)
	}
	name := rawjson.Text(c.params.Get(path[0], path[1:]...))
	route, own, found := find(name)
	if !found {
		return failf(codeInvalidParams, "There is no %s %.200q.", what, name)
	}
	params := c.params.Set(rawjson.Quote(own), path...)
	if related := params.Get("_meta", metaRelatedTask, "taskId"); related != nil {
		params = params.Set(rawjson.Quote(strings.TrimPrefix(rawjson.Text(related), route.Name+separator)), "_meta", metaRelatedTask, "taskId")
	}
	m := c.m.withBody(params.Value())
	params = rawjson.Parse(m.params)
	if !c.update(func() { c.route, c.m, c.params = route, m, params }) {
		return failf(codeCancelled, "The request was cancelled.")
	}
	return nil
}

func (c *call) findTask(name string) (catalog.Route, string, bool) {
	server, id, qualified := strings.Cut(name, separator)
	route, found := c.server(server)
	return route, id, found && qualified
}

func (c *call) findNamed(list mcp.List, name string) (catalog.Route, string, bool) {
	route, own, found := c.findTask(name)
	if !found || !toolname.EndsInDigest(own) {
		// Only the name that is listed counts, so that each thing has one.
		return route, own, found && toolname.Qualify(route.Name, own) == name
	}
	matches := func(entry rawjson.Value) bool {
		own = rawjson.Text(rawjson.Get(entry, "name"))
		return toolname.Qualify(route.Name, own) == name
	}
	for entry := range route.Pins.Entries(list) {
		if matches(entry) {
			return route, own, true
		}
	}
	found = slices.ContainsFunc(c.entries(list, c.target(route)), matches)
	return route, own, found
}

// findResource also takes a server's own URI, as a tool's text or its _meta may
// give it, if exactly one server has it pinned.
func (c *call) findResource(uri string) (route catalog.Route, own string, found bool) {
	if server, own, qualified := strings.Cut(uri, uriSeparator); qualified {
		if route, found := c.server(server); found {
			return route, own, true
		}
	}
	claims := 0
	for _, candidate := range c.servers() {
		for entry := range candidate.Pins.Entries(mcp.Resources) {
			if rawjson.Text(rawjson.Get(entry, "uri")) == uri {
				route, claims = candidate, claims+1
				break
			}
		}
	}
	return route, uri, claims == 1
}

// combinedHello declares every list, since a server that has one may be added.
func (c *call) combinedHello() rawjson.Object {
	capabilities := rawjson.Parse(rawjson.Value(`{"tools":{"listChanged":true},"prompts":{"listChanged":true},` +
		`"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}`))
	var instructions strings.Builder
	for _, route := range c.listedServers() {
		to := c.target(route)
		hello := rawjson.Parse(shownHello(route, nil, to.hello()))
		if text := rawjson.Text(hello.Get("instructions")); text != "" && c.mayBeInstructed(route) && instructions.Len()+len(text) <= maxInstructions {
			fmt.Fprintf(&instructions, "# Server %s\n\nThe names of its tools and prompts start with %[1]s%s.\n\n%s\n\n", route.Name, separator, text)
		}
		switch {
		case to.single || to.stateless != c.session.stateless():
		case !to.stateless && hello.Get("capabilities", "tasks", "requests", "tools") != nil:
			capabilities = capabilities.Set(rawjson.Value(`{"cancel":{},"requests":{"tools":{"call":{}}}}`), "tasks")
		case to.stateless && hello.Get("capabilities", "extensions", tasksExtension) != nil:
			capabilities = capabilities.Set(emptyObject, "extensions", tasksExtension)
		}
	}
	result := rawjson.Object{}.Set(capabilities.Value(), "capabilities")
	if instructions.Len() > 0 {
		result = result.Set(rawjson.Quote(strings.TrimSpace(instructions.String())), "instructions")
	}
	return result
}

// combinedList returns the servers' lists in order of their names. A page ends
// between two servers, and its cursor is the name of the next.
func (c *call) combinedList(list mcp.List) *message {
	from := rawjson.Text(c.params.Get("cursor"))
	routes := slices.DeleteFunc(c.listedServers(), func(route catalog.Route) bool { return route.Name < from })
	lists := make([][]rawjson.Value, len(routes))
	var asking sync.WaitGroup
	for i, route := range routes {
		asking.Go(func() {
			defer contain.Panic(c.fail)
			lists[i] = c.inScope(route, list, c.entries(list, c.target(route)))
		})
	}
	asking.Wait()

	var result rawjson.Object
	var page []rawjson.Value
	size := 0
	for i, route := range routes {
		if size > maxListBytes {
			result = result.Set(rawjson.Quote(route.Name), "nextCursor")
			break
		}
		seen := map[string]bool{}
		for _, entry := range lists[i] {
			if entry, name := qualifyEntry(route.Name, list, entry); name != "" && !seen[name] {
				page, size, seen[name] = append(page, entry), size+len(entry), true
			}
		}
	}
	return c.complete(result.Set(rawjson.Array(page), list.Field), combinedInfo)
}
