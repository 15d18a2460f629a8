package payments

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/stripe/stripe-go/v85"

	"bulkhead/tenants"
)

// customerOf asks Stripe which of a tenant's customers exists under the present key, and makes
// that the current one. A customer belongs to one account and one mode, test or live. Earlier
// ones are tried too, so that a start with the wrong key loses none. It returns "" if there is
// none, and needs the tenant's turn.
func (s *Service) customerOf(ctx context.Context, tenantID string) (string, error) {
	current, err := s.currentCustomer(ctx, tenantID)
	if err != nil {
		return "", err
	}
	rows, _ := s.config.DB.Query(ctx, `SELECT stripe_customer FROM billing_terms WHERE tenant_id = $1 AND stripe_customer NOT IN ('', $2) GROUP BY 1 ORDER BY max(id) DESC`, tenantID, current)
	candidates, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return "", err
	}
	if current != "" {
		candidates = append([]string{current}, candidates...)
	}
	found := ""
	for _, id := range candidates {
		if exists, err := s.exists(ctx, id); err != nil {
			return "", err
		} else if exists {
			found = id
			break
		}
	}
	if found == current {
		return found, nil
	}
	s.config.Log.Warn("A tenant's Stripe customer is another under this key", "tenant", tenantID, "was", current, "is", found)
	return found, s.config.Billing.SetCustomer(ctx, tenantID, found)
}

// checkedCustomerOf asks Stripe only the first time, and then also reads the subscription, whose events may have been missed.
func (s *Service) checkedCustomerOf(ctx context.Context, tenantID string) (string, error) {
	if _, checked := s.checked.Load(tenantID); checked {
		return s.currentCustomer(ctx, tenantID)
	}
	customer, err := s.customerOf(ctx, tenantID)
	if err == nil && customer != "" {
		err = s.sync(ctx, tenantID, customer)
	}
	if err == nil {
		s.checked.Store(tenantID, true)
	}
	return customer, err
}

func (s *Service) currentCustomer(ctx context.Context, tenantID string) (id string, err error) {
	err = s.config.DB.QueryRow(ctx, `SELECT coalesce((SELECT stripe_customer FROM billing_accounts WHERE tenant_id = $1), '')`, tenantID).Scan(&id)
	return id, err
}

func (s *Service) exists(ctx context.Context, id string) (bool, error) {
	if _, unknown := s.unknown.Load(id); unknown {
		return false, nil
	}
	customer, err := s.stripe.V1Customers.Retrieve(ctx, id, nil)
	if missing(err) || err == nil && customer.Deleted {
		s.unknown.Store(id, true)
		return false, nil
	}
	if err != nil {
		return false, failed(err)
	}
	return true, nil
}

// ensureCustomer may leave an unused customer at Stripe, if a reply is lost. Nothing is charged to that.
func (s *Service) ensureCustomer(ctx context.Context, tenant tenants.Tenant) (string, error) {
	if id, err := s.customerOf(ctx, tenant.ID); id != "" || err != nil {
		return id, err
	}
	customer, err := s.stripe.V1Customers.Create(ctx, &stripe.CustomerCreateParams{Name: &tenant.Name, Metadata: map[string]string{"bulkhead_tenant": tenant.Slug}})
	if err != nil {
		return "", failed(err)
	}
	return customer.ID, s.config.Billing.SetCustomer(ctx, tenant.ID, customer.ID)
}
