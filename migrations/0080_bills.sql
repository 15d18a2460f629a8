-- +goose Up

ALTER TABLE billing_terms
    -- Who pays at Stripe, for terms that come from a subscription.
    ADD COLUMN stripe_customer text NOT NULL DEFAULT '',
    -- Until this moment, Usage showed these terms with included amounts of their own, whatever
    -- was used earlier in the month. They keep those. It is NULL for terms that began later.
    ADD COLUMN separate_until timestamptz DEFAULT now();
ALTER TABLE billing_terms ALTER COLUMN separate_until DROP DEFAULT;
ALTER TABLE billing_terms DISABLE TRIGGER append_only;
UPDATE billing_terms t SET stripe_customer = a.stripe_customer FROM billing_accounts a
WHERE a.tenant_id = t.tenant_id AND t.subscribed AND a.stripe_customer IS NOT NULL;
ALTER TABLE billing_terms ENABLE TRIGGER append_only;

ALTER TABLE stripe_reports ADD COLUMN customer text NOT NULL DEFAULT '';
UPDATE stripe_reports r SET customer = a.stripe_customer FROM billing_accounts a
WHERE a.tenant_id = r.tenant_id AND a.stripe_customer IS NOT NULL;

-- The part of an invoice that Stripe is to charge. It outlives its tenant, and goes once Stripe has charged exactly that.
CREATE TABLE stripe_dues (
    invoice  bigint NOT NULL REFERENCES invoices,
    customer text NOT NULL,
    month    date NOT NULL,
    currency text NOT NULL,
    amount   bigint NOT NULL,
    PRIMARY KEY (invoice, customer)
);

-- The owners that a tenant had when it was deleted keep its invoices.
CREATE TABLE kept_invoices (
    account_id uuid NOT NULL REFERENCES accounts ON DELETE CASCADE,
    invoice    bigint NOT NULL REFERENCES invoices,
    PRIMARY KEY (account_id, invoice)
);

-- +goose Down
DROP TABLE kept_invoices, stripe_dues;
ALTER TABLE stripe_reports DROP COLUMN customer;
ALTER TABLE billing_terms DROP COLUMN stripe_customer, DROP COLUMN separate_until;
