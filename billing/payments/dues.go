package payments

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
)

const (
	// duesTurn stands for a tenant in inTurn. A due may have none any more.
	duesTurn = "dues"
	// invoiceMark is the key of the metadata that says which of Bulkhead's invoices a correction is for.
	invoiceMark = "bulkhead_invoice"
)

// due is what one of Bulkhead's invoices has for the time under a customer's subscriptions.
type due struct {
	Invoice  int64
	Customer string
	Month    time.Time
	Currency billing.Currency
	Amount   int64
}

func (d due) mark() string { return strconv.FormatInt(d.Invoice, 10) }

func (d due) end() time.Time { return billing.MonthOf(d.Month).End() }

// atStripe is the amount in Stripe's unit, which for a few currencies is not the usual minor one.
func (d due) atStripe() int64 {
	digits := 2
	if strings.Contains("bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf", string(d.Currency)) {
		digits = 0
	} else if strings.Contains("bhd jod kwd omr tnd", string(d.Currency)) {
		digits = 3
	}
	return int64(math.Round(d.Currency.Major(d.Amount) * math.Pow10(digits)))
}

// covers reports whether a line at Stripe charges for the due's month. What the operator added by hand doesn't.
func (d due) covers(line *stripe.InvoiceLineItem) bool {
	if mark, ours := line.Metadata[invoiceMark]; ours {
		return mark == d.mark()
	}
	parent := line.Parent
	ofSubscription := parent != nil && (parent.SubscriptionItemDetails != nil || parent.InvoiceItemDetails != nil && parent.InvoiceItemDetails.Proration)
	return ofSubscription && line.Period != nil && line.Period.Start >= d.Month.Unix() && line.Period.Start < d.end().Unix()
}

func (s *Service) chargeDues(ctx context.Context) error {
	rows, _ := s.config.DB.Query(ctx, `SELECT invoice, customer, month, currency, amount FROM stripe_dues ORDER BY invoice`)
	dues, err := pgx.CollectRows(rows, pgx.RowToStructByPos[due])
	for _, d := range dues {
		settled, failure := s.correct(ctx, d)
		if settled {
			_, failure = s.config.DB.Exec(ctx, `DELETE FROM stripe_dues WHERE invoice = $1 AND customer = $2`, d.Invoice, d.Customer)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("charge invoice %d: %w", d.Invoice, failure))
		}
	}
	return err
}

// correct adds the difference between a due and what Stripe charges for its month. It reads that
// anew each time, earlier corrections included, so a lost reply or a crash charges nothing twice.
// The due is settled once the two are equal and Stripe has no draft left to change.
func (s *Service) correct(ctx context.Context, d due) (settled bool, err error) {
	if exists, err := s.exists(ctx, d.Customer); !exists {
		return false, err
	}
	subscriptions, err := collect(s.stripe.V1Subscriptions.List(ctx, &stripe.SubscriptionListParams{Customer: &d.Customer, Status: new("all")}).All(ctx))
	if err != nil || slices.ContainsFunc(subscriptions, d.awaits) {
		return false, err
	}
	if slices.ContainsFunc(subscriptions, d.hadTrial) {
		return true, nil // Only the operator can grant one, and a correction would take it back.
	}
	charged, draft, err := s.charged(ctx, d)
	if err != nil {
		return false, err
	}
	if charged == d.atStripe() {
		return draft == "", nil
	}
	marked := map[string]string{invoiceMark: d.mark()}
	if draft == "" {
		params := &stripe.InvoiceCreateParams{Customer: &d.Customer, Currency: new(string(d.Currency)), AutoAdvance: new(true), Metadata: marked}
		// Checkout saves the card on the subscription, and not as the customer's default.
		if len(subscriptions) > 0 && subscriptions[0].DefaultPaymentMethod != nil {
			params.DefaultPaymentMethod = &subscriptions[0].DefaultPaymentMethod.ID
		}
		invoice, err := s.stripe.V1Invoices.Create(ctx, params)
		if err != nil {
			return false, err
		}
		draft = invoice.ID
	}
	_, err = s.stripe.V1InvoiceItems.Create(ctx, &stripe.InvoiceItemCreateParams{
		Customer: &d.Customer, Invoice: &draft, Amount: new(d.atStripe() - charged), Currency: new(string(d.Currency)), Metadata: marked, Discountable: new(true),
		Description: new(fmt.Sprintf("Correction to match invoice no. %d for %s", d.Invoice, d.Month.Format("January 2006"))),
	})
	return false, err
}

// awaits reports whether Stripe has yet to invoice a subscription for the due's month.
func (d due) awaits(subscription *stripe.Subscription) bool {
	return givesPlan(subscription) && slices.ContainsFunc(subscription.Items.Data, func(item *stripe.SubscriptionItem) bool { return item.CurrentPeriodStart < d.end().Unix() })
}

func (d due) hadTrial(subscription *stripe.Subscription) bool {
	return subscription.TrialEnd > d.Month.Unix() && subscription.TrialStart < d.end().Unix()
}

// charged sums Stripe's lines for a due, before discounts and tax, and finds a draft that can take one more.
// A void invoice counts, so that what the operator forgave is not charged again.
func (s *Service) charged(ctx context.Context, d due) (total int64, draft string, err error) {
	since := &stripe.RangeQueryParams{GreaterThanOrEqual: d.Month.AddDate(0, 0, -1).Unix()}
	invoices, err := collect(s.stripe.V1Invoices.List(ctx, &stripe.InvoiceListParams{Customer: &d.Customer, CreatedRange: since}).All(ctx))
	for _, invoice := range invoices {
		if invoice.Metadata[invoiceMark] == "" && (invoice.Parent == nil || invoice.Parent.SubscriptionDetails == nil) {
			continue
		}
		if string(invoice.Currency) != string(d.Currency) {
			return 0, "", fmt.Errorf("the plan is in %s, and Stripe's invoice %s is in %s", d.Currency, invoice.ID, invoice.Currency)
		}
		lines, err := collect(s.stripe.V1Invoices.ListLines(ctx, &stripe.InvoiceListLinesParams{Invoice: &invoice.ID}).All(ctx))
		if err != nil {
			return 0, "", err
		}
		for _, line := range lines {
			if d.covers(line) {
				total += line.Amount
			}
		}
		if invoice.Status == stripe.InvoiceStatusDraft {
			draft = invoice.ID
		}
	}
	return total, draft, err
}
