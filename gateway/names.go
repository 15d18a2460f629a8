package gateway

import (
	"bytes"

	"bulkhead/internal/rawjson"
	"bulkhead/internal/toolname"
	"bulkhead/mcp"
)

const separator, uriSeparator = toolname.Separator, toolname.URISeparator

// nameField is the one by which a list's entries are asked for.
func nameField(list mcp.List) string {
	switch list {
	case mcp.Resources:
		return "uri"
	case mcp.Templates:
		return "uriTemplate"
	}
	return "name"
}

// qualifyEntry renames a list's entry. The name is "" for one that has none.
func qualifyEntry(server string, list mcp.List, entry rawjson.Value) (_ rawjson.Value, name string) {
	field := nameField(list)
	own := rawjson.Text(rawjson.Get(entry, field))
	if own == "" {
		return nil, ""
	}
	if name = server + uriSeparator + own; field == "name" {
		name = toolname.Qualify(server, own)
	}
	return rawjson.Set(entry, rawjson.Quote(name), field), name
}

// The places where a message names a resource or a task. "[]" is each element.
var (
	uriPlaces = [][]string{
		{"uri"}, {"contents", "[]", "uri"}, {"content", "[]", "uri"}, {"content", "[]", "resource", "uri"},
		{"messages", "[]", "content", "uri"}, {"messages", "[]", "content", "resource", "uri"},
		{"result", "content", "[]", "uri"}, {"result", "content", "[]", "resource", "uri"},
	}
	taskPlaces = [][]string{{"taskId"}, {"task", "taskId"}, {"_meta", metaRelatedTask, "taskId"}}
)

// qualified returns a server's message in the names of the URL that it leaves by.
// c is the call that it belongs to, if any.
func (s *session) qualified(c *call, server string, m *message) *message {
	if c != nil && !c.combined || c == nil && (s.stateless() || s.serverID != "") {
		return m
	}
	body, edited := m.params, false
	if m.kind == response {
		body = m.result
	}
	prefix := func(key, prefix string, places [][]string) {
		if !bytes.Contains(body, []byte(key)) {
			return
		}
		for _, place := range places {
			var found bool
			body, found = prefixAt(body, prefix, place)
			edited = edited || found
		}
	}
	prefix(`"uri"`, server+uriSeparator, uriPlaces)
	if prefix(`"taskId"`, server+separator, taskPlaces); !edited {
		return m
	}
	return m.withBody(body)
}

// prefixAt prefixes the strings at a place, and reports whether there are any.
func prefixAt(value rawjson.Value, prefix string, place []string) (_ rawjson.Value, found bool) {
	switch {
	case value == nil || len(place) == 0 && value.Kind() != '"':
	case len(place) == 0:
		return append(rawjson.Value(`"`+prefix), value[1:]...), true
	case place[0] == "[]":
		elements := rawjson.Elements(value)
		for i := range elements {
			var here bool
			elements[i], here = prefixAt(elements[i], prefix, place[1:])
			found = found || here
		}
		if found {
			return rawjson.Array(elements), true
		}
	default:
		if inner, found := prefixAt(rawjson.Get(value, place[0]), prefix, place[1:]); found {
			return rawjson.Set(value, inner, place[0]), true
		}
	}
	return value, false
}
