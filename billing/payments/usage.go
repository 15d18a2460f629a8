package payments

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
)

// eventPrefix and a meter's name make the event name of its Stripe meter.
const eventPrefix = "bulkhead_"

// Report sends Stripe what its customers have used since the last time, and corrects its charges for the months that have an invoice.
func (s *Service) Report(ctx context.Context) error {
	if err := s.config.Billing.Settle(ctx); err != nil {
		return err
	}
	rows, _ := s.config.DB.Query(ctx, `SELECT tenant_id::text FROM billing_accounts WHERE stripe_customer IS NOT NULL
		UNION SELECT tenant_id::text FROM billing_terms WHERE stripe_customer <> ''`)
	tenantIDs, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, tenantID := range tenantIDs {
		err = errors.Join(err, s.inTurn(ctx, tenantID, func(ctx context.Context) error {
			customer, err := s.checkedCustomerOf(ctx, tenantID)
			if customer == "" || err != nil {
				return err
			}
			return s.report(ctx, tenantID, customer)
		}))
	}
	return errors.Join(err, s.inTurn(ctx, duesTurn, s.chargeDues))
}

// report needs the tenant's turn. What an ended month has left is charged by its correction: Stripe
// would add it to the draft only when it finalizes that, after the correction was worked out.
func (s *Service) report(ctx context.Context, tenantID, customer string) error {
	now := s.config.Billing.Now()
	month := billing.MonthOf(now)
	if err := s.note(ctx, tenantID, customer, month, now); err != nil {
		return err
	}
	type report struct {
		ID, Meter string
		Quantity  int64
		At        time.Time
	}
	rows, _ := s.config.DB.Query(ctx, `SELECT id::text, meter, quantity, at FROM stripe_reports WHERE tenant_id = $1 AND customer = $2 AND month = $3 AND NOT sent ORDER BY at`,
		tenantID, customer, month.Start())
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
		_, sendErr := s.stripe.V1BillingMeterEvents.Create(ctx, params)
		if sendErr == nil || isRepeat(sendErr) {
			_, sendErr = s.config.DB.Exec(ctx, `UPDATE stripe_reports SET sent = true WHERE tenant_id = $1 AND id = $2`, tenantID, r.ID)
		}
		err, failing[r.Meter] = errors.Join(err, sendErr), sendErr != nil
	}
	return err
}

// isRepeat reports whether Stripe refused a meter event because it has one with that identifier. The refusal may have no code.
func isRepeat(err error) bool {
	refusal, ok := errors.AsType[*stripe.Error](err)
	return ok && (refusal.Code == "duplicate_meter_event" || strings.Contains(refusal.Msg, "already exists with identifier"))
}

// note writes down the whole units of a month that no report has yet. Fractions wait for the next.
func (s *Service) note(ctx context.Context, tenantID, customer string, month billing.Month, at time.Time) error {
	used, err := s.config.Billing.SubscribedUsage(ctx, tenantID, customer, month)
	for _, m := range billing.Meters {
		if err == nil && used.Whole(m) > 0 {
			_, err = s.config.DB.Exec(ctx, `INSERT INTO stripe_reports SELECT $1, $2, $3, $4, $5 - reported, $6, false, $7
				FROM (SELECT coalesce(sum(quantity), 0)::bigint AS reported FROM stripe_reports WHERE tenant_id = $2 AND month = $3 AND meter = $4 AND customer = $7) r WHERE $5 > reported`,
				uuid.NewString(), tenantID, month.Start(), m.String(), used.Whole(m), at, customer)
		}
	}
	return err
}
