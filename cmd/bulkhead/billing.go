package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/pflag"

	"bulkhead/alert"
	"bulkhead/billing"
	"bulkhead/billing/payments"
	"bulkhead/internal/postgres"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers"
	"bulkhead/servers/spec"
)

type billingFlags struct {
	invoiceIssuer                             string
	stripeKey, stripeWebhookSecret, stripeURL string
}

func (b *billingFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&b.invoiceIssuer, "invoice-issuer", "", "who invoices are from: a name, and an address on further lines (default: the domain)")
	flags.StringVar(&b.stripeKey, "stripe-key", "", "a Stripe secret key, to let tenants subscribe to plans")
	flags.StringVar(&b.stripeWebhookSecret, "stripe-webhook-secret", "", "the signing secret of the Stripe webhook at /stripe/webhook")
	flags.StringVar(&b.stripeURL, "stripe-url", "", "a stand-in for Stripe's API, for tests")
}

func (b *billingFlags) checkStripe() error {
	if (b.stripeKey == "") != (b.stripeWebhookSecret == "") {
		return errors.New("--stripe-key and --stripe-webhook-secret need each other")
	}
	return nil
}

// startBilling comes after the audit trail, and before anything that starts a sandbox for someone.
func (p *services) startBilling(ctx context.Context, db *postgres.DB) (err error) {
	p.billing, err = billing.Open(ctx, billing.Config{
		DB: db.Pool, DataDir: p.dataDir, Disk: p.disk, Shard: p.shard, Changed: p.member.refreshBilling, Issuer: cmp.Or(p.invoiceIssuer, p.domain), FlushCalls: p.trail.Flush, Log: p.log,
		Warn: func(tenantID string, w billing.Warning) {
			p.alerts.Raise(tenantID, alert.Alert{Kind: alert.KindBudget, Subject: "budget", Text: w.Text, Path: "/usage", Occasion: w.Occasion})
		},
	})
	if err != nil {
		return err
	}
	p.stop.Do(p.billing.Close)
	if p.stripeKey != "" {
		p.payments = payments.New(payments.Config{
			DB: db.Pool, Billing: p.billing, Key: p.stripeKey, WebhookSecret: p.stripeWebhookSecret, URL: p.stripeURL, Log: p.log,
		})
	}
	return nil
}

// meter is for the runtime, which is made before billing and meters nothing until after.
func (p *services) meter(tenantID string, whom nodes.For, limits sandbox.Limits, running bool) (nodes.Charge, error) {
	user := billing.User{TenantID: tenantID, Server: whom.Server, KeyID: whom.Key, Caller: whom.User}
	if running {
		return p.billing.Reopen(user, limits.CPUs, limits.MemoryMB), nil
	}
	return p.billing.Open(user, limits.CPUs, limits.MemoryMB)
}

func (p *services) warmLimit(tenantID string) *int {
	return p.billing.Account(tenantID).Plan.Limits.WarmPool
}

func (p *services) permitFleet(tenantID string, from, to servers.Fleet) error {
	warm := p.templates.Warm(tenantID)
	from.WarmPool, to.WarmPool = from.WarmPool+warm, to.WarmPool+warm
	return p.billing.Grow(tenantID, billing.Fleet(from), billing.Fleet(to))
}

func (p *services) planRoom(tenantID string) spec.Room {
	limits := p.billing.Account(tenantID).Plan.Limits
	if limits.WarmPool != nil {
		limits.WarmPool = new(max(0, *limits.WarmPool-p.templates.Warm(tenantID)))
	}
	return spec.Room{WarmPool: limits.WarmPool, MemoryMB: limits.MemoryMB}
}
