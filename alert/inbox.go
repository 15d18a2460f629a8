package alert

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// keepDays is how long an alert stays in the inbox.
const keepDays = 90

// Delivery is how far an alert has got to the webhook.
type Delivery string

// NoWebhook says that the tenant had none.
const (
	NoWebhook Delivery = "none"
	Pending   Delivery = "pending"
	Sent      Delivery = "sent"
	Failed    Delivery = "failed"
)

// Item is an alert in an inbox.
type Item struct {
	ID int64 `json:"id"`
	Alert
	CreatedAt time.Time `json:"created_at"`
	Read      bool      `json:"read"`
	Delivery  Delivery  `json:"delivery"`
	// Failure is why the last attempt at delivery failed.
	Failure string `json:"delivery_error,omitempty"`
}

const itemColumns = `id, kind, subject, text, path, created_at, read_at IS NOT NULL, delivery, failure`

func (i *Item) fields() []any {
	return []any{&i.ID, &i.Kind, &i.Subject, &i.Text, &i.Path, &i.CreatedAt, &i.Read, &i.Delivery, &i.Failure}
}

func (s *Service) file(ctx context.Context, r raised) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// The courier finds out whether there is a webhook.
	filed, err := s.config.DB.Exec(ctx, `INSERT INTO alerts (tenant_id, kind, subject, text, path, occasion, created_at, attempt_at, delivery)
		SELECT id, $2, $3, $4, $5, nullif($6, ''), $7, $7, 'pending' FROM tenants WHERE id = $1 ON CONFLICT DO NOTHING`,
		r.tenantID, r.Kind, r.Subject, r.Text, r.Path, r.Occasion, s.config.Now())
	if filed.RowsAffected() > 0 {
		signal(s.sendable)
	}
	return err
}

// List returns up to limit of a tenant's alerts, newest first, from before an ID
// unless that is 0.
func (s *Service) List(ctx context.Context, tenantID string, before int64, limit int) ([]Item, error) {
	rows, _ := s.config.DB.Query(ctx, `SELECT `+itemColumns+` FROM alerts WHERE tenant_id = $1 AND ($2::bigint = 0 OR id < $2) ORDER BY id DESC LIMIT $3`, tenantID, before, limit)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (item Item, err error) {
		err = row.Scan(item.fields()...)
		item.CreatedAt = item.CreatedAt.UTC()
		return item, err
	})
}

// Unread counts a tenant's unread alerts, up to 100.
func (s *Service) Unread(ctx context.Context, tenantID string) (n int, err error) {
	err = s.config.DB.QueryRow(ctx, `SELECT count(*) FROM (SELECT FROM alerts WHERE tenant_id = $1 AND read_at IS NULL LIMIT 100) unread`, tenantID).Scan(&n)
	return n, err
}

// MarkRead marks the alerts up to an ID as read, for all of the tenant's people.
func (s *Service) MarkRead(ctx context.Context, tenantID string, upTo int64) error {
	_, err := s.config.DB.Exec(ctx, `UPDATE alerts SET read_at = $3 WHERE tenant_id = $1 AND id <= $2 AND read_at IS NULL`, tenantID, upTo, s.config.Now())
	return err
}

// DeleteOld deletes the alerts that are no longer kept.
func (s *Service) DeleteOld(ctx context.Context) error {
	_, err := s.config.DB.Exec(ctx, `DELETE FROM alerts WHERE created_at < $1`, s.config.Now().AddDate(0, 0, -keepDays))
	return err
}
