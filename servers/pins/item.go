package pins

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
)

// Kind is a sort of thing that is pinned.
type Kind string

// The kinds.
const (
	KindTool         Kind = "tool"
	KindPrompt       Kind = "prompt"
	KindInstructions Kind = "instructions"
	// KindProvenance is no definition, but a change of where a version comes from, which is reviewed with them.
	KindProvenance Kind = "provenance"
)

// PinnedLists are the lists whose entries are pinned. Resources are data, and come and go.
var PinnedLists = map[mcp.List]Kind{mcp.Tools: KindTool, mcp.Prompts: KindPrompt}

// Subject is what an Item defines. Instructions have no name.
type Subject struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

// Item is one definition that a server presents to a model.
type Item struct {
	Subject
	// Digest covers every field of Body, known or not, as Meaning writes it.
	Digest string
	Body   rawjson.Value
}

// NewItem takes a list's entry, or the value of "instructions".
func NewItem(kind Kind, body rawjson.Value) Item {
	digest := sha256.Sum256(append([]byte(kind+"\n"), Meaning(kind, body)...))
	return Item{Subject{kind, rawjson.Text(rawjson.Get(body, "name"))}, hex.EncodeToString(digest[:]), body}
}

// Outline lays its meaning out, so that two differ only where their digests do.
func (i Item) Outline() string { return Outline(Meaning(i.Kind, i.Body)) }

// Tool is all of one tool's definitions, for any kind of client.
type Tool struct {
	// Forms are their distinct meanings, in order, which Digest covers.
	Forms  []rawjson.Value
	Digest string
}

// Tools returns the pinned tools by name. Nil has none.
func (p *Pins) Tools() map[string]Tool {
	forms := map[string][]string{}
	for entry := range p.Entries(mcp.Tools) {
		name := mcp.Tools.NameOf(entry)
		forms[name] = append(forms[name], string(Meaning(KindTool, entry)))
	}
	tools := make(map[string]Tool, len(forms))
	for name, all := range forms {
		all = slices.Compact(slices.Sorted(slices.Values(all)))
		digest := sha256.Sum256([]byte(strings.Join(all, "\n")))
		tool := Tool{Digest: hex.EncodeToString(digest[:])}
		for _, form := range all {
			tool.Forms = append(tool.Forms, rawjson.Value(form))
		}
		tools[name] = tool
	}
	return tools
}

// IsBlank reports whether a value of "instructions" says nothing.
func IsBlank(instructions rawjson.Value) bool {
	return instructions == nil || instructions.Kind() == 'n' || string(instructions) == `""`
}

// Items returns each distinct definition that any client was shown, in the server's order.
func (p *Pins) Items() (items []Item) {
	if p == nil {
		return nil
	}
	seen := map[string]bool{}
	add := func(kind Kind, body []byte) {
		if item := NewItem(kind, body); !seen[item.Digest] {
			items, seen[item.Digest] = append(items, item), true
		}
	}
	for _, offer := range []*Offer{p.Handshake, p.Stateless} {
		if offer == nil {
			continue
		}
		if text := rawjson.Get(rawjson.Value(offer.Hello), "instructions"); !IsBlank(text) {
			add(KindInstructions, text)
		}
		all := []Lists{offer.Lists}
		for _, name := range slices.Sorted(maps.Keys(offer.Variants)) {
			all = append(all, offer.Variants[name])
		}
		for _, list := range []mcp.List{mcp.Tools, mcp.Prompts} {
			for _, lists := range all {
				for _, entry := range lists[list.Field] {
					add(PinnedLists[list], entry)
				}
			}
		}
	}
	return items
}

// Digests returns those of a subject's definitions in the pins, for any client.
func (p *Pins) Digests(subject Subject) []string {
	if p == nil {
		return nil
	}
	return p.BySubject()[subject]
}

// BySubject returns the digests of every subject. The caller must not change them.
func (p *Pins) BySubject() map[Subject][]string {
	p.indexing.Do(func() {
		p.index = map[Subject][]string{}
		for _, item := range p.Items() {
			p.index[item.Subject] = append(p.index[item.Subject], item.Digest)
		}
	})
	return p.index
}
