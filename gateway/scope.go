package gateway

import (
	"bytes"
	"slices"
	"strings"

	"bulkhead/catalog"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/policy"
	"bulkhead/tenants"
)

const methodSample = "sampling/createMessage"

// naming are the methods that name something of a server's.
var naming = []string{methodCall, methodGetPrompt, methodRead, methodSubscribe, methodComplete}

// isAudited reports whether a method asks a server to do something. The others
// open a session, keep it, or list.
func isAudited(method string) bool {
	return !isQuiet(method) && method != methodInitialize && method != methodDiscover && method != methodSetLevel && method != methodListen
}

func followsUp(method string) bool {
	return method == methodUnsubscribe || slices.Contains([]string{"tasks/get", "tasks/result", "tasks/cancel", "tasks/update", methodListTasks}, method)
}

// subjectOf returns what a request uses, and its arguments. A request that has no
// field for those is its own arguments.
func subjectOf(method string, params rawjson.Object) (_ tenants.Kind, name string, args rawjson.Value) {
	switch method {
	case methodCall:
		return tenants.Tools, rawjson.Text(params.Get("name")), params.Get("arguments")
	case methodGetPrompt:
		return tenants.Prompts, rawjson.Text(params.Get("name")), params.Get("arguments")
	}
	args = params.Without("_meta", "requestState", "inputResponses").Value()
	switch {
	case method == methodRead || method == methodSubscribe:
		return tenants.Resources, rawjson.Text(params.Get("uri")), args
	case method == methodComplete && rawjson.Text(params.Get("ref", "type")) == "ref/prompt":
		return tenants.Prompts, rawjson.Text(params.Get("ref", "name")), args
	case method == methodComplete:
		return tenants.Resources, rawjson.Text(params.Get("ref", "uri")), args
	}
	return "", "", args
}

// checkShape refuses a request that a lenient server would read as something that
// policy didn't: JavaScript takes ["name"] for "name", and some routers ignore case.
func (c *call) checkShape() (refusal *message) {
	method := c.m.method
	for _, known := range naming {
		if method != known && strings.EqualFold(strings.Trim(method, " \t\r\n/\x00"), known) {
			return failf(codeNoMethod, "The method %q must be spelled %q.", method, known)
		}
	}
	if method != methodCall && method != methodGetPrompt {
		return nil
	}
	if c.params.Get("name").Kind() != '"' {
		return failf(codeInvalidParams, "name must be a string.")
	}
	if args := c.params.Get("arguments"); args != nil && args.Kind() != '{' && args.Kind() != 'n' {
		return failf(codeInvalidParams, "arguments must be an object.")
	}
	return nil
}

// may reports whether the caller's key covers something of a server's.
func (from caller) may(route catalog.Route, kind tenants.Kind, name string) bool {
	return from.grant.Covers(kind, route.Name, name) &&
		(kind != tenants.Tools || !from.grant.ReadOnly() || from.space.config.Policy.Tool(route, name).Confirmed)
}

// checkScope answers the same whether or not the server has what is named.
func (c *call) checkScope(route catalog.Route, kind tenants.Kind, name string) (refusal *message) {
	switch {
	case !c.grant.Partial() || followsUp(c.m.method):
	case kind == "":
		// Nobody can say which tools or resources a server's own method reaches.
		return failf(codeNoMethod, "This key is limited to some of a server's tools, prompts or resources, so it may not use the method %.100q.", c.m.method)
	case !c.may(route, kind, name):
		return failf(codeInvalidParams, "There is no %s %.200q that this key may use.", strings.TrimSuffix(string(kind), "s"), name)
	}
	return nil
}

// mayWatch is police for one resource of a subscriptions/listen, which can't be held.
func (c *call) mayWatch(route catalog.Route, uri string) bool {
	current, args := c.space.config.Policy.Current(c.space.tenantID), rawjson.Set(nil, rawjson.Quote(uri), "uri")
	_, sensitive := current.Scan(policy.ToServer, route.Name, "", args, new(policy.Findings))
	return !sensitive && c.may(route, tenants.Resources, uri) && current.Decide(c.input(route, methodSubscribe, uri, args)).Effect == policy.Allow
}

// inScope returns the entries of a server's list that the caller may use.
func (from caller) inScope(route catalog.Route, list mcp.List, entries []rawjson.Value) []rawjson.Value {
	if !from.grant.Partial() {
		return entries
	}
	return slices.DeleteFunc(slices.Clone(entries), func(entry rawjson.Value) bool {
		return !from.may(route, tenants.Kind(list.Capability), rawjson.Text(rawjson.Get(entry, nameField(list))))
	})
}

// mayBeInstructed reports whether a server's instructions are for the caller. They are
// if it may call one of the server's tools, or its lists name a prompt or a resource there.
func (from caller) mayBeInstructed(route catalog.Route) bool {
	if !from.grant.Partial() {
		return true
	}
	for _, list := range mcp.Lists {
		kind := tenants.Kind(list.Capability)
		for entry := range route.Pins.Entries(list) {
			if (kind == tenants.Tools || from.grant.Limits(kind)) && from.may(route, kind, rawjson.Text(rawjson.Get(entry, nameField(list)))) {
				return true
			}
		}
	}
	return false
}

// scopeHello is mayBeInstructed for a server's own URL.
func (c *call) scopeHello(reply *message) *message {
	if c.m.method != methodInitialize && c.m.method != methodDiscover || reply.result == nil || c.combined || c.mayBeInstructed(c.route) {
		return reply
	}
	return reply.withBody(slices.DeleteFunc(rawjson.Parse(reply.result), func(m rawjson.Member) bool { return strings.EqualFold(m.Name, "instructions") }).Value())
}

// scopeList takes out of a list at a server's own URL what the caller may not use.
func (c *call) scopeList(reply *message) *message {
	i := slices.IndexFunc(mcp.Lists, func(list mcp.List) bool { return list.Method == c.m.method })
	if i < 0 || reply.result == nil || c.combined || !c.grant.Partial() {
		return reply
	}
	list, result := mcp.Lists[i], rawjson.Parse(reply.result)
	if result.Get("cacheScope") != nil {
		result = result.Set(rawjson.Quote("private"), "cacheScope") // It is no longer the same for every key.
	}
	return reply.withBody(result.Set(rawjson.Array(c.inScope(c.route, list, rawjson.Elements(result.Get(list.Field)))), list.Field).Value())
}

func isSampling(method string) bool { return strings.EqualFold(method, methodSample) }

func samplingOff(server string) *message {
	return failf(codeDenied, "Sampling is off for server %q. An admin can switch it on in the server's settings.", server)
}

// asksForSampling looks in a stateless result, under every spelling that a client might read.
func asksForSampling(result rawjson.Value) bool {
	if !bytes.Contains(result, []byte("/")) && !bytes.Contains(result, []byte(`\u`)) {
		return false
	}
	for _, member := range rawjson.Parse(result) {
		if !strings.EqualFold(member.Name, "inputRequests") {
			continue
		}
		for _, input := range rawjson.Parse(member.Value) {
			if slices.ContainsFunc(rawjson.Parse(input.Value), func(m rawjson.Member) bool {
				return strings.EqualFold(m.Name, "method") && isSampling(rawjson.Text(m.Value))
			}) {
				return true
			}
		}
	}
	return false
}
