package web

import (
	"context"
	"fmt"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/audit"
	"bulkhead/internal/fault"
	"bulkhead/tenants"
	"bulkhead/views"
)

const deletePatience = 2 * time.Minute

// deletionPage and deleteTenant serve an owner, and the operator, who has no role on its own pages.
func (s *site) deletionPage(c *fiber.Ctx) error { return s.renderDeletion(c, views.Form{}) }

func (s *site) renderDeletion(c *fiber.Ctx, form views.Form) (err error) {
	v := visitOf(c)
	frame := v.frame
	page := views.Deletion{Tenant: frame.Tenant, Subscribed: s.Billing.Account(v.tenantID()).Subscribed, Action: c.Path(), Back: frame.Path("/team"), Form: form}
	if page.Bills, err = s.Billing.LastBills(v.Context(), v.tenantID()); err != nil {
		return err
	}
	if frame.Role == "" {
		frame.Tenant, page.Back = tenants.Tenant{}, "/operator"
	}
	return render(c, views.DeleteTenant(frame, page))
}

func (s *site) deleteTenant(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	tenant := v.frame.Tenant
	if values.Get("slug") != tenant.Slug {
		form := typed(values, "slug")
		s.refuse(c, &form, fault.BadField("slug", "Nothing was deleted. To delete this tenant, type its name: %s.", tenant.Slug))
		return s.renderDeletion(c, form)
	}
	v.changesNothing = true // Its trail goes with it.
	if err := s.erase(v.Context(), tenant, v.person.Account); err != nil {
		return fault.New(fault.Internal, "internal", "The tenant is suspended, and only partly deleted. The operator can delete it again.").Because(err)
	}
	if v.frame.Role == "" {
		return redirect(c, "/operator?done=erased")
	}
	last, err := s.Billing.Invoices(v.Context(), tenant.ID, 0, 1)
	if err != nil {
		return err
	}
	if len(last) == 0 {
		return redirect(c, "/")
	}
	return redirect(c, fmt.Sprintf("/account/invoices/%d?done=erased", last[0].Number))
}

// erase removes all that a tenant owns. Its row goes last, so that after a failure
// or a crash it is still there, suspended, to be deleted again.
func (s *site) erase(ctx context.Context, tenant tenants.Tenant, by tenants.Account) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deletePatience)
	defer cancel()
	for _, step := range []func() error{
		func() error { return s.setSuspended(ctx, tenant.ID, true) },
		func() error { return s.Machines.DropTenant(ctx, tenant.ID) },
		func() error { return s.Catalog.DeleteAll(ctx, tenant.ID) },
		func() error { return s.settleUp(ctx, tenant.ID) },
		func() error {
			return s.Audit.Record(audit.Record{TenantID: tenant.ID, Kind: audit.Change, Method: audit.DeleteTenant, ActorType: audit.ByPerson, ActorID: by.ID, Actor: by.Email})
		},
		func() error { return s.Audit.Flush(ctx) },
		func() error { return s.Tenants.DeleteTenant(ctx, tenant.ID) },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("delete tenant %s: %w", tenant.Slug, err)
		}
	}
	s.Vault.Forget(tenant.ID)
	s.Policy.Forget(tenant.ID)
	s.Log.Info("A tenant was deleted", "tenant", tenant.Slug, "by", by.Email)
	return nil
}

// settleUp bills a tenant that is about to be deleted.
func (s *site) settleUp(ctx context.Context, tenantID string) error {
	if s.Payments != nil {
		if err := s.Payments.Leave(ctx, tenantID); err != nil {
			return err
		}
	}
	return s.Billing.IssueLast(ctx, tenantID)
}
