// Package payments lets tenants pay for plans through Stripe.
//
// A webhook is only a hint that something changed: the subscription is always read back
// from Stripe, so events may come twice, late or out of order. Usage is written down before
// it is sent, and sent again under the same identifier until Stripe has it.
package payments

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

// Config is what a Service needs. URL and Log are optional.
type Config struct {
	DB                 *pgxpool.Pool
	Billing            *billing.Service
	Key, WebhookSecret string
	// URL replaces that of Stripe's API.
	URL         string
	ReportEvery time.Duration
	Log         *slog.Logger
}

// Service is safe for concurrent use.
type Service struct {
	config  Config
	stripe  *stripe.Client
	cancel  context.CancelFunc
	running sync.WaitGroup
	// locks holds a *sync.Mutex for each tenant, for whoever deals with Stripe about it.
	locks sync.Map
}

// New starts reporting usage. Close it before billing.
func New(ctx context.Context, config Config) *Service {
	config.Log = cmp.Or(config.Log, slog.Default())
	backend := &stripe.BackendConfig{
		HTTPClient: &http.Client{Timeout: 20 * time.Second}, EnableTelemetry: new(false), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	}
	if config.URL != "" {
		backend.URL = &config.URL
	}
	s := &Service{config: config, stripe: stripe.NewClient(config.Key, stripe.WithBackends(stripe.NewBackendsWithConfig(backend)))}
	ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	s.running.Go(func() { s.reportOn(ctx) })
	return s
}

// Close leaves what is unsent for the next start.
func (s *Service) Close() {
	s.cancel()
	s.running.Wait()
}

func (s *Service) lock(tenantID string) (unlock func()) {
	stored, _ := s.locks.LoadOrStore(tenantID, new(sync.Mutex))
	mu := stored.(*sync.Mutex)
	mu.Lock()
	return mu.Unlock
}

func failed(cause error) error {
	return fault.New(fault.BadGateway, "stripe_failed", "Stripe did not take the request. Try again. The operator's log has the cause.").Because(cause)
}

// customerOf returns "" for a tenant that Stripe doesn't know.
func (s *Service) customerOf(ctx context.Context, tenantID string) (id string, err error) {
	err = s.config.DB.QueryRow(ctx, `SELECT coalesce(stripe_customer, '') FROM billing_accounts WHERE tenant_id = $1`, tenantID).Scan(&id)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil
	}
	return id, err
}

func (s *Service) ensureCustomer(ctx context.Context, tenant tenants.Tenant) (string, error) {
	if id, err := s.customerOf(ctx, tenant.ID); id != "" || err != nil {
		return id, err
	}
	params := &stripe.CustomerCreateParams{Name: &tenant.Name, Metadata: map[string]string{"bulkhead_tenant": tenant.Slug}}
	params.SetIdempotencyKey("customer-" + tenant.ID)
	customer, err := s.stripe.V1Customers.Create(ctx, params)
	if err != nil {
		return "", failed(err)
	}
	_, err = s.config.DB.Exec(ctx, `INSERT INTO billing_accounts (tenant_id, stripe_customer) VALUES ($1, $2)
		ON CONFLICT (tenant_id) DO UPDATE SET stripe_customer = $2`, tenant.ID, customer.ID)
	return customer.ID, err
}

// Checkout returns the address of Stripe's page for subscribing to a plan, which leads back to back.
func (s *Service) Checkout(ctx context.Context, tenant tenants.Tenant, name, back string) (string, error) {
	defer s.lock(tenant.ID)()
	plans, err := s.config.Billing.List(ctx)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(plans, func(p billing.Plan) bool { return p.Name == name && len(p.Stripe.IDs()) > 0 })
	if i < 0 {
		return "", fault.New(fault.NotFound, "plan_not_found", "There is no plan named %.64q to subscribe to.", name)
	}
	customer, err := s.ensureCustomer(ctx, tenant)
	if err == nil {
		err = s.sync(ctx, tenant.ID, customer)
	}
	if err != nil {
		return "", err
	}
	if s.config.Billing.Account(tenant.ID).Subscribed {
		return "", fault.New(fault.Conflict, "already_subscribed", "This tenant has a subscription. Change or cancel it in Stripe's portal.")
	}
	params := &stripe.CheckoutSessionCreateParams{
		Mode: stripe.String(stripe.CheckoutSessionModeSubscription), Customer: &customer, SuccessURL: new(back + "?done=subscribed"), CancelURL: &back,
		// So that Stripe's months are Bulkhead's.
		SubscriptionData: &stripe.CheckoutSessionCreateSubscriptionDataParams{BillingCycleAnchor: new(billing.MonthOf(s.config.Billing.Now()).End().Unix())},
	}
	for _, id := range plans[i].Stripe.IDs() {
		item := &stripe.CheckoutSessionCreateLineItemParams{Price: &id}
		if id == plans[i].Stripe.Fee { // A metered price takes no quantity.
			item.Quantity = new(int64(1))
		}
		params.LineItems = append(params.LineItems, item)
	}
	session, err := s.stripe.V1CheckoutSessions.Create(ctx, params)
	if err != nil {
		return "", failed(err)
	}
	return session.URL, nil
}

// Portal returns the address of Stripe's page for a customer's card, invoices and subscription.
func (s *Service) Portal(ctx context.Context, tenantID, back string) (string, error) {
	customer, err := s.customerOf(ctx, tenantID)
	if err != nil {
		return "", err
	}
	if customer == "" {
		return "", fault.New(fault.Conflict, "not_a_customer", "This tenant has never subscribed to a plan.")
	}
	session, err := s.stripe.V1BillingPortalSessions.Create(ctx, &stripe.BillingPortalSessionCreateParams{Customer: &customer, ReturnURL: &back})
	if err != nil {
		return "", failed(err)
	}
	return session.URL, nil
}
