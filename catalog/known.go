package catalog

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"bulkhead/runtime/sandbox"
	"bulkhead/servers/spec"
)

// Known is the entries that say how their packages are best run, the first for each counting.
// A registry's are not among them, since nobody here has looked at those.
type Known []Entry

// Known returns the approved entries, the operator's and the built-in ones.
func (c *Catalog) Known(ctx context.Context) (Known, error) {
	var known Known
	for _, table := range []string{approvedTable, entriesTable} {
		entries, err := read(c.db.WithContext(ctx).Table(table).Where("origin = ?", OriginOperator).Order("id"), "summary")
		if err != nil {
			return nil, err
		}
		known = append(known, entries...)
	}
	return append(known, Builtin()...), nil
}

func (k Known) find(source spec.Source) (Entry, bool) {
	i := slices.IndexFunc(k, func(e Entry) bool {
		theirs := e.Definition.Source
		return source.Package != "" && theirs.Type == source.Type && theirs.PackageName() == source.PackageName()
	})
	if i < 0 {
		return Entry{}, false
	}
	return k[i], true
}

// Advice is what to tell whoever adds a package that the catalog has.
type Advice struct {
	// Applied says what the definition got from the catalog, and Warning what it lacks. Either may be empty.
	Applied, Warning string
}

// Complete gives a definition the settings of its package's entry, for each field that has
// its default and is not among those given. One that states its isolation or its data
// folder is taken as it is.
func (k Known) Complete(def *spec.Definition, given []string) (advice Advice) {
	entry, found := k.find(def.Source)
	if !found {
		return advice
	}
	if !slices.Contains(given, "isolation") && !slices.Contains(given, "data") {
		if got := inherit(def, entry.Definition, given); len(got) > 0 {
			advice.Applied = fmt.Sprintf("The catalog has this package as %q, so the server gets %s.", entry.ID, strings.Join(got, "; "))
		}
	}
	known := entry.Definition
	if known.Data != nil && def.Data == nil {
		advice.Warning = fmt.Sprintf("The catalog's entry %q has a data folder. This server has none, so it forgets what it stores when its sandbox ends.", entry.ID)
	}
	for _, name := range dataVariables(known) {
		if def.Data != nil && !inData(def.Env[name]) {
			advice.Warning = fmt.Sprintf("The catalog's entry %q sets %s to %s. This server doesn't point it at its data folder, so it forgets what it stores when its sandbox ends.", entry.ID, name, known.Env[name])
		}
	}
	return advice
}

func inData(path string) bool { return sandbox.Within(path, sandbox.DataDir) }

// dataVariables are those that point a server at its data folder.
func dataVariables(def spec.Definition) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(def.Env)), func(name string) bool { return def.Data == nil || !inData(def.Env[name]) })
}

func hasBlank(text string) bool { return strings.Contains(text, "${") }

// inherit returns a phrase for each setting that def took. The whole internet, and the use
// of a client's model, are for a person to grant.
func inherit(def *spec.Definition, known spec.Definition, given []string) (got []string) {
	usual := spec.NewDefinition()
	// take copies a field, given as pointers to it in def, known and usual.
	take := func(name string, own, theirs, unset any, phrase string, args ...any) {
		if !slices.Contains(given, name) && reflect.DeepEqual(own, unset) && !reflect.DeepEqual(theirs, unset) {
			reflect.ValueOf(own).Elem().Set(reflect.ValueOf(theirs).Elem())
			got = append(got, fmt.Sprintf(phrase, args...))
		}
	}
	take("isolation", &def.Isolation, &known.Isolation, &usual.Isolation, "the isolation %q", known.Isolation)
	coversData := func(m spec.Mount) bool { return inData(m.Path) }
	if known.Data != nil && !slices.ContainsFunc(def.Mounts, coversData) {
		take("data", &def.Data, new(new(*known.Data)), &usual.Data, "a data folder of %d MB", known.Data.SizeMB)
	}
	if len(known.Args) > 0 && !slices.ContainsFunc(known.Args, hasBlank) && len(def.Args) == 0 && !slices.Contains(given, "args") {
		def.Args, got = slices.Clone(known.Args), append(got, fmt.Sprintf("the arguments %q", known.Args))
	}
	for _, name := range slices.Sorted(maps.Keys(known.Env)) {
		_, set := def.Env[name]
		if value := known.Env[name]; !set && !hasBlank(value) && !slices.ContainsFunc(def.Secrets, func(b spec.Binding) bool { return b.Env == name }) {
			def.Env[name], got = value, append(got, name+"="+value)
		}
	}
	if !slices.Contains(given, "egress") && takeHosts(def, known) {
		got = append(got, "the hosts "+strings.Join(def.Egress.Allow, ", "))
	}
	take("private", &def.Private, &known.Private, &usual.Private, "the label Private")
	take("subprocesses", &def.Subprocesses, &known.Subprocesses, &usual.Subprocesses, "no leave to start other programs")
	take("transport", &def.Transport, &known.Transport, &usual.Transport, "the transport %q", known.Transport.Type)
	take("limits", &def.Limits, &known.Limits, &usual.Limits, "the entry's limits")
	if !known.Build.IsZero() && def.Build.IsZero() && len(known.Build.Registries) == 0 && !slices.Contains(given, "build") {
		def.Build, got = known.Build, append(got, "the entry's system packages and set-up commands")
	}
	return got
}

func takeHosts(def *spec.Definition, known spec.Definition) (taken bool) {
	if taken = len(def.Egress.Allow) == 0 && len(known.Egress.Allow) > 0 && len(known.Egress.OpenInternet()) == 0; taken {
		def.Egress.Allow = slices.Clone(known.Egress.Allow)
	}
	return taken
}
