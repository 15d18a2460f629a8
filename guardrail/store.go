// Package guardrail is what the operator holds every tenant to: egress blocks, policy
// rules, blocked packages, the weakest boundary, and what is opened to one tenant alone.
//
// The database is the only channel, so a command changes them as the dashboard does. A
// Keeper in the serving process puts each change in force within a second.
package guardrail

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/netrule"
	"bulkhead/policy"
	"bulkhead/servers/inventory"
	"bulkhead/servers/spec"
)

// The limits of the lists.
const (
	MaxEgressBlocks  = 1000
	MaxPrivateRanges = 100
)

// Common applies to every tenant. It is a stored format.
type Common struct {
	EgressBlock []string      `json:"egress_block"`
	Rules       []policy.Rule `json:"rules"`
	// Boundary is the weakest that any sandbox may have.
	Boundary spec.Boundary `json:"boundary"`
	// RequireProvenance refuses new sources that have no verified provenance.
	RequireProvenance bool `json:"require_provenance"`
}

// Grants are opened to one tenant. It is a stored format.
type Grants struct {
	PrivateRanges []string `json:"private_ranges"`
	// SandboxAPI lets it use the sandbox API while tenants are held to the approved list.
	SandboxAPI bool `json:"sandbox_api"`
}

// State is all of the guardrails.
type State struct {
	Common
	// Tenants has those with any grant, by name.
	Tenants map[string]Grants `json:"tenants"`
	Blocks  inventory.Blocks  `json:"blocked_packages"`
	// Restricted says that tenants are held to the approved list.
	Restricted bool `json:"approved_list_only"`

	revision int64
	byID     map[string]Grants
}

// View is what one tenant sees.
type View struct {
	Common
	Grants
	Blocks     inventory.Blocks `json:"blocked_packages"`
	Restricted bool             `json:"approved_list_only"`
}

// For returns a tenant's view, in which SandboxAPI says whether it may use that now.
func (s State) For(tenantID string) View {
	grants := s.byID[tenantID]
	grants.PrivateRanges, grants.SandboxAPI = append([]string{}, grants.PrivateRanges...), grants.SandboxAPI || !s.Restricted
	return View{s.Common, grants, s.Blocks, s.Restricted}
}

// Store reads and changes the guardrails.
type Store struct{ db *gorm.DB }

// NewStore returns one.
func NewStore(db *gorm.DB) *Store { return &Store{db} }

// Read returns what is stored.
func (s *Store) Read(ctx context.Context) (state State, err error) {
	state = State{Common: Common{EgressBlock: []string{}, Rules: []policy.Rule{}}, Tenants: map[string]Grants{}, byID: map[string]Grants{}}
	db := s.db.WithContext(ctx)
	var document []byte
	var rows []struct {
		ID, Slug string
		Document []byte
	}
	// The revision is read first, so that it is never newer than the rest.
	err = db.Raw(`SELECT revision, document, EXISTS (SELECT FROM library_restriction) FROM guardrails`).Row().Scan(&state.revision, &document, &state.Restricted)
	err = cmp.Or(err, json.Unmarshal(document, &state.Common), db.Raw(`SELECT id, slug, document FROM tenant_guardrails JOIN tenants ON id = tenant_id`).Scan(&rows).Error)
	for _, row := range rows {
		var grants Grants
		if err = errors.Join(err, json.Unmarshal(row.Document, &grants)); len(grants.PrivateRanges) > 0 || grants.SandboxAPI {
			state.Tenants[row.Slug], state.byID[row.ID] = grants, grants
		}
	}
	if err != nil {
		return state, fmt.Errorf("read the guardrails: %w", err)
	}
	state.Blocks, err = inventory.ReadBlocks(ctx, s.db)
	return state, err
}

// change runs one at a time, across processes.
func (s *Store) change(ctx context.Context, write func(tx *gorm.DB) error) error {
	return s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Exec(`UPDATE guardrails SET revision = revision + 1`).Error; err != nil {
			return err
		}
		return write(tx)
	})
}

// EditCommon changes what applies to every tenant.
func (s *Store) EditCommon(ctx context.Context, edit func(*Common) error) error {
	return s.change(ctx, func(tx *gorm.DB) error {
		var document []byte
		var c Common
		if err := cmp.Or(tx.Raw(`SELECT document FROM guardrails`).Row().Scan(&document), json.Unmarshal(document, &c)); err != nil {
			return err
		}
		if err := cmp.Or(edit(&c), c.Check()); err != nil {
			return err
		}
		c.EgressBlock, c.Rules = append([]string{}, c.EgressBlock...), append([]policy.Rule{}, c.Rules...)
		document, _ = json.Marshal(c) // Plain data.
		return tx.Exec(`UPDATE guardrails SET document = convert_to(?, 'UTF8')`, string(document)).Error
	})
}

// Check reports what is wrong with it.
func (c *Common) Check() error {
	if len(c.EgressBlock) > MaxEgressBlocks {
		return fault.BadField("egress_block", "There may be at most %d egress blocks.", MaxEgressBlocks)
	}
	for _, text := range c.EgressBlock {
		if _, err := netrule.ParseBlock(text); err != nil {
			return fault.BadField("egress_block", "The rule %.300q %v.", text, err)
		}
	}
	_, err := policy.CompileOperatorRules(c.Rules)
	return cmp.Or(err, spec.CheckBoundary(c.Boundary))
}

// EditGrants changes what is opened to one tenant.
func (s *Store) EditGrants(ctx context.Context, tenantID string, edit func(*Grants) error) error {
	return s.change(ctx, func(tx *gorm.DB) error {
		var document []byte
		var g Grants
		err := tx.Raw(`SELECT coalesce((SELECT document FROM tenant_guardrails WHERE tenant_id = ?), '{}')`, tenantID).Row().Scan(&document)
		if err = cmp.Or(err, json.Unmarshal(document, &g)); err == nil {
			err = edit(&g)
		}
		if err == nil {
			g.PrivateRanges, err = ParseRanges(g.PrivateRanges)
		}
		if err != nil {
			return err
		}
		document, _ = json.Marshal(g) // Plain data.
		return tx.Exec(`INSERT INTO tenant_guardrails VALUES (?, convert_to(?, 'UTF8')) ON CONFLICT (tenant_id) DO UPDATE SET document = excluded.document`, tenantID, string(document)).Error
	})
}

// ParseRanges returns addresses and CIDRs as the CIDRs that are stored.
func ParseRanges(texts []string) ([]string, error) {
	ranges := []string{}
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		if address, notAddress := netip.ParseAddr(text); notAddress == nil {
			prefix, err = address.Unmap().Prefix(address.Unmap().BitLen())
		}
		if err != nil || prefix.Addr().Is4In6() {
			return nil, fault.BadField("private_ranges", "%.100q is not an address or a CIDR, such as 10.1.0.0/16.", text)
		}
		if text = prefix.Masked().String(); !slices.Contains(ranges, text) {
			if ranges = append(ranges, text); len(ranges) > MaxPrivateRanges {
				return nil, fault.BadField("private_ranges", "A tenant may have at most %d private ranges.", MaxPrivateRanges)
			}
		}
	}
	return ranges, nil
}

// Block stops a package everywhere.
func (s *Store) Block(ctx context.Context, key inventory.Key, reason string) error {
	return s.change(ctx, func(tx *gorm.DB) error { return inventory.AddBlock(tx, key, reason) })
}

// Unblock lifts a block.
func (s *Store) Unblock(ctx context.Context, key inventory.Key) error {
	return s.change(ctx, func(tx *gorm.DB) error { return inventory.RemoveBlock(tx, key) })
}

// AwaitApplied returns once a Keeper has put all changes so far in force.
func (s *Store) AwaitApplied(ctx context.Context) error {
	for wanted := int64(-1); ; {
		var revision, applied int64
		if err := s.db.WithContext(ctx).Raw(`SELECT revision, applied FROM guardrails`).Row().Scan(&revision, &applied); err != nil {
			return err
		}
		if wanted < 0 {
			wanted = revision
		}
		if applied >= wanted {
			return nil
		}
		select {
		case <-time.After(pollEvery / 10):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// PermitSandboxAPI is for ondemand.Config. A sandbox runs whatever it is given, so the
// approved list closes the API to a tenant that has no grant.
func (s *Store) PermitSandboxAPI(ctx context.Context, tenantID string) error {
	var closed bool
	err := s.db.WithContext(ctx).Raw(`SELECT EXISTS (SELECT FROM library_restriction) AND NOT EXISTS (
		SELECT FROM tenant_guardrails WHERE tenant_id = ? AND (convert_from(document, 'UTF8')::json ->> 'sandbox_api')::boolean)`, tenantID).Scan(&closed).Error
	if closed {
		return fault.New(fault.Forbidden, "not_approved", "The operator allows only approved servers, and has not opened the sandbox API to this tenant.")
	}
	return err
}

// RequiresProvenance is for provenance.Config.
func (s *Store) RequiresProvenance(ctx context.Context) (bool, error) {
	var document []byte
	var c Common
	err := cmp.Or(s.db.WithContext(ctx).Raw(`SELECT document FROM guardrails`).Row().Scan(&document), json.Unmarshal(document, &c))
	return c.RequireProvenance, err
}
