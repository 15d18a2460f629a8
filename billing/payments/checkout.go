package payments

import (
	"context"
	"slices"

	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

func (s *Service) pricesOf(ctx context.Context, name string) (billing.StripePrices, error) {
	plans, err := s.config.Billing.List(ctx)
	if err != nil {
		return billing.StripePrices{}, err
	}
	i := slices.IndexFunc(plans, func(p billing.Plan) bool { return p.Name == name && len(p.Stripe.IDs()) > 0 })
	if i < 0 {
		return billing.StripePrices{}, fault.New(fault.NotFound, "plan_not_found", "There is no plan named %.64q to subscribe to.", name)
	}
	return plans[i].Stripe, nil
}

// quantityOf is nil for a metered price, which takes none.
func quantityOf(prices billing.StripePrices, id string) *int64 {
	if id == prices.Fee {
		return new(int64(1))
	}
	return nil
}

// Checkout returns the address of Stripe's page for subscribing to a plan, which leads back to back.
func (s *Service) Checkout(ctx context.Context, tenant tenants.Tenant, name, back string) (address string, err error) {
	prices, err := s.pricesOf(ctx, name)
	if err != nil {
		return "", err
	}
	err = s.promptly(ctx, tenant.ID, func(ctx context.Context) error {
		customer, err := s.ensureCustomer(ctx, tenant)
		if err == nil {
			err = s.sync(ctx, tenant.ID, customer)
		}
		if err != nil {
			return err
		}
		if s.config.Billing.Account(tenant.ID).Subscribed {
			return fault.New(fault.Conflict, "already_subscribed", "This tenant has a subscription. Reload the page to switch it to another plan.")
		}
		params := &stripe.CheckoutSessionCreateParams{
			Mode: stripe.String(stripe.CheckoutSessionModeSubscription), Customer: &customer, SuccessURL: new(back + "?done=subscribed"), CancelURL: &back,
			// So that Stripe's months are Bulkhead's.
			SubscriptionData: &stripe.CheckoutSessionCreateSubscriptionDataParams{BillingCycleAnchor: new(billing.MonthOf(s.config.Billing.Now()).End().Unix())},
		}
		for _, id := range prices.IDs() {
			params.LineItems = append(params.LineItems, &stripe.CheckoutSessionCreateLineItemParams{Price: &id, Quantity: quantityOf(prices, id)})
		}
		session, err := s.stripe.V1CheckoutSessions.Create(ctx, params)
		if err != nil {
			return failed(err)
		}
		address = session.URL
		return nil
	})
	return address, err
}

// Switch moves a tenant's subscription to another plan at once. Stripe's portal can't, if it has a metered price.
func (s *Service) Switch(ctx context.Context, tenantID, name string) error {
	prices, err := s.pricesOf(ctx, name)
	if err != nil {
		return err
	}
	return s.promptly(ctx, tenantID, func(ctx context.Context) error {
		var subscriptions []*stripe.Subscription
		customer, err := s.customerOf(ctx, tenantID)
		if customer != "" && err == nil {
			subscriptions, err = s.subscriptions(ctx, customer)
		}
		if err != nil {
			return err
		}
		i := slices.IndexFunc(subscriptions, givesPlan)
		if i < 0 {
			return fault.New(fault.Conflict, "not_subscribed", "This tenant has no subscription to switch. Reload the page to subscribe.")
		}
		params, wanted := &stripe.SubscriptionUpdateParams{ProrationBehavior: new("create_prorations")}, prices.IDs()
		for _, item := range subscriptions[i].Items.Data {
			if at := slices.Index(wanted, item.Price.ID); at >= 0 {
				wanted = slices.Delete(wanted, at, at+1)
			} else {
				params.Items = append(params.Items, &stripe.SubscriptionUpdateItemParams{ID: &item.ID, Deleted: new(true)})
			}
		}
		for _, id := range wanted {
			params.Items = append(params.Items, &stripe.SubscriptionUpdateItemParams{Price: &id, Quantity: quantityOf(prices, id)})
		}
		if len(params.Items) > 0 {
			if _, err := s.stripe.V1Subscriptions.Update(ctx, subscriptions[i].ID, params); err != nil {
				return failed(err)
			}
		}
		return s.sync(ctx, tenantID, customer)
	})
}

// Portal returns the address of Stripe's page for a customer's card and invoices, and for cancelling.
func (s *Service) Portal(ctx context.Context, tenantID, back string) (address string, err error) {
	err = s.promptly(ctx, tenantID, func(ctx context.Context) error {
		customer, err := s.customerOf(ctx, tenantID)
		if err != nil {
			return err
		}
		if customer == "" {
			return fault.New(fault.Conflict, "not_a_customer", "Stripe doesn't know this tenant. Subscribe to a plan first.")
		}
		session, err := s.stripe.V1BillingPortalSessions.Create(ctx, &stripe.BillingPortalSessionCreateParams{Customer: &customer, ReturnURL: &back})
		if err != nil {
			return failed(err)
		}
		address = session.URL
		return nil
	})
	return address, err
}
