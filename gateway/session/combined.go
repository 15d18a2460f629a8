package session

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"bulkhead/gateway/backend"
	"bulkhead/internal/contain"
	"bulkhead/internal/rawjson"
	"bulkhead/internal/toolname"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/servers/routes"
)

// The tenant's URL combines all its servers, whose names it puts before their own.

// maxInstructions bounds the servers' instructions there, together.
const maxInstructions = 4 << 20

// servers returns those that the key may use and that have a version, by name.
func (c *call) servers() []routes.Route {
	t := c.session.table
	return slices.DeleteFunc(t.config.Routes.Routes(t.tenantID), func(route routes.Route) bool { return !c.reaches(route.Name) || route.Version == 0 })
}

func (c *call) reaches(server string) bool {
	return c.Grant.MayUse(server) && (c.Toolset == nil || c.Toolset.Reaches(server))
}

// listedServers leaves out the blocked ones, whose words may be why. A call to one is told the reason.
func (c *call) listedServers() []routes.Route {
	return slices.DeleteFunc(c.servers(), func(route routes.Route) bool { return route.Blocked })
}

// server is one of servers. One that the key may not use looks like one that isn't there.
func (c *call) server(name string) (routes.Route, bool) {
	t := c.session.table
	route, err := t.config.Routes.Route(t.tenantID, name)
	if err != nil || !c.reaches(name) {
		return routes.Route{}, false
	}
	return route, true
}

// resolve finds the server that a request is for, and puts the request in that server's own
// names. The route is empty for one that is for them all.
func (c *call) resolve(params rawjson.Object) (none routes.Route, _, refusal *jsonrpc.Message) {
	defer c.session.table.TakeTurn(len(c.m.Raw))()
	var path []string
	var find func(string) (routes.Route, string, bool)
	named := func(list mcp.List) func(string) (routes.Route, string, bool) {
		return func(name string) (routes.Route, string, bool) { return c.findNamed(list, name) }
	}
	what := "resource"
	switch method := c.m.Method; {
	case method == mcp.CallTool && c.Toolset != nil:
		return c.resolveInToolset(params)
	case method == mcp.CallTool:
		what, path, find = "tool", []string{"name"}, named(mcp.Tools)
	case method == mcp.GetPrompt:
		what, path, find = "prompt", []string{"name"}, named(mcp.Prompts)
	case method == mcp.Complete && rawjson.Text(params.Get("ref", "type")) == "ref/prompt":
		what, path, find = "prompt", []string{"ref", "name"}, named(mcp.Prompts)
	case method == mcp.Complete:
		path, find = []string{"ref", "uri"}, c.findResource
	case method == mcp.ReadResource || method == mcp.Subscribe || method == mcp.Unsubscribe:
		path, find = []string{"uri"}, c.findResource
	case strings.HasPrefix(method, "tasks/") && method != mcp.ListTasks:
		what, path, find = "task", []string{"taskId"}, c.findTask
	case !mcp.IsWork(method):
		return none, c.m, nil
	default:
		return none, c.m, jsonrpc.Errorf(jsonrpc.CodeNoMethod, "The URL of all servers has no method %q. Use the server's own URL.", method)
	}
	name := rawjson.Text(params.Get(path[0], path[1:]...))
	route, own, found := find(name)
	if !found {
		return none, c.m, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "There is no %s %.200q.", what, name)
	}
	params = params.Set(rawjson.Quote(own), path...)
	if related := params.Get("_meta", mcp.MetaRelatedTask, "taskId"); related != nil {
		params = params.Set(rawjson.Quote(strings.TrimPrefix(rawjson.Text(related), route.Name+separator)), "_meta", mcp.MetaRelatedTask, "taskId")
	}
	return route, c.m.WithBody(params.Value()), nil
}

func (c *call) findTask(name string) (routes.Route, string, bool) {
	server, id, qualified := strings.Cut(name, separator)
	route, found := c.server(server)
	return route, id, found && qualified
}

func (c *call) findNamed(list mcp.List, name string) (routes.Route, string, bool) {
	route, own, found := c.findTask(name)
	if !found || !toolname.EndsInDigest(own) {
		// Only the name that is listed counts, so that each thing has one.
		return route, own, found && toolname.Qualify(route.Name, own) == name
	}
	matches := func(entry rawjson.Value) bool {
		own = list.NameOf(entry)
		return toolname.Qualify(route.Name, own) == name
	}
	for entry := range route.Pins.Entries(list) {
		if matches(entry) {
			return route, own, true
		}
	}
	found = slices.ContainsFunc(c.request.Entries(list, c.request.Target(route)), matches)
	return route, own, found
}

// findResource also takes a server's own URI, as a tool's text or its _meta may
// give it, if exactly one server has it pinned.
func (c *call) findResource(uri string) (route routes.Route, own string, found bool) {
	if server, own, qualified := strings.Cut(uri, uriSeparator); qualified {
		if route, found := c.server(server); found {
			return route, own, true
		}
	}
	claims := 0
	for _, candidate := range c.servers() {
		for entry := range candidate.Pins.Entries(mcp.Resources) {
			if mcp.Resources.NameOf(entry) == uri {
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
	if c.Toolset != nil {
		if capabilities = capabilities.Without("prompts", "resources", "completions"); c.Toolset.Search {
			return rawjson.Object{}.Set(capabilities.Value(), "capabilities") // Servers' instructions would cost what the search saves.
		}
	}
	var instructions strings.Builder
	for _, route := range c.listedServers() {
		to := c.request.Target(route)
		if text := rawjson.Text(to.Hello().Get("instructions")); text != "" && c.check.MayBeInstructed(route) && instructions.Len()+len(text) <= maxInstructions {
			fmt.Fprintf(&instructions, "# Server %s\n\nThe names of its tools and prompts start with %[1]s%s.\n\n%s\n\n", route.Name, separator, text)
		}
		capabilities = to.Speaks.AddTasks(c.request.Peer, to.Capabilities(), capabilities)
	}
	result := rawjson.Object{}.Set(capabilities.Value(), "capabilities")
	if instructions.Len() > 0 {
		result = result.Set(rawjson.Quote(strings.TrimSpace(instructions.String())), "instructions")
	}
	return result
}

// askEach returns what the caller may use of each server's list.
func (c *call) askEach(servers []routes.Route, list mcp.List, entries func(backend.Target) []rawjson.Value) [][]rawjson.Value {
	lists := make([][]rawjson.Value, len(servers))
	var asking sync.WaitGroup
	for i, route := range servers {
		asking.Go(func() {
			defer contain.Panic(c.request.Fail)
			lists[i] = c.check.InScope(route, list, entries(c.request.Target(route)))
		})
	}
	asking.Wait()
	return lists
}

// combinedList returns the servers' lists in order of their names. A page ends
// between two servers, and its cursor is the name of the next.
func (c *call) combinedList(list mcp.List, params rawjson.Object) *jsonrpc.Message {
	from := rawjson.Text(params.Get("cursor"))
	routes := slices.DeleteFunc(c.listedServers(), func(route routes.Route) bool { return route.Name < from })
	lists := c.askEach(routes, list, func(to backend.Target) []rawjson.Value { return c.request.Entries(list, to) })
	var result rawjson.Object
	var page []rawjson.Value
	size := 0
	for i, route := range routes {
		if size > backend.MaxListBytes {
			result = result.Set(rawjson.Quote(route.Name), "nextCursor")
			break
		}
		seen := map[string]bool{}
		for _, entry := range lists[i] {
			if shown, name := c.present(route.Name, list, entry); name != "" && !seen[name] {
				page, size, seen[name] = append(page, shown), size+len(shown), true
				c.signer.note(route, entry, name)
			}
		}
	}
	return c.request.Peer.Result(list.Method, result.Set(rawjson.Array(page), list.Field), bridge.OwnInfo)
}
