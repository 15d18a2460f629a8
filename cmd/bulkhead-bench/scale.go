package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"bulkhead/e2e/instance"
	"bulkhead/internal/postgres"
)

// seeding fills a database for size tenants. Each has an owner, 10 keys, 10 rules and 9,000
// audit records. The one that is measured has a key and a rule for every ten tenants, and a
// tenth of all the records. Their MACs are made up, so its chains would not verify.
const seeding = `
CREATE TEMPORARY TABLE seeded AS SELECT gen_random_uuid() AS id, 10 AS keys, 9000 AS records, n FROM generate_series(2, SIZE) n;
INSERT INTO tenants (id, slug, name) SELECT id, 'team-' || n, 'Team ' || n FROM seeded;
INSERT INTO accounts (id, email, password_hash) SELECT id, n || '@example.com', '' FROM seeded;
INSERT INTO memberships (tenant_id, account_id, role) SELECT id, id, 'owner' FROM seeded;
INSERT INTO billing_accounts (tenant_id, plan) SELECT id, 'bench' FROM seeded;
INSERT INTO seeded SELECT id, SIZE / 10, 1000 * SIZE + 9000, 1 FROM tenants WHERE slug = 'bench';
INSERT INTO api_keys (id, tenant_id, name, role, prefix, token_hash)
	SELECT gen_random_uuid(), id, 'key ' || k, 'agent', 'bh_', sha256(convert_to(id::text || k, 'UTF8')) FROM seeded, generate_series(1, keys) k;
INSERT INTO policies SELECT id, 2, (SELECT json_build_object('data_rules', 'POLICY'::json->'data_rules', 'rules', json_agg(json_build_object(
		'name', 'rule-' || k, 'effect', 'deny', 'when', format('tool == "tool_%s" && args.path.startsWith("/etc")', k)))) FROM generate_series(1, keys) k)::text, 'bench', now() FROM seeded;
INSERT INTO audit_records SELECT id, 1000 + k, now() - (records - k) * (interval '20 days' / records), 'call', 'key', '', 'key ' || k % 10, 'server-' || k % 5, 1, 'sb',
		'tools/call', 'echo', '{"message":"call ' || k || '"}', 0, 'allow', '', 'ok', '', 500, 0, '' FROM seeded, generate_series(1, records) k;
INSERT INTO audit_totals SELECT tenant_id, date_trunc('hour', at, 'UTC'), server, 'ok', 36, count(*) FROM audit_records WHERE seq > 1000 GROUP BY 1, 2, 3;
INSERT INTO usage_days SELECT tenant_id, (hour AT TIME ZONE 'UTC')::date, server, '', 0, sum(count), 0, 0, 0, 0 FROM audit_totals WHERE server LIKE 'server-%' GROUP BY 1, 2, 3;
ANALYZE`

var scalePages = []string{"/t/bench/overview", "/t/bench/servers", "/t/bench/audit", "/t/bench/audit?decision=deny", "/t/bench/usage", "/t/bench/keys", "/t/bench/policy", "/operator"}

// populated is a Bulkhead with many tenants, and its operator's browser.
type populated struct {
	browser
	calls *contender
}

func (b *bench) populate(ctx context.Context, size int) (populated, error) {
	o, _, _, err := b.hostTrivial(ctx, variant{name: "scale"})
	if err != nil {
		return populated{}, err
	}
	var p populated
	link, err := o.running.SetupLink(ctx)
	if err == nil {
		p.browser, err = becomeOperator(ctx, o.URL, link)
	}
	if err := errors.Join(err, o.running.Stop()); err != nil {
		return populated{}, err
	}
	db, err := postgres.Open(ctx, postgres.Config{DataDir: o.running.DataDir})
	if err != nil {
		return populated{}, err
	}
	_, err = db.Pool.Exec(ctx, strings.NewReplacer("SIZE", fmt.Sprint(size), "POLICY", strings.ReplaceAll(benchPolicy, "'", "''")).Replace(seeding))
	if err == nil { // Or else autovacuum would, during the timing.
		_, err = db.Pool.Exec(ctx, "VACUUM")
	}
	if err := errors.Join(err, db.Close()); err != nil {
		return populated{}, err
	}
	running, err := instance.Start(ctx, o.running.Options)
	if err != nil {
		return populated{}, err
	}
	b.cleanup.Push(running.Stop)
	p.url, o.URL = running.URL, running.URL
	p.calls = overHTTP(fmt.Sprint(size, " tenants"), o.MCPURL("scale"), o.agentKey)
	return p, nil
}

func (b *bench) scale(ctx context.Context) error {
	s, err := b.trivial()
	if err != nil {
		return err
	}
	small, err := b.populate(ctx, 100)
	if err != nil {
		return err
	}
	large, err := b.populate(ctx, 1000)
	if err != nil {
		return err
	}
	both, of := []*contender{small.calls, large.calls}, map[*contender]populated{small.calls: small, large.calls: large}
	rows := []string{"\t100 tenants, 1 million records\t1,000 tenants, 10 million\tratio"}
	ratio := func(what string) float64 {
		few, many := small.calls.times.ms(50), large.calls.times.ms(50)
		rows = append(rows, fmt.Sprintf("%s\t%.2f ms\t%.2f ms\t%.2f×", what, few, many, many/few))
		return many / few
	}
	slowest := 0.0
	for _, path := range scalePages {
		err := interleave(5*b.rounds, both, func(c *contender) error {
			start := time.Now()
			err := of[c].visit(ctx, http.MethodGet, path, nil)
			c.times = append(c.times, time.Since(start))
			return err
		})
		if err != nil {
			return err
		}
		slowest = max(slowest, ratio(path))
	}
	if err := b.latencies(ctx, s, both); err != nil {
		return err
	}
	b.report.atMost("10× the data: call p50", ratio("a call"), 1.5)
	b.report.atMost("10× the data: the page that slows most", slowest, 1.5)
	b.report.table("Medians at ten times the tenants, keys, rules and audit records", rows...)
	return nil
}
