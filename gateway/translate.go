package gateway

import (
	"slices"
	"strconv"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/revisions"
)

// describingKeys are those with which a stateless request describes its client.
var describingKeys = []string{revisions.MetaRevision, revisions.MetaClient, revisions.MetaCapabilities, revisions.MetaLogLevel}

// translateRequest puts a request's _meta in the process's era.
func (p *process) translateRequest(c *call, params rawjson.Object) (_ rawjson.Object, differs bool) {
	if p.verbatim {
		return params, false
	}
	meta := rawjson.Parse(params.Get("_meta"))
	switch {
	case p.stateless && c.session.stateless() && !p.single:
		return params, false
	case p.stateless:
		return params.Set(c.client.describe(meta).Value(), "_meta"), true
	}
	// A server of both eras would take these keys as a change of era.
	plain := meta.Without(describingKeys...)
	switch {
	case len(plain) == len(meta):
		return params, false
	case len(plain) == 0:
		return params.Without("_meta"), true
	}
	return params.Set(plain.Value(), "_meta"), true
}

// describe adds a client to _meta. It takes no tasks, which could not be followed up.
func (c client) describe(meta rawjson.Object) rawjson.Object {
	meta = meta.Without(describingKeys...).Set(rawjson.Quote(revisions.Stateless), revisions.MetaRevision).
		Set(withoutTasks(rawjson.Parse(c.capabilities)).Value(), revisions.MetaCapabilities).Set(c.infoOrOurs(), revisions.MetaClient)
	if c.level != "" {
		meta = meta.Set(rawjson.Quote(c.level), revisions.MetaLogLevel)
	}
	return meta
}

// translateReply puts a reply in its client's era, and in the names of its URL.
func (p *process) translateReply(c *call, reply *message) *message {
	reply = c.session.qualified(c, p.server, reply)
	if p.stateless || !c.session.stateless() {
		return reply
	}
	if reply.result != nil {
		return reply.withBody(asStateless(rawjson.Parse(reply.result), c.m.method, c.info()).Value())
	}
	if reply.code() == codeNoResource {
		return reply.withBody(rawjson.Set(reply.failure, rawjson.Value(strconv.Itoa(codeInvalidParams)), "code"))
	}
	return reply
}

// info is the name under which a call's URL answers.
func (c *call) info() rawjson.Value {
	if c.combined {
		return combinedInfo
	}
	return target{route: c.route}.info()
}

// asStateless adds what the stateless revision requires of a result. With no hint
// from the server, nothing may be cached, and nothing shared between keys.
func asStateless(result rawjson.Object, method string, info rawjson.Value) rawjson.Object {
	fill := func(value rawjson.Value, path ...string) {
		if result.Get(path[0], path[1:]...) == nil {
			result = result.Set(value, path...)
		}
	}
	fill(rawjson.Quote("complete"), "resultType")
	fill(info, "_meta", revisions.MetaServer)
	isList := slices.ContainsFunc(mcp.Lists, func(list mcp.List) bool { return list.Method == method })
	if (isList || method == methodRead || method == methodDiscover) && result.Get("inputRequests") == nil {
		fill(rawjson.Value("0"), "ttlMs")
		result = result.Set(rawjson.Quote("private"), "cacheScope")
	}
	return result
}
