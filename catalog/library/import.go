package library

import (
	"slices"
	"strings"

	"bulkhead/catalog"
	"bulkhead/catalog/draft"
	"bulkhead/catalog/importer"
)

// Import is importer.Parse, with what the built-in entries know added to each server.
func Import(data []byte) (importer.Result, error) {
	result, err := importer.Parse(data)
	for i := range result.Servers {
		complete(&result.Servers[i].Draft)
	}
	return result, err
}

// complete gives a known package its hosts, which no client's file has, and warns of
// one that is nearly known.
func complete(d *draft.Draft) {
	def := &d.Definition
	d.Warnings = append(d.Warnings, catalog.TypoWarnings(def.Source, Packages(def.Source.Type))...)
	for _, entry := range Builtin() {
		known := entry.Definition
		if known.Source.Type != def.Source.Type || known.Source.PackageName() != def.Source.PackageName() || len(def.Egress.Allow) > 0 {
			continue
		}
		// The whole internet is for a person to grant.
		if len(known.Egress.OpenInternet()) == 0 {
			def.Egress.Allow = slices.Clone(known.Egress.Allow)
		}
		for _, binding := range def.Secrets {
			own := slices.IndexFunc(d.Fields, func(f draft.Field) bool { return f.Name == binding.Secret })
			theirs := slices.IndexFunc(entry.Fields, func(f draft.Field) bool { return f.Name == binding.Env })
			if own >= 0 && theirs >= 0 && !strings.Contains(strings.Join(entry.Fields[theirs].Hosts, ""), "${") {
				d.Fields[own].Hosts = slices.Clone(entry.Fields[theirs].Hosts)
			}
		}
	}
}

// Preview is what an import would create. It is the output of a dry run.
type Preview struct {
	Servers []catalog.Definition `json:"servers"`
	// Fields are what each server asks for, by its name.
	Fields   map[string][]draft.Field `json:"fields"`
	Warnings []string                 `json:"warnings"`
}

// PreviewOf describes an import.
func PreviewOf(result importer.Result) Preview {
	preview := Preview{Servers: []catalog.Definition{}, Fields: map[string][]draft.Field{}, Warnings: result.Warnings()}
	for _, server := range result.Servers {
		def := server.Preview()
		preview.Servers, preview.Fields[def.Name] = append(preview.Servers, def), server.Fields
		for _, field := range server.Fields {
			if field.Found && len(field.Hosts) == 0 && def.Source.Type != catalog.SourceRemote {
				preview.Warnings = append(preview.Warnings, def.Name+": The hosts of the secret "+draft.SecretName(def.Name, field.Name)+
					" are not known, so the server gets its value. Store it again with its hosts to have it brokered.")
			}
		}
	}
	return preview
}
