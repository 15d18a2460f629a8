package build

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/upstream"
	"bulkhead/servers/binding"
	"bulkhead/servers/pins"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// TemplateOf returns what the runtime needs to make copies of a version, once bind
// has added its secrets.
func TemplateOf(v store.Version) sandbox.Template {
	env := map[string]string{}
	for _, set := range []map[string]string{v.Installed.Env, v.Settings.Env} {
		for name, value := range set {
			env[name] = value
		}
	}
	args := v.Settings.Args
	if len(args) == 0 {
		args = v.Installed.DefaultArgs
	}
	var rehearsed int
	if v.Pins != nil {
		rehearsed = v.Pins.Rehearsed
	}
	return sandbox.Template{
		Rehearsal: pins.RehearsalOf(rehearsed),
		OwnRoot:   v.Installed.OwnRoot,
		Layers:    v.Installed.Layers(),
		Mounts:    v.Installed.Mounts,
		Limits:    v.Settings.Limits,
		Process: sandbox.Process{
			Argv: append(append([]string{}, v.Installed.Argv...), args...), Env: env,
			Dir: v.Installed.Dir, User: v.Installed.User, NoSubprocesses: !v.Settings.Subprocesses,
		},
		Runtime:      v.Installed.Runtime,
		BeforeStart:  v.Settings.Snapshot == spec.SnapshotBeforeStart,
		PerCall:      v.Installed.Runtime == sandbox.Wasm && v.Settings.Isolation == spec.IsolationCall,
		Port:         uint16(v.Settings.Transport.Port),
		DataMB:       v.Settings.Data.Size(),
		StartSeconds: v.Settings.Timeouts.StartSeconds,
	}
}

// EndpointOf takes a template whose secrets are bound.
func EndpointOf(t sandbox.Template, transport spec.Transport) upstream.Endpoint {
	e := upstream.Endpoint{SSE: transport.Type == spec.TransportSSE, Port: t.Port}
	switch {
	case t.Runtime == spec.RemoteRuntime:
		e.URL, e.Headers = t.Process.Argv[1], t.Process.Argv[2:]
	case e.SSE:
		e.URL = fmt.Sprintf("http://127.0.0.1:%d%s", t.Port, cmp.Or(transport.Path, "/sse"))
	case t.Port != 0:
		e.URL = fmt.Sprintf("http://127.0.0.1:%d%s", t.Port, cmp.Or(transport.Path, "/mcp"))
	}
	return e
}

// launch starts a copy of a template that does not serve yet, which the caller destroys.
func (s *Builder) launch(ctx context.Context, tenantID string, t sandbox.Template, transport spec.Transport, whom nodes.For) (_ *upstream.Conn, err error) {
	e, config := EndpointOf(t, transport), upstream.Config{Patience: max(s.AnswerTimeout, t.StartLimit(0))}
	if e.Remote() {
		config.Transport = s.Runtime.Transport(tenantID, "", whom)
	} else if config.Sandbox, err = s.Runtime.Launch(ctx, tenantID, t, whom); err != nil {
		return nil, err
	}
	return upstream.Open(upstream.State{Endpoint: e}, config)
}

// Try lists what a version presents when each of its secrets is made up.
func (s *Builder) Try(ctx context.Context, tenantID string, v store.Version, log *Log, whom nodes.For) (*pins.Pins, error) {
	template := TemplateOf(v)
	template.BeforeStart, template.Process.Env = true, maps.Clone(template.Process.Env)
	for _, b := range v.Settings.Secrets {
		if b.Env != "" {
			template.Process.Env[b.Env] = binding.MadeUp
		}
	}
	launch := func(ctx context.Context) (*upstream.Conn, error) {
		return s.launch(ctx, tenantID, template, v.Settings.Transport, whom)
	}
	_, pins, err := s.inspector(template, log, launch).inspect(ctx)
	return pins, err
}
