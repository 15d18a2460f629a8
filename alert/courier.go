package alert

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
)

// retries are the waits after each failed delivery. After the last, it is given up.
var retries = []time.Duration{5 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 8 * time.Hour}

const (
	// sendsAtOnce is across tenants. Each has one at a time, so that a slow webhook
	// delays no other.
	sendsAtOnce = 32
	lookEvery   = 5 * time.Second
)

type tenantName struct{ id, slug string }

type parcel struct {
	tenant   tenantName
	attempts int
	Item
}

func (s *Service) sendOn(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	busy, done := map[string]bool{}, make(chan string, sendsAtOnce)
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	for {
		parcels, err := s.due(ctx, slices.AppendSeq([]string{}, maps.Keys(busy)))
		s.report(ctx, "Webhooks' deliveries were not read", err)
		for _, p := range parcels {
			busy[p.tenant.id] = true
			sending.Go(func() {
				if err := s.deliver(ctx, p); err != nil {
					s.report(ctx, "A webhook's delivery was not recorded", err)
					pause(ctx, lookEvery)
				}
				done <- p.tenant.id
			})
		}
		select {
		case <-ctx.Done():
			return
		case tenantID := <-done:
			delete(busy, tenantID)
		case <-s.sendable:
		case <-look.C:
		}
	}
}

// due returns the next delivery of each tenant that is not busy.
func (s *Service) due(ctx context.Context, busy []string) ([]parcel, error) {
	rows, _ := s.config.DB.Query(ctx, `SELECT * FROM (
			SELECT DISTINCT ON (tenant_id) tenant_id::text, (SELECT slug FROM tenants WHERE id = tenant_id), attempts, `+itemColumns+`
			FROM alerts WHERE delivery = 'pending' AND attempt_at <= $1 AND tenant_id::text <> ALL ($2) AND `+s.config.Shard.Where("tenant_id")+` ORDER BY tenant_id, attempts, id
		) next ORDER BY attempts, id LIMIT $3`, s.config.Now(), busy, sendsAtOnce-len(busy))
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (p parcel, err error) {
		err = row.Scan(append([]any{&p.tenant.id, &p.tenant.slug, &p.attempts}, p.fields()...)...)
		return p, err
	})
}

func (s *Service) deliver(ctx context.Context, p parcel) error {
	w, err := s.webhook(ctx, p.tenant.id)
	state, failure, next := Sent, "", s.config.Now()
	if fault.Is(err, fault.NotFound) {
		state = NoWebhook
	} else if err != nil {
		return err
	} else if err := s.send(ctx, w, p.tenant, p.Item); err != nil {
		if state, failure = Failed, plaintext.Head(err.Error(), 500); p.attempts < len(retries) {
			state, next = Pending, next.Add(retries[p.attempts])
		}
	}
	_, err = s.config.DB.Exec(ctx, `UPDATE alerts SET delivery = $3, failure = $4, attempt_at = $5, attempts = attempts + 1 WHERE tenant_id = $1 AND id = $2`,
		p.tenant.id, p.ID, state, failure, next)
	return err
}
