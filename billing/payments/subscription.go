package payments

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
	"bulkhead/internal/fault"
)

// paying are the statuses that give a plan. Stripe is still trying the card of one that is past due.
var paying = []stripe.SubscriptionStatus{stripe.SubscriptionStatusActive, stripe.SubscriptionStatusTrialing, stripe.SubscriptionStatusPastDue}

func givesPlan(subscription *stripe.Subscription) bool {
	return slices.Contains(paying, subscription.Status) && subscription.Items != nil
}

// Receive handles a webhook. After an error, Stripe sends it again.
func (s *Service) Receive(ctx context.Context, body []byte, signature string) error {
	// Only the customer's ID is read, which every version of the API has in the same place.
	event, err := stripe.ConstructEvent(body, signature, s.config.WebhookSecret, stripe.WithIgnoreAPIVersionMismatch())
	if err != nil {
		return fault.New(fault.Malformed, "bad_signature", "This is not a recent event with the signature of this installation's Stripe webhook.")
	}
	if event.Data == nil || !strings.HasPrefix(string(event.Type), "customer.subscription.") && event.Type != stripe.EventTypeCheckoutSessionCompleted {
		return nil
	}
	customer, _ := event.Data.Object["customer"].(string)
	var tenantID string
	err = s.config.DB.QueryRow(ctx, `SELECT tenant_id::text FROM billing_accounts WHERE stripe_customer = $1`, customer).Scan(&tenantID)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil // The Stripe account may have other business.
	}
	if err != nil {
		return err
	}
	return s.promptly(ctx, tenantID, func(ctx context.Context) error { return s.sync(ctx, tenantID, customer) })
}

// subscriptions returns those that are not cancelled, newest first.
func (s *Service) subscriptions(ctx context.Context, customer string) ([]*stripe.Subscription, error) {
	return collect(s.stripe.V1Subscriptions.List(ctx, &stripe.SubscriptionListParams{Customer: &customer}).All(ctx))
}

func collect[T any](pages stripe.Seq2[T, error]) (all []T, _ error) {
	for item, err := range pages {
		if err != nil {
			return nil, failed(err)
		}
		all = append(all, item)
	}
	return all, nil
}

// sync gives a tenant the plan that it pays for now. It needs the tenant's turn.
func (s *Service) sync(ctx context.Context, tenantID, customer string) error {
	subscriptions, err := s.subscriptions(ctx, customer)
	if err != nil {
		return err
	}
	plans, err := s.config.Billing.List(ctx)
	if err != nil {
		return err
	}
	status := ""
	for _, subscription := range subscriptions {
		if status == "" {
			status = string(subscription.Status)
		}
		if !givesPlan(subscription) {
			continue
		}
		var prices []string
		for _, item := range subscription.Items.Data {
			prices = append(prices, item.Price.ID)
		}
		slices.Sort(prices)
		if i := slices.IndexFunc(plans, func(p billing.Plan) bool { return slices.Equal(p.Stripe.IDs(), prices) }); i >= 0 && len(prices) > 0 {
			return s.config.Billing.Subscribe(ctx, tenantID, plans[i].Name, string(subscription.Status))
		}
		// Its plan has been given new prices, and it keeps the plan that it pays for.
		if account := s.config.Billing.Account(tenantID); account.Subscribed {
			return s.config.Billing.Subscribe(ctx, tenantID, account.Plan.Name, string(subscription.Status))
		}
		s.config.Log.Warn("A Stripe subscription has the prices of no plan", "subscription", subscription.ID)
	}
	return s.config.Billing.Subscribe(ctx, tenantID, "", status)
}

// Leave reports a tenant's last usage and cancels its subscriptions, before it is deleted.
// The month's fee stays paid, as it is on the last invoice.
func (s *Service) Leave(ctx context.Context, tenantID string) error {
	return s.inTurn(ctx, tenantID, func(ctx context.Context) error {
		customer, err := s.customerOf(ctx, tenantID)
		if customer == "" || err != nil {
			return err
		}
		if err := errors.Join(s.config.Billing.Settle(ctx), s.report(ctx, tenantID, customer)); err != nil {
			s.config.Log.Warn("A deleted tenant's last usage did not reach Stripe's meters, and is charged as a correction", "tenant", tenantID, "error", err)
		}
		subscriptions, err := s.subscriptions(ctx, customer)
		for _, subscription := range subscriptions {
			if _, err := s.stripe.V1Subscriptions.Cancel(ctx, subscription.ID, &stripe.SubscriptionCancelParams{InvoiceNow: new(true), Prorate: new(false)}); err != nil {
				return failed(err)
			}
		}
		return err
	})
}
