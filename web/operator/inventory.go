package operator

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"bulkhead/audit"
	"bulkhead/guardrail"
	"bulkhead/internal/fault"
	"bulkhead/servers"
	"bulkhead/servers/inventory"
	"bulkhead/views"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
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

type inventoryPages struct {
	audit      *audit.Trail
	guardrails *guardrail.Keeper
	inventory  *servers.Inventory
	rollouts   *servers.Rollouts
}

func (h inventoryPages) inventoryPage(v *visit.Visit) error {
	return h.renderInventory(v, views.Form{})
}

func (h inventoryPages) renderInventory(v *visit.Visit, block views.Form) error {
	query := v.URL.Query()
	page := views.InventoryPage{Filters: forms.Typed(query, "q", "tenant", "show"), Block: block}
	// This comes first, so that a page never has old facts and no more polling.
	checking, err := h.inventory.CheckingReleases(v.Context())
	if err != nil {
		return err
	}
	all, err := h.inventory.Read(v.Context())
	if err == nil {
		page.Rollouts, err = h.rollouts.List(v.Context())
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
	from := min(max(v.QueryInt("from"), 0), len(found))
	to := min(from+packagesPerPage, len(found))
	if page.Matching, page.Packages = len(found), found[from:to]; to < len(found) {
		query.Del("done")
		query.Del("unmatched")
		query.Set("from", strconv.Itoa(to))
		page.Next = "/operator/inventory?" + query.Encode()
	}
	frame := v.Page()
	if block.Err != nil || page.Unmatched != "" {
		frame.Address = "/operator/inventory"
	}
	return v.Render(views.Inventory(frame, page))
}

func (h inventoryPages) exportInventory(v *visit.Visit) error {
	all, err := h.inventory.Read(v.Context())
	if err != nil {
		return err
	}
	if tenant := v.Query("tenant"); tenant != "" {
		all = all.OfTenant(tenant)
	}
	out := visit.Stream{Visit: v, MediaType: "application/vnd.cyclonedx+json", Filename: "bulkhead.cdx.json"}
	return out.End(all.WriteCycloneDX(out))
}

func (h inventoryPages) checkReleases(v *visit.Visit) error {
	ctx := v.Context()
	checking, err := h.inventory.CheckingReleases(ctx)
	if err == nil && !checking {
		err = h.inventory.CheckReleases(ctx)
	}
	if err != nil {
		return err
	}
	return v.Redirect("/operator/inventory")
}

// namedPackage finds the package of a views.PackagePath.
func (h inventoryPages) namedPackage(v *visit.Visit) (inventory.Package, error) {
	query := v.URL.Query()
	key := inventory.Key{Ecosystem: query.Get("ecosystem"), Name: query.Get("name"), Version: query.Get("version")}
	all, err := h.inventory.Read(v.Context())
	if i := slices.IndexFunc(all.Packages, func(p inventory.Package) bool { return p.Key == key }); i >= 0 {
		return all.Packages[i], nil
	}
	return inventory.Package{}, cmp.Or(err, error(fault.New(fault.NotFound, "package_not_found", "No server has that package now.")))
}

func (h inventoryPages) packagePage(v *visit.Visit) error {
	p, err := h.namedPackage(v)
	if err != nil {
		return err
	}
	return v.Render(views.Package(v.Frame, p, forms.Typed(url.Values{"to": {p.Newer}}, "to")))
}

func (h inventoryPages) acknowledgeMaintainers(v *visit.Visit) error {
	p, err := h.namedPackage(v)
	if err == nil {
		err = h.inventory.AcknowledgeMaintainers(v.Context(), p.Key)
	}
	if err != nil {
		return err
	}
	return v.Redirect(views.PackagePath(p.Key))
}

func (h inventoryPages) blockPackage(v *visit.Visit, values url.Values) (err error) {
	key, err := inventory.ParseBlock(values.Get("package"))
	if err == nil {
		err = h.guardrails.Block(v.Context(), key, values.Get("reason"))
	}
	if err != nil {
		form := forms.Typed(values, "package", "reason")
		v.Refuse(&form, err)
		return h.renderInventory(v, form)
	}
	return h.applyBlock(v, key, values.Get("reason"), "blocked")
}

func (h inventoryPages) unblockPackage(v *visit.Visit, values url.Values) (err error) {
	key, err := inventory.ParseBlock(values.Get("package"))
	if err == nil {
		err = h.guardrails.Unblock(v.Context(), key)
	}
	if err != nil {
		return err
	}
	return h.applyBlock(v, key, "", "unblocked")
}

func (h inventoryPages) applyBlock(v *visit.Visit, key inventory.Key, reason, done string) error {
	ctx := context.WithoutCancel(v.Context())
	if err := applyGuardrails(h.guardrails, v, "package", key.Spec()); err != nil {
		return err
	}
	all, err := h.inventory.Read(ctx)
	if err != nil {
		return err
	}
	servers := map[[2]string]bool{}
	for _, use := range all.Stopped(inventory.Block{Key: key}) {
		servers[[2]string{use.TenantID, use.Server}] = true
	}
	for server := range servers {
		recordForTenant(h.audit, v, server[0], server[1], strings.TrimSpace(fmt.Sprintf("The operator %s %s. %s", done, key.Spec(), reason)))
	}
	if done == "blocked" && len(servers) == 0 {
		return v.Redirect("/operator/inventory?unmatched=" + url.QueryEscape(key.Spec()))
	}
	return v.Redirect("/operator/inventory?done=" + done)
}
