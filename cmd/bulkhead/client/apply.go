package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/spf13/cobra"

	"bulkhead/catalog"
	"bulkhead/internal/rawjson"
	"bulkhead/servers/spec"
)

const maxFileBytes = 512 << 20

// change is one request that brings the tenant closer to the file.
type change struct {
	Action string `json:"action"`
	// Server is empty for the policy.
	Server string `json:"server,omitempty"`
	Diff   string `json:"diff"`
	// Note says what a new server gets from the catalog.
	Note string `json:"note,omitempty"`
	// ReplacesSandboxes counts the shared ones that lose their memory to the change.
	ReplacesSandboxes int `json:"replaces_sandboxes,omitempty"`

	method, path string
	body         []byte
}

func (c change) subject() string {
	if c.Server == "" {
		return "the policy"
	}
	return "the server " + c.Server
}

// wish is a server in the file, and the fields that it gives.
type wish struct {
	spec.Definition
	given []string
}

type applyFlags struct {
	file               string
	yes, dryRun, prune bool
}

func applyCommand() *cobra.Command {
	var flags applyFlags
	cmd := &cobra.Command{Use: "apply -f FILE", Short: "Make a tenant's servers and policy match a file, after showing the difference", Args: cobra.NoArgs}
	a := NewAPI(cmd)
	cmd.Flags().StringVarP(&flags.file, "file", "f", "", "what export prints, as YAML or JSON; - is standard input")
	cmd.Flags().BoolVarP(&flags.yes, "yes", "y", false, "don't ask")
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "only show the difference")
	cmd.Flags().BoolVar(&flags.prune, "prune", false, "delete the servers that the file lacks, with their data")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return a.apply(cmd, flags) }
	return cmd
}

func (a *API) apply(cmd *cobra.Command, flags applyFlags) error {
	defs, policy, err := readConfig(cmd, flags.file)
	if err != nil {
		return err
	}
	changes, err := a.plan(cmd.Context(), defs, policy, flags.prune)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if a.asJSON {
		if out = cmd.ErrOrStderr(); printJSON(cmd, map[string]any{"changes": changes}) != nil {
			return errors.New("the changes could not be printed, so none was made")
		}
	} else {
		for _, c := range changes {
			say(out, "%s", c.Diff+c.Note)
			if c.ReplacesSandboxes > 0 {
				say(out, "This makes a new version of %s, which replaces %d shared sandbox(es). Their memory and files are lost, but not a data folder.", c.Server, c.ReplacesSandboxes)
			}
		}
	}
	switch {
	case len(changes) == 0:
		say(out, "Nothing to change.")
		if flags.dryRun {
			return nil
		}
	case flags.dryRun:
		return nil
	case !flags.yes:
		if err := confirm(cmd); err != nil {
			return err
		}
	}
	for i, c := range changes {
		if err := a.Do(cmd.Context(), c.method, c.path, c.body, nil); err != nil {
			return fmt.Errorf("could not %s %s, after %d of %d changes: %w", c.Action, c.subject(), i, len(changes), err)
		}
		say(out, "%sd %s.", strings.ToUpper(c.Action[:1])+c.Action[1:], c.subject())
	}
	for _, def := range defs {
		changed := slices.ContainsFunc(changes, func(c change) bool { return c.Server == def.Name })
		err = errors.Join(err, a.checkServing(cmd.Context(), out, def.Name, changed))
	}
	// Only now are the tools of its new servers pinned.
	return errors.Join(err, a.warnOfPolicy(cmd.Context(), cmd.ErrOrStderr()))
}

// checkServing fails for a server that doesn't serve what the file says: one whose change
// did not build, or one that waits for a person, since this run or an earlier one.
func (a *API) checkServing(ctx context.Context, out io.Writer, name string, changed bool) (err error) {
	if changed {
		if err := a.await(ctx, name, io.Discard); err != nil {
			return err
		}
	}
	var s server
	switch err = a.Do(ctx, http.MethodGet, serverPath(name)+"?files=false", nil, &s); {
	case err != nil:
	case s.Status == spec.Quarantined:
		err = a.await(ctx, name, io.Discard)
	case changed && s.WaitingChanges > 0 && s.Pinning == spec.PinningEnforce:
		say(out, "%s serves its new version. %d definition(s) that it adds are withheld until a person accepts them on its Review page.", name, s.WaitingChanges)
	case changed:
		say(out, "%s is ready.", name)
	}
	return err
}

func confirm(cmd *cobra.Command) error {
	if _, ok := terminal(cmd); !ok {
		return errors.New("nothing was changed, because there is no terminal to ask at: pass --yes")
	}
	_, _ = fmt.Fprint(cmd.ErrOrStderr(), "Make these changes? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was changed")
}

// readConfig checks every server, so that a mistake in one changes none. defs is nil
// if the file says nothing of servers.
func readConfig(cmd *cobra.Command, path string) (defs []wish, policy rawjson.Value, err error) {
	in := cmd.InOrStdin()
	if path == "" {
		return nil, nil, errors.New("name a file with -f; bulkhead export prints one")
	} else if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, nil, err
		}
		defer func() { _ = file.Close() }() // It is only read.
		in = file
	}
	text, err := io.ReadAll(io.LimitReader(in, maxFileBytes+1))
	if len(text) > maxFileBytes {
		err = fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	if err == nil {
		defs, policy, err = parseConfig(text)
	}
	if err != nil {
		err = fmt.Errorf("%s: %s", path, err.Error()) //nolint:errorlint // A fault would be shown without the path.
	}
	return defs, policy, err
}

func parseConfig(text []byte) (defs []wish, policy rawjson.Value, err error) {
	data, err := fromYAML(text)
	if err != nil {
		return nil, nil, err
	}
	var file config
	decoder := json.NewDecoder(strings.NewReader(string(data)))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&file) != nil || len(file.Policy) > 0 && file.Policy[0] != '{' {
		return nil, nil, errors.New("it must have a list of servers, a policy, or both, and nothing else; for a client's config file, use bulkhead import")
	}
	if file.Servers != nil {
		defs = []wish{}
	}
	for i, raw := range file.Servers {
		def, given, err := spec.ReadDefinition(raw)
		if err == nil {
			err = def.Validate()
		}
		if err == nil && slices.ContainsFunc(defs, func(other wish) bool { return other.Name == def.Name }) {
			err = errors.New("an earlier server has its name")
		}
		if err != nil {
			return nil, nil, fmt.Errorf("server %d (%.40s): %w", i+1, rawjson.Text(rawjson.Get(rawjson.Value(raw), "name")), err)
		}
		defs = append(defs, wish{def, given})
	}
	return defs, rawjson.Value(file.Policy), nil
}

// plan puts the policy first, so that no new server is ever served without it.
func (a *API) plan(ctx context.Context, wanted []wish, policy rawjson.Value, prune bool) (changes []change, err error) {
	changes = []change{}
	add := func(c change, before, after []byte) {
		if c.Diff, err = diff(c.subject(), before, after); c.Diff != "" {
			changes = append(changes, c)
		}
	}
	if policy != nil {
		current, failure := a.policy(ctx)
		if failure != nil {
			return nil, failure
		}
		// What the file leaves out stays as it is.
		merged := current
		for _, member := range rawjson.Parse(policy) {
			merged = merged.Set(member.Value, member.Name)
		}
		add(change{Action: "update", method: http.MethodPut, path: "/policy", body: policy}, sorted(current.Value()), sorted(merged.Value()))
	}
	if wanted == nil || err != nil {
		return changes, err
	}
	existing, err := a.definitions(ctx)
	if err != nil {
		return nil, err
	}
	indexOf := func(name string) int {
		return slices.IndexFunc(existing, func(other spec.Definition) bool { return other.Name == name })
	}
	advised := map[string]catalog.Advice{}
	for i, w := range wanted {
		// A server that already is as the file writes it stays so.
		if at := indexOf(w.Name); at < 0 || !bytes.Equal(reach(existing[at]), reach(w.Definition)) {
			advised[w.Name] = catalog.Known(catalog.Builtin()).Complete(&wanted[i].Definition, w.given)
		}
	}
	err = a.fitToPlan(ctx, wanted, existing)
	for i := 0; i < len(wanted) && err == nil; i++ {
		def := wanted[i].Definition
		at, advice := indexOf(def.Name), advised[def.Name]
		if at < 0 {
			add(change{Action: "create", Server: def.Name, Note: strings.TrimSpace(advice.Applied + " " + advice.Warning), method: http.MethodPost, path: "/servers", body: encode(def)}, nil, brief(def))
			continue
		}
		patch, failure := jsonpatch.CreateMergePatch(encode(existing[at]), encode(def))
		if failure != nil {
			return nil, failure
		}
		var now server
		if def.MakesVersion(existing[at]) {
			if err := a.Do(ctx, http.MethodGet, serverPath(def.Name)+"?files=false", nil, &now); err != nil {
				return nil, err
			}
		}
		add(change{Action: "update", Server: def.Name, ReplacesSandboxes: now.SharedSandboxes, method: http.MethodPatch, path: serverPath(def.Name), body: patch}, brief(existing[at]), brief(def))
		existing = slices.Delete(existing, at, at+1)
	}
	for i := 0; prune && i < len(existing) && err == nil; i++ {
		add(change{Action: "delete", Server: existing[i].Name, method: http.MethodDelete, path: serverPath(existing[i].Name)}, brief(existing[i]), nil)
	}
	return changes, err
}

// reach is who shares a server's state, and what the server can get to.
func reach(def spec.Definition) []byte {
	return encode([]any{def.Isolation, def.Data, slices.Sorted(slices.Values(def.Egress.Allow))})
}

// sorted orders a value's keys, which YAML's reader doesn't keep.
func sorted(value rawjson.Value) []byte {
	var decoded any
	_ = json.Unmarshal(value, &decoded) // It is valid.
	return encode(decoded)
}

func diff(subject string, before, after []byte) (_ string, err error) {
	var texts [2]string
	for i, value := range [][]byte{before, after} {
		if value != nil && err == nil {
			texts[i], err = toYAML(value)
		}
	}
	return udiff.Unified(subject+", now", subject+", in the file", texts[0], texts[1]), err
}
