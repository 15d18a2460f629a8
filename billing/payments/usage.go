package payments

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
)

// eventPrefix and a meter's name make the event name of its Stripe meter.
const eventPrefix = "bulkhead_"

// maxAge is that of the oldest meter event that Stripe takes.
const maxAge = 35 * 24 * time.Hour

func (s *Service) reportOn(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.config.ReportEvery):
		}
		if err := s.Report(ctx); err != nil && ctx.Err() == nil {
			s.config.Log.Error("Some usage has not reached Stripe, and will be sent again", "error", err)
		}
	}
}

// Report sends Stripe what its customers have used since the last time.
func (s *Service) Report(ctx context.Context) error {
	if err := s.config.Billing.Settle(ctx); err != nil {
		return err
	}
	type account struct{ TenantID, Customer string }
	rows, _ := s.config.DB.Query(ctx, `SELECT tenant_id::text, stripe_customer FROM billing_accounts WHERE stripe_customer IS NOT NULL`)
	accounts, err := pgx.CollectRows(rows, pgx.RowToStructByPos[account])
	for _, a := range accounts {
		unlock := s.lock(a.TenantID)
		err = errors.Join(err, s.report(ctx, a.TenantID, a.Customer))
		unlock()
	}
	return err
}

// report needs the tenant's lock.
func (s *Service) report(ctx context.Context, tenantID, customer string) error {
	now := s.config.Billing.Now()
	month := billing.MonthOf(now)
	if err := errors.Join(s.note(ctx, tenantID, month.Add(-1), month.Start().Add(-time.Second)), s.note(ctx, tenantID, month, now)); err != nil {
		return err
	}
	type report struct {
		ID, Meter string
		Quantity  int64
		At        time.Time
	}
	rows, _ := s.config.DB.Query(ctx, `SELECT id::text, meter, quantity, at FROM stripe_reports WHERE tenant_id = $1 AND NOT sent AND at > $2 ORDER BY at`, tenantID, now.Add(-maxAge))
	unsent, err := pgx.CollectRows(rows, pgx.RowToStructByPos[report])
	// A meter that fails, as one that the operator didn't make does, holds up no other.
	failing := map[string]bool{}
	for _, r := range unsent {
		if failing[r.Meter] {
			continue
		}
		params := &stripe.BillingMeterEventCreateParams{
			EventName: new(eventPrefix + r.Meter), Identifier: &r.ID, Timestamp: new(r.At.Unix()),
			Payload: map[string]string{"stripe_customer_id": customer, "value": strconv.FormatInt(r.Quantity, 10)},
		}
		params.SetIdempotencyKey(r.ID)
		_, sendErr := s.stripe.V1BillingMeterEvents.Create(ctx, params)
		if sendErr == nil {
			_, sendErr = s.config.DB.Exec(ctx, `UPDATE stripe_reports SET sent = true WHERE tenant_id = $1 AND id = $2`, tenantID, r.ID)
		}
		err, failing[r.Meter] = errors.Join(err, sendErr), sendErr != nil
	}
	return err
}

// note writes down the whole units of a month that no report has yet. Fractions wait for the next.
func (s *Service) note(ctx context.Context, tenantID string, month billing.Month, at time.Time) error {
	used, err := s.config.Billing.SubscribedUsage(ctx, tenantID, month)
	for _, m := range billing.Meters {
		if err == nil && used.Whole(m) > 0 {
			_, err = s.config.DB.Exec(ctx, `INSERT INTO stripe_reports SELECT $1, $2, $3, $4, $5 - reported, $6
				FROM (SELECT coalesce(sum(quantity), 0)::bigint AS reported FROM stripe_reports WHERE tenant_id = $2 AND month = $3 AND meter = $4) r WHERE $5 > reported`,
				uuid.NewString(), tenantID, month.Start(), m.String(), used.Whole(m), at)
		}
	}
	return err
}
