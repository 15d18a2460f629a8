package importer

import (
	"cmp"
	"slices"
	"strings"

	"bulkhead/catalog/bundle"
	"bulkhead/catalog/draft"
	"bulkhead/servers/spec"
)

// serverKeys are those under which clients keep their servers, at any depth of their settings.
var serverKeys = []string{"mcpServers", "mcp_servers", "context_servers", "mcp.servers", "amp.mcpServers"}

// urlKeys are what clients call a remote server's address.
var urlKeys = []string{"url", "serverUrl", "httpUrl"}

func isClientEntry(n *node) bool {
	return n.get("command").is('"') || n.get("command").is('[') || n.get("command").get("path") != nil || n.get(urlKeys...).is('"')
}

// document finds the servers in one value, whatever its format.
func (c *collector) document(root *node) {
	before := c.entries
	if c.search(root, nil, true); c.entries > before {
		return
	}
	// With no key that says so, it is one entry or a map of them.
	if isClientEntry(root) {
		c.addEntry(root.str("name"), root, func(b *builder) error { return b.client(root, nil) })
	} else if slices.ContainsFunc(root.items, isClientEntry) {
		c.clients(root, nil)
	}
}

// search looks in n. inputs are VS Code's, from the nearest object that has any. top says
// that "servers" and "mcp" can mean nothing else here.
func (c *collector) search(n, inputs *node, top bool) {
	if c.single(n) {
		return
	}
	for _, item := range n.list() {
		c.search(item, inputs, top)
	}
	inputs = cmp.Or(n.get("inputs"), inputs)
	for key, value := range n.members {
		entries := slices.ContainsFunc(value.items, isClientEntry)
		switch {
		case slices.Contains(serverKeys, key) || top && key == "servers" && (entries || value.is('{')) || top && key == "mcp" && entries:
			c.clients(value, inputs)
		case top && key == "registry" && value.is('{'):
			for name, entry := range value.members {
				c.addEntry(name, entry, func(b *builder) error { return b.dockerEntry(entry) })
			}
		default:
			c.search(value, inputs, key == "mcp")
		}
	}
}

// single reads n if it is a document about one server.
func (c *collector) single(n *node) bool {
	name := n.str("name")
	switch {
	case name == "":
		return false
	case n.get("source").str("type") != "" && n.get("about") == nil:
		c.add(name, func(b *builder) error { return b.own(n) })
	case n.get("server").get("mcp_config") != nil || n.get("manifest_version", "dxt_version") != nil && n.get("server") != nil:
		c.addEntry(name, n, func(b *builder) error {
			manifest, err := bundle.ParseManifest(n.json())
			if err != nil {
				return cannot("The bundle %v.", err)
			}
			return b.bundle(manifest, nil)
		})
	case n.get("packages", "remotes").is('[') || strings.Contains(name, "/") && name[0] != '@' && n.get("description") != nil && n.get("version", "version_detail") != nil:
		c.addEntry(name, n, func(b *builder) error { return b.serverJSON(n) })
	case n.get("image").is('"') || n.get("remote").get("url") != nil || n.get("about") != nil && n.get("type") != nil:
		c.addEntry(name, n, func(b *builder) error { return b.dockerEntry(n) })
	default:
		return false
	}
	return true
}

// clients reads a map of entries by name, or a list of entries that have one.
func (c *collector) clients(entries, inputs *node) {
	for i, entry := range entries.items {
		name := entry.str("name")
		if entries.is('{') {
			name = entries.keys[i]
		}
		if entry.is('{') || !strings.HasPrefix(name, "$") && !strings.HasPrefix(name, "//") {
			c.addEntry(name, entry, func(b *builder) error { return b.client(entry, inputs) })
		}
	}
}

// own reads one of Bulkhead's own definitions. Its secrets become fields.
func (b *builder) own(n *node) (err error) {
	if b.Definition, b.Given, err = spec.ReadDefinition(n.json()); err != nil {
		return err
	}
	if err := b.Definition.Validate(); err != nil {
		return err
	}
	for i, binding := range b.Definition.Secrets {
		name := strings.TrimPrefix(binding.Secret, b.Definition.Name+".")
		b.Definition.Secrets[i].Secret = b.field(draft.Field{Name: name, Secret: true, Required: !binding.Optional}).Name
	}
	return nil
}
