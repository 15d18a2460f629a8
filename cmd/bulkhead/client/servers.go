package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
	"bulkhead/sandboxes"
	"bulkhead/servers"
	"bulkhead/servers/build"
	"bulkhead/servers/spec"
)

type server struct {
	servers.Server
	URL             string `json:"mcp_url"`
	SharedSandboxes int    `json:"shared_sandboxes"`
}

func serverPath(name string) string { return "/servers/" + url.PathEscape(name) }

func serverCommands() *cobra.Command {
	parent := &cobra.Command{Use: "servers", Short: "List, add and manage a tenant's servers"}
	a := NewAPI(parent)
	named := func(use, short string, run func(cmd *cobra.Command, name string) error) *cobra.Command {
		return &cobra.Command{Use: use + " NAME", Short: short, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error { return run(cmd, args[0]) }}
	}
	parent.AddCommand(
		a.listCommand("List the servers", "/servers", "name", "status", "source.type", "resolved_version", "mcp_url"),
		a.addServerCommand(),
		named("get", "Show a server's status, address and tools", a.showServer),
		named("logs", "Show a server's build log, and its newest sandboxes' standard error", a.showLogs),
		named("rebuild", "Install a server again from its lock", func(cmd *cobra.Command, name string) error {
			if err := a.Do(cmd.Context(), http.MethodPost, serverPath(name)+"/rebuild", nil, nil); err != nil {
				return err
			}
			return a.awaitAndShow(cmd, name)
		}),
		a.deleteCommand("delete NAME", "Delete a server, its sessions and its data", "/servers/", "Deleted"),
		&cobra.Command{Use: "allow NAME HOST:PORT...", Short: "Let a server reach more hosts", Args: cobra.MinimumNArgs(2), RunE: a.allow},
	)
	return parent
}

func (a *API) deleteCommand(use, short, path, done string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
		if err := a.Do(cmd.Context(), http.MethodDelete, path+url.PathEscape(args[0]), nil, nil); err != nil {
			return err
		}
		return a.report(cmd, map[string]string{strings.ToLower(done): args[0]}, "%s %s.", done, args[0])
	}}
}

func (a *API) addServerCommand() *cobra.Command {
	var isolation string
	var allow, apt, env, secrets []string
	cmd := &cobra.Command{
		Use:   "add NAME npm:PACKAGE[@VERSION]|pypi:PACKAGE[@VERSION]|git:URL[#REF]|URL [-- ARGUMENT...]",
		Short: "Add a server, and wait for its build",
		Args:  cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			def := spec.NewDefinition()
			def.Name, def.Args, def.Isolation, def.Egress.Allow = args[0], args[2:], isolation, allow
			def.Build.Apt = apt
			if def.Source, err = parseSource(args[1]); err != nil {
				return err
			}
			if def.Source.Type == spec.SourceRemote {
				def.Transport.Type = spec.TransportHTTP
			}
			for i, pair := range slices.Concat(env, secrets) {
				name, value, ok := strings.Cut(pair, "=")
				switch {
				case !ok:
					return fmt.Errorf("--env takes NAME=VALUE and --secret takes VARIABLE=SECRET, but %q has no =", pair)
				case i < len(env):
					def.Env[name] = value
				default:
					def.Secrets = append(def.Secrets, spec.Binding{Env: name, Secret: value})
				}
			}
			// What is left out gets a default that fits the tenant's plan.
			stated := rawjson.Parse(encode(def)).Without("pool", "limits")
			if err := a.Do(cmd.Context(), http.MethodPost, "/servers", []byte(stated.Value()), nil); err != nil {
				return err
			}
			return a.awaitAndShow(cmd, def.Name)
		},
	}
	cmd.Flags().StringVar(&isolation, "isolation", spec.IsolationSession, "what gets a sandbox of its own: call, session, key, person or tenant")
	cmd.Flags().StringArrayVar(&allow, "allow", []string{}, "a HOST:PORT that it may reach (repeats)")
	cmd.Flags().StringSliceVar(&apt, "apt", nil, "a Debian package that it needs (repeats)")
	cmd.Flags().StringArrayVar(&env, "env", nil, "NAME=VALUE, stored as plain text (repeats)")
	cmd.Flags().StringArrayVar(&secrets, "secret", nil, "VARIABLE=SECRET, to give it a stored secret (repeats)")
	return cmd
}

func parseSource(text string) (spec.Source, error) {
	switch kind, rest, _ := strings.Cut(text, ":"); kind {
	case "https", "http":
		return spec.Source{Type: spec.SourceRemote, URL: text}, nil
	case spec.SourceGit:
		address, ref, _ := strings.Cut(rest, "#")
		return spec.Source{Type: kind, URL: address, Ref: ref}, nil
	case spec.SourceNPM, spec.SourcePyPI:
		source := spec.Source{Type: kind, Package: rest}
		if at := strings.LastIndex(rest, "@"); at > 0 { // At 0, it starts npm's scope.
			source.Package, source.Version = rest[:at], rest[at+1:]
		}
		return source, nil
	}
	return spec.Source{}, fmt.Errorf("%q must start with npm:, pypi:, git: or https:. For other sources, use bulkhead apply", text)
}

// await follows a server's build, and returns an error unless it ends ready.
func (a *API) await(ctx context.Context, name string, log io.Writer) error {
	for offset, done := int64(0), false; !done; {
		var logs struct{ Build build.LogChunk }
		if err := a.Do(ctx, http.MethodGet, fmt.Sprint(serverPath(name), "/logs?offset=", offset), nil, &logs); err != nil {
			return err
		}
		_, _ = io.WriteString(log, plaintext.Clean(logs.Build.Text))
		if offset, done = logs.Build.Next, logs.Build.Done; !done && pause(ctx) != nil {
			return ctx.Err()
		}
	}
	for {
		var s server
		switch err := a.Do(ctx, http.MethodGet, serverPath(name)+"?files=false", nil, &s); {
		case err != nil || s.Status == spec.Ready:
			return err
		case s.Status != spec.Building:
			return fmt.Errorf("%s is %s: %s", name, s.Status, plaintext.Clean(strings.TrimSpace(s.Error+"\n"+s.Stderr)))
		case pause(ctx) != nil:
			return ctx.Err()
		}
	}
}

func (a *API) awaitAndShow(cmd *cobra.Command, name string) error {
	if err := a.await(cmd.Context(), name, cmd.ErrOrStderr()); err != nil {
		return err
	}
	return a.showServer(cmd, name)
}

// get decodes a reply, and returns it as it came too.
func (a *API) get(ctx context.Context, path string, out any) (raw json.RawMessage, err error) {
	if err := a.Do(ctx, http.MethodGet, path, nil, &raw); err != nil {
		return nil, err
	}
	return raw, json.Unmarshal(raw, out)
}

func (a *API) showServer(cmd *cobra.Command, name string) error {
	var s server
	raw, err := a.get(cmd.Context(), serverPath(name)+"?files=false", &s)
	if err != nil {
		return err
	}
	var tools []string
	for _, tool := range s.Tools {
		tools = append(tools, tool.Name)
	}
	list := func(items []string) string { return cmp.Or(strings.Join(items, ", "), "none") }
	origin := ""
	if s.Provenance.IsVerified() {
		origin = "\nFrom:    " + s.Provenance.String()
	}
	return a.report(cmd, raw, "%s is %s\nURL:     %s\nTools:   %s\nReaches: %s%s", s.Name, strings.TrimSpace(string(s.Status)+". "+s.Error), s.URL, list(tools), list(s.Egress.Allow), origin)
}

func (a *API) showLogs(cmd *cobra.Command, name string) error {
	var logs struct {
		Build     build.LogChunk
		Sandboxes []sandboxes.Record
	}
	raw, err := a.get(cmd.Context(), serverPath(name)+"/logs", &logs)
	if err != nil {
		return err
	}
	text := "== Build\n" + logs.Build.Text
	for _, box := range slices.Backward(logs.Sandboxes) {
		text += fmt.Sprintf("\n== Sandbox %s, %s. %s\n%s", box.ID, box.State, box.EndReason, box.Stderr)
	}
	return a.report(cmd, raw, "%s", text)
}

func (a *API) allow(cmd *cobra.Command, args []string) error {
	var s server
	if _, err := a.get(cmd.Context(), serverPath(args[0])+"?files=false", &s); err != nil {
		return err
	}
	for _, rule := range args[1:] {
		if !slices.Contains(s.Egress.Allow, rule) {
			s.Egress.Allow = append(s.Egress.Allow, rule)
		}
	}
	if err := a.Do(cmd.Context(), http.MethodPatch, serverPath(args[0]), map[string]any{"egress": map[string]any{"allow": s.Egress.Allow}}, nil); err != nil {
		return err
	}
	return a.showServer(cmd, args[0])
}
