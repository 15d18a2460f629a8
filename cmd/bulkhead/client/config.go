package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"bulkhead/internal/rawjson"
	"bulkhead/servers/spec"
)

// config is a tenant's servers and policy, as a file holds them.
type config struct {
	Servers []json.RawMessage `json:"servers"`
	Policy  json.RawMessage   `json:"policy,omitempty"`
}

// policyHistory are the fields of a stored policy that are not its content.
var policyHistory = []string{"version", "author", "created_at"}

func encode(value any) rawjson.Value {
	data, _ := json.Marshal(value) // Only definitions and JSON come here.
	return data
}

// brief returns a definition without what equals its default.
func brief(def spec.Definition) json.RawMessage {
	defaults := spec.NewDefinition()
	if def.Source.Type == spec.SourceRemote {
		defaults.Transport.Type = spec.TransportHTTP
	}
	return json.RawMessage(differing(rawjson.Parse(encode(def)), rawjson.Parse(encode(defaults))).Value())
}

func differing(object, defaults rawjson.Object) (kept rawjson.Object) {
	for _, member := range object {
		switch usual := defaults.Get(member.Name); {
		case string(usual) == string(member.Value) || member.Value.Kind() == 'n':
		// A transport that is given must name its type.
		case usual.Kind() == '{' && member.Name != "transport":
			if inner := differing(rawjson.Parse(member.Value), rawjson.Parse(usual)); len(inner) > 0 {
				kept = kept.Set(inner.Value(), member.Name)
			}
		default:
			kept = kept.Set(member.Value, member.Name)
		}
	}
	return kept
}

// definitions returns the tenant's servers, with their files.
func (a *API) definitions(ctx context.Context) ([]spec.Definition, error) {
	defs, err := all[spec.Definition](ctx, a, "/servers")
	for i := 0; i < len(defs) && err == nil; i++ {
		err = a.Do(ctx, http.MethodGet, serverPath(defs[i].Name), nil, &defs[i])
	}
	return defs, err
}

func (a *API) policy(ctx context.Context) (rawjson.Object, error) {
	var stored json.RawMessage
	err := a.Do(ctx, http.MethodGet, "/policy", nil, &stored)
	policy := rawjson.Parse(rawjson.Value(stored))
	return policy.Without(policyHistory...), err
}

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export", Short: "Print a tenant's servers and policy as YAML, for apply", Args: cobra.NoArgs}
	a := NewAPI(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		defs, err := a.definitions(cmd.Context())
		if err != nil {
			return err
		}
		policy, err := a.policy(cmd.Context())
		if err != nil {
			return err
		}
		file := config{Servers: []json.RawMessage{}, Policy: json.RawMessage(policy.Value())}
		for _, def := range defs {
			file.Servers = append(file.Servers, brief(def))
		}
		if a.asJSON {
			return printJSON(cmd, file)
		}
		text, err := toYAML(encode(file))
		if err != nil {
			return fmt.Errorf("write YAML: %w", err)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), text)
		return err
	}
	return cmd
}
