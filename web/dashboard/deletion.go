package dashboard

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/billing/payments"
	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/sandboxes/templates"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/toolsets"
	"bulkhead/views"
	"bulkhead/web/forms"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

const deletePatience = 2 * time.Minute

// Deletion suspends and deletes tenants.
type Deletion struct {
	audit     *audit.Trail
	billing   *billing.Service
	editor    *servers.Editor
	live      *servers.Live
	onDemand  *ondemand.Service
	payments  *payments.Service
	policy    *policy.Service
	sandboxes *sandboxes.Registry
	templates *templates.Service
	tenants   *tenants.Store
	toolsets  *toolsets.Service
	vault     *secrets.Vault
}

// NewDeletion takes its services from cfg.
func NewDeletion(cfg site.Config) Deletion {
	return Deletion{cfg.Audit, cfg.Billing, cfg.Servers.Editor, cfg.Servers.Live, cfg.OnDemand, cfg.Payments, cfg.Policy, cfg.Sandboxes, cfg.Templates, cfg.Tenants, cfg.Toolsets, cfg.Vault}
}

// Page asks before a tenant is deleted. Like Delete, it serves an owner, and the operator, who has no role on its own pages.
func (h Deletion) Page(v *visit.Visit) error { return h.renderDeletion(v, views.Form{}) }

func (h Deletion) renderDeletion(v *visit.Visit, form views.Form) (err error) {
	frame := v.Frame
	page := views.Deletion{Tenant: frame.Tenant, Subscribed: h.billing.Account(v.TenantID()).Subscribed, Action: v.Path(), Back: frame.Path("/team"), Form: form}
	if page.Bills, err = h.billing.LastBills(v.Context(), v.TenantID()); err != nil {
		return err
	}
	if frame.Role == "" {
		frame.Tenant, page.Back = tenants.Tenant{}, "/operator"
	}
	return v.Render(views.DeleteTenant(frame, page))
}

// Delete erases the visit's tenant, once its name has been typed.
func (h Deletion) Delete(v *visit.Visit, values url.Values) error {
	tenant := v.Frame.Tenant
	if values.Get("slug") != tenant.Slug {
		form := forms.Typed(values, "slug")
		v.Refuse(&form, fault.BadField("slug", "Nothing was deleted. To delete this tenant, type its name: %s.", tenant.Slug))
		return h.renderDeletion(v, form)
	}
	if err := h.Erase(v); err != nil {
		return err
	}
	if v.Frame.Role == "" {
		return v.Redirect("/operator?done=erased")
	}
	last, err := h.billing.Invoices(v.Context(), tenant.ID, 0, 1)
	if err != nil {
		return err
	}
	if len(last) == 0 {
		return v.Redirect("/")
	}
	return v.Redirect(fmt.Sprintf("/account/invoices/%d?done=erased", last[0].Number))
}

// Erase removes all that the visit's tenant owns. Its row goes last, so that after a failure
// or a crash it is still there, suspended, to be deleted again.
func (h Deletion) Erase(v *visit.Visit) error {
	if err := h.editor.CanDeleteAll(v.Context(), v.TenantID()); err != nil {
		return err
	}
	tenant, last := v.Frame.Tenant, v.Change(v.TenantID(), "", "")
	last.Method, v.ChangesNothing = audit.DeleteTenant, true // Its trail goes with it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(v.Context()), deletePatience)
	defer cancel()
	for _, step := range []func() error{
		func() error { return h.SetSuspended(ctx, tenant.ID, true) },
		func() error { return h.templates.DropTenant(ctx, tenant.ID) },
		func() error { return h.onDemand.DropTenant(ctx, tenant.ID) },
		func() error { return h.editor.DeleteAll(ctx, tenant.ID) },
		func() error { return h.settleUp(ctx, tenant.ID) },
		func() error { return h.audit.Record(last) },
		func() error { return h.audit.Flush(ctx) },
		func() error { return h.tenants.DeleteTenant(ctx, tenant.ID) },
	} {
		if err := step(); err != nil {
			return fault.New(fault.Internal, "internal", "The tenant is suspended, and only partly deleted. The operator can delete it again.").Because(fmt.Errorf("delete tenant %s: %w", tenant.Slug, err))
		}
	}
	h.vault.Forget(tenant.ID)
	h.policy.Forget(tenant.ID)
	h.toolsets.Forget(tenant.ID)
	v.Log.Info("A tenant was deleted", "tenant", tenant.Slug, "by", v.By())
	return nil
}

// settleUp bills a tenant that is about to be deleted.
func (h Deletion) settleUp(ctx context.Context, tenantID string) error {
	if h.payments != nil {
		if err := h.payments.Leave(ctx, tenantID); err != nil {
			return err
		}
	}
	return h.billing.IssueLast(ctx, tenantID)
}

// SetSuspended closes the ways in first, so that nothing starts behind it.
func (h Deletion) SetSuspended(ctx context.Context, tenantID string, suspended bool) error {
	if err := h.tenants.SetSuspended(ctx, tenantID, suspended); err != nil {
		return err
	}
	if err := h.live.SetSuspended(ctx, tenantID, suspended); err != nil || !suspended {
		return err
	}
	h.onDemand.EndAll(tenantID, "Its tenant was suspended.")
	all, err := h.sandboxes.Live(ctx, tenantID, "")
	if err != nil {
		all = h.sandboxes.Unshelved(tenantID, "") // Those that run must stop all the same.
	}
	for _, live := range all {
		if failed := h.sandboxes.Stop(ctx, tenantID, live.ID); err == nil && !fault.Is(failed, fault.NotFound) { // It may have just ended.
			err = failed
		}
	}
	return err
}
