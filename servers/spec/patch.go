package spec

import (
	"bytes"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/jsondoc"
	"bulkhead/internal/rawjson"
)

// Patched returns a definition with a JSON merge patch applied, which ParseObject has read.
func Patched(old Definition, patch []byte, fields map[string]jsontext.Value) (Definition, error) {
	def, err := Merged(old, patch, fields)
	if err != nil {
		return def, err
	}
	return def, def.Validate()
}

// Merged is Patched without Validate.
func Merged(old Definition, patch []byte, fields map[string]jsontext.Value) (Definition, error) {
	// The stored files are not written out to be read again.
	shown := old.WithoutFiles()
	shown.Mounts = nil
	stored := jsondoc.Encode(shown)
	def, _, err := ReadDefinition(appendMerged(make([]byte, 0, len(stored)+len(patch)), stored, bytes.TrimSpace(patch)))
	if err != nil {
		return def, err
	}
	if fields["mounts"] == nil {
		def.Mounts = old.Mounts
	}
	if fields["source"].Kind() != 'n' {
		changes := membersOf(fields["source"])
		def.Source.Files = withKept(def.Source.Files, old.Source.Files, changes["files"])
		def.Source.FilesBase64 = withKept(def.Source.FilesBase64, old.Source.FilesBase64, changes["files_base64"])
		if changes["module_base64"] == nil {
			def.Source.ModuleBase64 = old.Source.ModuleBase64
		}
		if changes["bundle_base64"] == nil {
			def.Source.BundleBase64 = old.Source.BundleBase64
		}
	}
	return def, nil
}

// withKept adds to the files that a patch set those of old that it doesn't mention.
func withKept(set, old map[string]string, patch jsontext.Value) map[string]string {
	if patch.Kind() == 'n' || len(old) == 0 {
		return set
	}
	files, mentioned := maps.Clone(old), membersOf(patch)
	maps.DeleteFunc(files, func(name, _ string) bool { return mentioned[name] != nil })
	maps.Copy(files, set)
	return files
}

// appendMerged is RFC 7396's MergePatch. Libraries for it copy a value once for each object
// that it is in, and these may be 96 MiB.
func appendMerged(out []byte, target, patch jsontext.Value) []byte {
	if patch == nil {
		return append(out, target...)
	}
	if patch.Kind() != '{' {
		return append(out, patch...)
	}
	members, changes := membersOf(target), membersOf(patch)
	names := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(members)), maps.Keys(changes)))))
	out = append(out, '{')
	for i, name := range slices.DeleteFunc(names, func(name string) bool { return changes[name].Kind() == 'n' }) {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendMerged(append(append(out, rawjson.Quote(name)...), ':'), members[name], changes[name])
	}
	return append(out, '}')
}
