// Package payments lets tenants pay for plans through Stripe.
//
// A webhook is only a hint that something changed: the subscription is always read back
// from Stripe, so events may come twice, late or out of order. Usage is written down before
// it is sent, and sent again under the same identifier until Stripe has it. Whatever Stripe
// makes of it by its own prices, each month's charge is then corrected to Bulkhead's invoice.
//
// No idempotency key is used for a second attempt, because Stripe would answer with the saved
// error of the first for a day. Each request is safe to repeat without one.
package payments

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
	"bulkhead/internal/fault"
)

// patience is how long a person or a webhook waits for Stripe, over all requests.
const patience = 10 * time.Second

// Config is what a Service needs. URL and Log are optional.
type Config struct {
	DB                 *pgxpool.Pool
	Billing            *billing.Service
	Key, WebhookSecret string
	// URL replaces that of Stripe's API.
	URL string
	Log *slog.Logger
}

// Service is safe for concurrent use.
type Service struct {
	config Config
	stripe *stripe.Client
	// turns holds a channel with room for one for each tenant.
	turns sync.Map
	// checked has the tenants whose customer was looked up under this key, and unknown the customers that it lacks.
	checked, unknown sync.Map
}

// New returns a Service that sends Stripe no usage but at each Report.
func New(config Config) *Service {
	config.Log = cmp.Or(config.Log, slog.Default())
	backend := &stripe.BackendConfig{
		HTTPClient: &http.Client{Timeout: 20 * time.Second}, EnableTelemetry: new(false), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	}
	if config.URL != "" {
		backend.URL = &config.URL
	}
	return &Service{config: config, stripe: stripe.NewClient(config.Key, stripe.WithBackends(stripe.NewBackendsWithConfig(backend)))}
}

// inTurn runs deal when nobody else deals with Stripe about the tenant.
func (s *Service) inTurn(ctx context.Context, tenantID string, deal func(context.Context) error) error {
	stored, _ := s.turns.LoadOrStore(tenantID, make(chan struct{}, 1))
	turn := stored.(chan struct{})
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
		err := deal(ctx)
		if ctx.Err() != nil && fault.Is(err, fault.Internal) { // The turn came with no time left, so a query met the deadline.
			return failed(ctx.Err())
		}
		return err
	case <-ctx.Done():
		return failed(ctx.Err())
	}
}

// promptly is inTurn for someone who waits for the answer.
func (s *Service) promptly(ctx context.Context, tenantID string, deal func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return s.inTurn(ctx, tenantID, deal)
}

func failed(cause error) error {
	message := "Stripe did not take the request. Try again. The operator's log has the cause."
	if refusal, ok := errors.AsType[*stripe.Error](cause); ok && missing(cause) && strings.Contains(refusal.Param, "price") {
		message = "Stripe doesn't know this plan's prices. The operator must give the plan prices from the account and the mode of Bulkhead's Stripe key."
	} else if errors.Is(cause, context.DeadlineExceeded) {
		message = "Stripe did not answer in time. Try again in a few minutes."
	}
	return fault.New(fault.BadGateway, "stripe_failed", "%s", message).Because(cause)
}

// missing reports whether Stripe has no such object. It says that of one in the other mode, too.
func missing(err error) bool {
	refusal, ok := errors.AsType[*stripe.Error](err)
	return ok && refusal.Code == stripe.ErrorCodeResourceMissing
}
