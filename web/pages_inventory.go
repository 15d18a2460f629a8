package web

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/audit"
	"bulkhead/catalog/inventory"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

const (
	packagesPerPage = 100
	shownRollouts   = 20
)

var packageFilters = map[string]func(inventory.Package) bool{
	"servers":     inventory.Package.Direct,
	"newer":       func(p inventory.Package) bool { return p.Newer != "" },
	"maintainers": inventory.Package.MaintainersChanged,
	"blocked":     func(p inventory.Package) bool { return p.Blocked != nil },
}

func (s *site) inventoryPage(c *fiber.Ctx) error { return s.renderInventory(c, views.Form{}) }

func (s *site) renderInventory(c *fiber.Ctx, block views.Form) error {
	v := visitOf(c)
	query := v.URL.Query()
	page := views.InventoryPage{Filters: typed(query, "q", "tenant", "show"), Block: block}
	// This comes first, so that a page never has old facts and no more polling.
	checking, err := s.Catalog.CheckingReleases(v.Context())
	if err != nil {
		return err
	}
	all, err := s.Catalog.Inventory(v.Context())
	if err == nil {
		page.Rollouts, err = s.Catalog.Rollouts(v.Context())
	}
	if err != nil {
		return err
	}
	page.Checking, page.Servers, page.Rollouts = checking, len(all.Servers), page.Rollouts[:min(len(page.Rollouts), shownRollouts)]
	for _, server := range all.Servers {
		page.Tenants = append(page.Tenants, server.Tenant)
	}
	page.Tenants = slices.Compact(page.Tenants)
	for _, b := range all.Blocks {
		row := views.BlockRow{Block: b, Uses: all.Stopped(b)}
		if len(row.Uses) == 0 && b.Spec() == query.Get("unmatched") {
			page.Unmatched, page.Resembling = b.Spec(), all.Resembling(b.Key)
		}
		page.Blocks = append(page.Blocks, row)
	}
	if tenant := query.Get("tenant"); tenant != "" {
		all = all.OfTenant(tenant)
	}
	wanted, words := packageFilters[query.Get("show")], strings.ToLower(strings.TrimSpace(query.Get("q")))
	found := slices.DeleteFunc(all.Packages, func(p inventory.Package) bool {
		return wanted != nil && !wanted(p) || !strings.Contains(strings.ToLower(p.Spec()), words)
	})
	// Servers' own packages come before their many dependencies.
	rank := map[bool]int{false: 1}
	slices.SortStableFunc(found, func(a, b inventory.Package) int { return rank[a.Direct()] - rank[b.Direct()] })
	from := min(max(c.QueryInt("from"), 0), len(found))
	to := min(from+packagesPerPage, len(found))
	if page.Matching, page.Packages = len(found), found[from:to]; to < len(found) {
		query.Del("done")
		query.Del("unmatched")
		query.Set("from", strconv.Itoa(to))
		page.Next = "/operator/inventory?" + query.Encode()
	}
	frame := v.page()
	if block.Err != nil || page.Unmatched != "" {
		frame.Address = "/operator/inventory"
	}
	return render(c, views.Inventory(frame, page))
}

func (s *site) exportInventory(c *fiber.Ctx) error {
	all, err := s.Catalog.Inventory(visitOf(c).Context())
	if err != nil {
		return err
	}
	if tenant := c.Query("tenant"); tenant != "" {
		all = all.OfTenant(tenant)
	}
	out := stream{c, "application/vnd.cyclonedx+json", "bulkhead.cdx.json"}
	return out.end(all.WriteCycloneDX(out))
}

func (s *site) checkReleases(c *fiber.Ctx) error {
	ctx := visitOf(c).Context()
	checking, err := s.Catalog.CheckingReleases(ctx)
	if err == nil && !checking {
		err = s.Catalog.CheckReleases(ctx)
	}
	if err != nil {
		return err
	}
	return redirect(c, "/operator/inventory")
}

// namedPackage finds the package of a views.PackagePath.
func (s *site) namedPackage(v *visit) (inventory.Package, error) {
	query := v.URL.Query()
	key := inventory.Key{Ecosystem: query.Get("ecosystem"), Name: query.Get("name"), Version: query.Get("version")}
	all, err := s.Catalog.Inventory(v.Context())
	if i := slices.IndexFunc(all.Packages, func(p inventory.Package) bool { return p.Key == key }); i >= 0 {
		return all.Packages[i], nil
	}
	return inventory.Package{}, cmp.Or(err, error(fault.New(fault.NotFound, "package_not_found", "No server has that package now.")))
}

func (s *site) packagePage(c *fiber.Ctx) error {
	v := visitOf(c)
	p, err := s.namedPackage(v)
	if err != nil {
		return err
	}
	return render(c, views.Package(v.frame, p, typed(url.Values{"to": {p.Newer}}, "to")))
}

func (s *site) acknowledgeMaintainers(c *fiber.Ctx) error {
	v := visitOf(c)
	p, err := s.namedPackage(v)
	if err == nil {
		err = s.Catalog.AcknowledgeMaintainers(v.Context(), p.Key)
	}
	if err != nil {
		return err
	}
	return redirect(c, views.PackagePath(p.Key))
}

func (s *site) blockPackage(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	key, err := inventory.ParseBlock(values.Get("package"))
	if err == nil {
		err = s.Guardrails.Block(v.Context(), key, values.Get("reason"))
	}
	if err != nil {
		form := typed(values, "package", "reason")
		s.refuse(c, &form, err)
		return s.renderInventory(c, form)
	}
	return s.applyBlock(c, key, values.Get("reason"), "blocked")
}

func (s *site) unblockPackage(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	key, err := inventory.ParseBlock(values.Get("package"))
	if err == nil {
		err = s.Guardrails.Unblock(v.Context(), key)
	}
	if err != nil {
		return err
	}
	return s.applyBlock(c, key, "", "unblocked")
}

func (s *site) applyBlock(c *fiber.Ctx, key inventory.Key, reason, done string) error {
	ctx := context.WithoutCancel(visitOf(c).Context())
	if err := s.applyGuardrails(c, "package", key.Spec()); err != nil {
		return err
	}
	all, err := s.Catalog.Inventory(ctx)
	if err != nil {
		return err
	}
	servers := map[[2]string]bool{}
	for _, use := range all.Stopped(inventory.Block{Key: key}) {
		servers[[2]string{use.TenantID, use.Server}] = true
	}
	for server := range servers {
		s.recordForTenant(c, server[0], server[1], strings.TrimSpace(fmt.Sprintf("The operator %s %s. %s", done, key.Spec(), reason)))
	}
	if done == "blocked" && len(servers) == 0 {
		return redirect(c, "/operator/inventory?unmatched="+url.QueryEscape(key.Spec()))
	}
	return redirect(c, "/operator/inventory?done="+done)
}

// recordForTenant tells a tenant's audit trail of what the operator did to it.
func (s *site) recordForTenant(c *fiber.Ctx, tenantID, server, detail string) {
	v := visitOf(c)
	err := s.Audit.Record(audit.Record{
		TenantID: tenantID, Kind: audit.Change, Server: server, Outcome: audit.OK, Detail: detail, Method: v.Method + " " + c.Route().Path,
		ActorType: audit.ByPerson, ActorID: v.person.Account.ID, Actor: v.person.Account.Email,
	})
	if err != nil {
		s.Log.ErrorContext(v.Context(), "A change was not added to the audit trail", "tenant", tenantID, "change", detail, "error", err)
	}
}
