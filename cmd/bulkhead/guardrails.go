package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"bulkhead/cmd/bulkhead/client"
	"bulkhead/guardrail"
	"bulkhead/internal/postgres"
	"bulkhead/servers"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
)

const applyPatience = time.Minute

// primeGuardrails comes before the servers' start, and keepGuardrails after the policy's.
func (p *services) primeGuardrails(ctx context.Context, db *postgres.DB, hosted *servers.Service) error {
	p.guardrails = &guardrail.Keeper{Store: guardrail.NewStore(db.Gorm), SetRails: p.runtime.Pools.SetRails, SetBoundary: p.runtime.Boundaries.SetFloor, Servers: hosted.Live, Others: p.member.applyGuardrails, Log: p.log}
	return p.guardrails.Prime(ctx)
}

func (p *services) keepGuardrails(ctx context.Context) error {
	p.guardrails.Policy = p.policy
	if err := p.guardrails.Apply(ctx); err != nil {
		return err
	}
	p.stop.Do(p.guardrails.Watch())
	return nil
}

// awaitGuardrails returns once a serve or a cluster that is running has applied what was stored.
func (s storage) awaitGuardrails(ctx context.Context, db *postgres.DB, store *guardrail.Store) error {
	ctx, cancel := context.WithTimeout(ctx, applyPatience)
	defer cancel()
	if s.clustered() {
		return s.askRunningShards(ctx, db, applyGuardrails)
	}
	lock, err := os.Open(filepath.Join(s.dataDir, lockName))
	if err != nil {
		return nil
	}
	idle := unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil
	if _ = lock.Close(); idle {
		return nil
	}
	if err := store.AwaitApplied(ctx); err != nil {
		return fmt.Errorf("the change is stored, but serve has not applied it yet; see its log: %w", err)
	}
	return nil
}

// newGuardrailsCommand prints the guardrails as JSON, after any change.
func newGuardrailsCommand(where *storage) *cobra.Command {
	type change func(ctx context.Context, db *postgres.DB, store *guardrail.Store, cmd *cobra.Command, args []string) error
	command := func(use, short string, args cobra.PositionalArgs, run change) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
			return withDatabase(cmd, *where, func(ctx context.Context, db *postgres.DB, _ *slog.Logger) (err error) {
				store := guardrail.NewStore(db.Gorm)
				if run != nil {
					if err = run(ctx, db, store, cmd, args); err == nil {
						err = where.awaitGuardrails(ctx, db, store)
					}
				}
				state, failed := store.Read(ctx)
				if err = errors.Join(err, failed); err != nil {
					return err
				}
				return json.NewEncoder(cmd.OutOrStdout()).Encode(state)
			})
		}}
	}
	granting := func(edit func(g *guardrail.Grants, values []string) error) change {
		return func(ctx context.Context, db *postgres.DB, store *guardrail.Store, cmd *cobra.Command, args []string) error {
			all := tenants.NewStore(db.Gorm, warnings(cmd))
			defer all.Close()
			tenant, err := all.TenantBySlug(ctx, args[0])
			if err == nil {
				err = store.EditGrants(ctx, tenant.ID, func(g *guardrail.Grants) error { return edit(g, args[1:]) })
			}
			if err != nil {
				return err
			}
			return where.record(ctx, db, tenant.ID, "admin guardrails "+cmd.Name(), strings.Join(args[1:], ", ")+".")
		}
	}
	group := command("guardrails", "Print or change the rules that tenants can't override", cobra.NoArgs, nil)
	group.AddCommand(
		command("set FILE|-", "Replace those of the guardrails for every tenant that a JSON object names", cobra.ExactArgs(1), setCommon),
		command("open TENANT CIDR...", "Let one tenant's rules reach private ranges", cobra.MinimumNArgs(2), granting(func(g *guardrail.Grants, ranges []string) error {
			g.PrivateRanges = append(g.PrivateRanges, ranges...)
			return nil
		})),
		command("close TENANT CIDR...", "Undo that, and cut the connections", cobra.MinimumNArgs(2), granting(closeRanges)),
		command("sandbox-api TENANT on|off", "Let a tenant use the sandbox API while the approved list is in force", cobra.ExactArgs(2), granting(func(g *guardrail.Grants, value []string) error {
			if g.SandboxAPI = value[0] == "on"; !g.SandboxAPI && value[0] != "off" {
				return fmt.Errorf("%q is not on or off", value[0])
			}
			return nil
		})),
	)
	return group
}

func closeRanges(g *guardrail.Grants, texts []string) error {
	ranges, err := guardrail.ParseRanges(texts)
	for _, closed := range ranges {
		i := slices.Index(g.PrivateRanges, closed)
		if i < 0 {
			return fmt.Errorf("%s is not one of the tenant's ranges, which are %q", closed, g.PrivateRanges)
		}
		g.PrivateRanges = slices.Delete(g.PrivateRanges, i, i+1)
	}
	return err
}

func setCommon(ctx context.Context, _ *postgres.DB, store *guardrail.Store, cmd *cobra.Command, args []string) error {
	data, err := client.ReadInput(cmd.InOrStdin(), args[0])
	if err != nil {
		return err
	}
	var next struct {
		guardrail.Common
		Boundary          *spec.Boundary `json:"boundary"`
		RequireProvenance *bool          `json:"require_provenance"`
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&next); err != nil {
		return fmt.Errorf(`%s is not a JSON object of guardrails: %w`, args[0], err)
	}
	return store.EditCommon(ctx, func(c *guardrail.Common) error {
		if next.EgressBlock != nil {
			c.EgressBlock = next.EgressBlock
		}
		c.RequireProvenance = *cmp.Or(next.RequireProvenance, &c.RequireProvenance)
		if next.Rules != nil {
			c.Rules = next.Rules
		}
		c.Boundary = *cmp.Or(next.Boundary, &c.Boundary)
		return nil
	})
}
