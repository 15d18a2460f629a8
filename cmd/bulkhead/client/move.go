package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"bulkhead/catalog/discover"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/spec"
)

// moveServers changes an entry only once its server is ready, so a client never points at one that doesn't work.
func (d *discovery) moveServers(cmd *cobra.Command, out io.Writer, found []discover.Server) error {
	ctx := cmd.Context()
	if d.api.key != "" {
		return errors.New("--move needs bulkhead login and no key, so that the clients' files hold none: unset BULKHEAD_API_KEY")
	}
	l, err := findLogin(d.api.url, d.api.tenant)
	if errors.Is(err, errNoKey) {
		return errors.New("--move needs a login: run bulkhead login")
	} else if err != nil {
		return err
	}
	d.api.url, d.api.tenant = l.URL, l.Tenant // Another login meanwhile changes nothing.
	plan, err := d.planMove(ctx, out, found)
	if err != nil {
		return err
	}
	if len(plan) == 0 {
		say(out, "Nothing to move.")
		return nil
	}
	say(out, "\nAll who may call %s's servers can then call these, with any secrets that they hold.", l.Tenant)
	if d.dryRun {
		return nil
	} else if !d.yes {
		if err := confirm(cmd); err != nil {
			return err
		}
	}
	for _, h := range plan {
		h.failed = d.add(ctx, out, h)
	}
	var moves []discover.Move
	stayed := 0
	for _, h := range plan {
		if h.failed == nil {
			h.failed = d.awaitReady(ctx, out, h)
		}
		if h.failed != nil {
			say(out, "%s stays as it is: %v", h.entries[0].Name, h.failed)
			stayed += len(h.entries)
			continue
		}
		for _, s := range h.entries {
			moves = append(moves, discover.Move{Server: s, Command: ownCommand(s.Shared), Args: []string{"connect", l.URL + "/mcp/" + l.Tenant + "/" + h.name}})
		}
	}
	if stayed += rewriteFiles(out, moves); stayed > 0 {
		return fmt.Errorf("%s could not be moved", plaintext.Count(stayed, "server"))
	}
	return nil
}

func (d *discovery) add(ctx context.Context, out io.Writer, h *hosting) error {
	if h.exists {
		return nil
	}
	query := url.Values{}
	for field, value := range h.values {
		query.Add("set", h.name+"."+field+"="+value)
	}
	var reply struct {
		Servers  []server
		Warnings []string
	}
	if err := d.api.Do(ctx, http.MethodPost, "/imports?"+query.Encode(), h.entries[0].ImportFile(h.name), &reply); err != nil {
		return err
	}
	if len(reply.Servers) == 0 {
		return errors.New(strings.Join(reply.Warnings, " "))
	}
	say(out, "Building %s…", h.name)
	return nil
}

// awaitReady takes away again a server that it added and that failed, with the secrets from its file.
func (d *discovery) awaitReady(ctx context.Context, out io.Writer, h *hosting) error {
	failed := d.api.await(ctx, h.name, io.Discard)
	var s server
	if _, err := d.api.get(ctx, serverPath(h.name)+"?files=false", &s); err != nil {
		return cmp.Or(failed, err)
	}
	switch {
	case failed == nil && len(s.Egress.Allow) == 0 && s.Source.URL == "":
		say(out, "%s is ready, and reaches no host. To allow one: bulkhead servers allow %[1]s HOST:PORT", h.name)
	case failed == nil:
		say(out, "%s is ready.", h.name)
	case !h.exists && s.Status == spec.Failed:
		failed = errors.Join(failed, d.api.Do(ctx, http.MethodDelete, serverPath(h.name), nil, nil))
		for _, name := range h.secretsFromFile() {
			failed = errors.Join(failed, d.api.Do(ctx, http.MethodDelete, "/secrets/"+url.PathEscape(name), nil, nil))
		}
	case s.Status == spec.Quarantined:
		return fmt.Errorf("%w\nOnce it is accepted in the dashboard, run this again with --reuse %s", failed, h.name)
	}
	return failed
}

// ownCommand is how a client starts this program. One that is not started from a shell has a short
// PATH, so it gets the whole path, except in a project's file, which is for other computers too.
func ownCommand(shared bool) string {
	self, err := os.Executable()
	if err != nil || shared {
		return "bulkhead"
	}
	// A package manager's link outlasts the version that it leads to.
	if onPath, err := exec.LookPath("bulkhead"); err == nil && filepath.IsAbs(onPath) {
		a, _ := os.Stat(onPath)
		if b, _ := os.Stat(self); os.SameFile(a, b) {
			return onPath
		}
	}
	return self
}

// rewriteFiles returns how many of the moves were not made.
func rewriteFiles(out io.Writer, moves []discover.Move) (stayed int) {
	secrets := false
	for rest := moves; len(rest) > 0; {
		file := rest[0].Server.File
		var own, others []discover.Move
		for _, m := range rest {
			if m.Server.File == file {
				own = append(own, m)
			} else {
				others = append(others, m)
			}
		}
		rest = others
		backup, err := ownFolder("backups")
		if err == nil {
			backup, err = discover.Rewrite(own, backup)
		}
		if err != nil {
			say(out, "%s was not changed: %v.", file, err)
			stayed += len(own)
			continue
		}
		secrets = secrets || slices.ContainsFunc(own, func(m discover.Move) bool { return m.Server.ClearSecrets > 0 })
		say(out, "Rewrote %s, so restart %s. The old file is at %s", file, own[0].Server.Client, backup)
	}
	if secrets {
		say(out, "The old files still hold secrets in clear. Delete them once the clients work.")
	}
	return stayed
}
