package published

import (
	"bytes"
	"maps"
	"slices"

	"bulkhead/internal/jsondoc"
	"bulkhead/servers/spec"
)

// Fill gives def the operator's value of each field that its author left out.
func Fill(def *spec.Definition, offered spec.Definition, leftOut func(field string) bool) {
	for field, take := range map[string]func(){
		"args": func() { def.Args = offered.Args }, "env": func() { def.Env = offered.Env },
		"transport": func() { def.Transport = offered.Transport }, "isolation": func() { def.Isolation = offered.Isolation },
		"snapshot": func() { def.Snapshot = offered.Snapshot }, "pool": func() { def.Pool = offered.Pool },
		"limits": func() { def.Limits = offered.Limits }, "timeouts": func() { def.Timeouts = offered.Timeouts },
		"data": func() { def.Data = offered.Data }, "egress": func() { def.Egress = offered.Egress },
		"secrets": func() { def.Secrets = offered.Secrets }, "pinning": func() { def.Pinning = offered.Pinning },
		"previews": func() { def.Previews = offered.Previews }, "disabled_tools": func() { def.DisabledTools = offered.DisabledTools },
		"sampling": func() { def.Sampling = offered.Sampling }, "subprocesses": func() { def.Subprocesses = offered.Subprocesses },
		"private": func() { def.Private = offered.Private }, "boundary": func() { def.Boundary = offered.Boundary },
		"signed_tools": func() { def.SignedTools = offered.SignedTools },
	} {
		if leftOut(field) {
			take()
		}
	}
}

// Carry takes a tenant's settings from one published version to another. What the tenant has
// changed stays, and the rest follows the operator. The isolation and the data folder stay in any
// case, since they decide whose data a sandbox finds.
func Carry(def *spec.Definition, from, to spec.Settings) {
	follow(&def.Args, from.Args, to.Args)
	follow(&def.Transport, from.Transport, to.Transport)
	follow(&def.Snapshot, from.Snapshot, to.Snapshot)
	follow(&def.Limits, from.Limits, to.Limits)
	follow(&def.Subprocesses, from.Subprocesses, to.Subprocesses)
	follow(&def.SignedTools, from.SignedTools, to.SignedTools)
	follow(&def.Timeouts.StartSeconds, from.Timeouts.StartSeconds, to.Timeouts.StartSeconds)
	if def.Data == nil && from.Data == nil {
		def.Data = to.Data
	}

	env := map[string]string{}
	maps.Copy(env, def.Env)
	maps.DeleteFunc(env, func(name, value string) bool { was, had := from.Env[name]; return had && was == value })
	for name, value := range to.Env {
		_, own := env[name]
		_, had := from.Env[name]
		if _, kept := def.Env[name]; !own && (kept || !had) {
			env[name] = value
		}
	}
	def.Env = env

	// A tenant's secret has a name of its own, so a binding is known by where it goes.
	has := func(list []spec.Binding, b spec.Binding) bool {
		return slices.ContainsFunc(list, func(o spec.Binding) bool { return o.Env == b.Env && o.Arg == b.Arg && o.File == b.File })
	}
	def.Secrets = slices.DeleteFunc(slices.Clone(def.Secrets), func(b spec.Binding) bool { return has(from.Secrets, b) && !has(to.Secrets, b) })
	for _, b := range to.Secrets {
		if _, set := env[b.Env]; !set && !has(from.Secrets, b) && !has(def.Secrets, b) {
			def.Secrets = append(def.Secrets, b)
		}
	}
	for _, b := range def.Secrets {
		delete(env, b.Env)
	}
}

func follow[T any](own *T, from, to T) {
	if same(*own, from) {
		*own = to
	}
}

// same takes an empty list for none, as stored settings do.
func same(a, b any) bool {
	text := func(value any) []byte {
		if encoded := jsondoc.Encode(value); string(encoded) != "[]" {
			return encoded
		}
		return []byte("null")
	}
	return bytes.Equal(text(a), text(b))
}

// StartsAlike reports whether two settings start the server in the same way, so that it presents the same definitions.
func StartsAlike(a, b spec.Settings) bool {
	return slices.Equal(a.Args, b.Args) && maps.Equal(a.Env, b.Env) && a.Transport == b.Transport && a.Subprocesses == b.Subprocesses && a.Snapshot == b.Snapshot
}
