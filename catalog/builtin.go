package catalog

import (
	_ "embed" // For builtinYAML.
	"fmt"
	"sync"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"

	"bulkhead/catalog/draft"
	"bulkhead/servers/spec"
)

//go:embed builtin.yaml
var builtinYAML []byte

// Builtin returns the entries that come with Bulkhead. The caller must not change them.
var Builtin = sync.OnceValue(func() []Entry {
	var documents []any
	if err := yaml.Unmarshal(builtinYAML, &documents); err != nil {
		panic(fmt.Sprintf("catalog: builtin.yaml: %v", err))
	}
	entries := make([]Entry, len(documents))
	for i, document := range documents {
		entries[i] = Entry{Origin: OriginBuiltin, Draft: draft.Draft{Definition: spec.NewDefinition(), Fields: []draft.Field{}}}
		encoded, err := json.Marshal(document)
		if err == nil {
			err = json.Unmarshal(encoded, &entries[i], json.RejectUnknownMembers(true))
		}
		if err != nil {
			panic(fmt.Sprintf("catalog: entry %d of builtin.yaml: %v", i+1, err))
		}
		entries[i].Definition.Name = entries[i].ID
	}
	return entries
})

// Packages returns the names of the built-in entries' packages of one source type.
func Packages(sourceType string) (names []string) {
	for _, entry := range Builtin() {
		if source := entry.Definition.Source; source.Type == sourceType {
			names = append(names, source.PackageName())
		}
	}
	return names
}
