package web

import (
	"context"

	"github.com/gofiber/fiber/v2"

	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/views"
)

const (
	tenantsPerPage = 100
)

func (s *site) operatorPage(c *fiber.Ctx) error { return s.renderOperator(c, views.Host{}) }

func (s *site) renderOperator(c *fiber.Ctx, host views.Host) error {
	v := visitOf(c)
	standings, err := s.Tenants.Standings(v.Context(), c.Query("cursor"), tenantsPerPage+1)
	if err != nil {
		return err
	}
	if len(standings) > tenantsPerPage {
		standings, host.Next = standings[:tenantsPerPage], standings[tenantsPerPage-1].Slug
	}
	if host.Plans, err = s.Billing.List(v.Context()); err != nil {
		return err
	}
	host.Capacity, host.OpenSignUp = s.Catalog.Capacity(), s.OpenSignUp
	for _, standing := range standings {
		row := views.TenantRow{Standing: standing, Servers: len(s.Catalog.Routes(standing.ID)), MemoryMB: host.Capacity.HeldByTenant[standing.ID]}
		row.Account = s.Billing.Account(standing.ID)
		for _, live := range s.Sandboxes.Live(standing.ID, "") {
			if live.State == sandboxes.Running {
				row.Running++
			} else {
				row.Asleep++
			}
		}
		for _, machine := range s.Machines.List(ondemand.Caller{TenantID: standing.ID}) {
			if machine.State == ondemand.Running {
				row.Running++
			} else {
				row.Asleep++
			}
		}
		host.Tenants = append(host.Tenants, row)
	}
	frame := v.page()
	if host.Link != "" || host.Reset.Err != nil {
		frame.Address = "/operator"
	}
	return render(c, views.Operator(frame, host))
}

func (s *site) startReset(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	host := views.Host{Reset: typed(values, "email")}
	if token, err := s.Accounts.StartReset(v.Context(), values.Get("email")); err != nil {
		s.refuse(c, &host.Reset, err)
	} else {
		host.Link = s.origin(v) + "/reset-password?token=" + token
		s.Log.Info("The operator made a link that resets a password", "account", values.Get("email"))
	}
	return s.renderOperator(c, host)
}

// anyTenant finds the tenant that the operator names, whose audit trail then gets the change.
func (s *site) anyTenant(c *fiber.Ctx) error {
	v := visitOf(c)
	tenant, err := s.Tenants.TenantBySlug(v.Context(), c.Params("tenant"))
	if err != nil {
		return err
	}
	v.frame.Tenant = tenant
	return c.Next()
}

// setSuspended closes the ways in first, so that nothing starts behind it.
func (s *site) setSuspended(ctx context.Context, tenantID string, suspended bool) error {
	if err := s.Tenants.SetSuspended(ctx, tenantID, suspended); err != nil {
		return err
	}
	if err := s.Catalog.SetSuspended(ctx, tenantID, suspended); err != nil || !suspended {
		return err
	}
	s.Machines.EndAll(tenantID, "Its tenant was suspended.")
	for _, live := range s.Sandboxes.Live(tenantID, "") {
		_ = s.Sandboxes.Stop(tenantID, live.ID) // It may have just ended.
	}
	return nil
}

func (s *site) suspendTenant(c *fiber.Ctx) error {
	v := visitOf(c)
	if err := s.setSuspended(v.Context(), v.tenantID(), true); err != nil {
		return err
	}
	return redirect(c, "/operator?done=suspended")
}

func (s *site) resumeTenant(c *fiber.Ctx) error {
	v := visitOf(c)
	if err := s.Billing.CheckOpen(v.Context(), v.tenantID()); err != nil {
		return err
	}
	if err := s.setSuspended(v.Context(), v.tenantID(), false); err != nil {
		return err
	}
	return redirect(c, "/operator?done=resumed")
}
