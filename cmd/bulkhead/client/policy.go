package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

// match is what a part of a policy, or a key, covers of the pinned tools.
type match struct {
	List, Name      string
	Count           int
	Tools, Warnings []string
}

func (m match) covered() string {
	text := fmt.Sprintf("%d pinned tool(s)", m.Count)
	if len(m.Tools) > 0 {
		text += ": " + strings.Join(m.Tools, ", ")
	}
	if m.Count > len(m.Tools) {
		text += ", …"
	}
	return text
}

func policyCommands() *cobra.Command {
	parent := &cobra.Command{Use: "policy", Short: "Check a tenant's policy against its servers' tools"}
	a := NewAPI(parent)
	parent.AddCommand(&cobra.Command{Use: "check", Short: "Print the tools that each rule and limit matches, and fail if a name matches nothing", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			items, err := all[json.RawMessage](cmd.Context(), a, "/policy/matches")
			if err == nil && a.asJSON {
				err = printJSON(cmd, items)
			}
			warnings := 0
			for i := 0; i < len(items) && err == nil; i++ {
				var m match
				if err = json.Unmarshal(items[i], &m); !a.asJSON {
					say(cmd.OutOrStdout(), "%s %q matches %s", m.List, m.Name, m.covered())
				}
				warnings += m.warn(cmd.ErrOrStderr())
			}
			if err == nil && warnings > 0 {
				err = fmt.Errorf("the policy has %d warning(s)", warnings)
			}
			return err
		}})
	return parent
}

func (m match) warn(out io.Writer) (warnings int) {
	for _, text := range m.Warnings {
		if m.List != "" {
			text = fmt.Sprintf("%s %q: %s", m.List, m.Name, text)
		}
		say(out, "Warning: %s", text)
	}
	return len(m.Warnings)
}

func (a *API) warnOfPolicy(ctx context.Context, out io.Writer) error {
	matches, err := all[match](ctx, a, "/policy/matches")
	for _, m := range matches {
		m.warn(out)
	}
	return err
}
