package audit

import (
	"cmp"
	"context"
	"crypto/hmac"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"bulkhead/internal/fault"
)

// How long records are kept, in days.
const (
	DefaultRetentionDays = 365
	MaxRetentionDays     = 36500
)

// deleteAtOnce keeps each transaction short.
const deleteAtOnce = 10_000

// RetentionDays returns how long a tenant's records are kept.
func (t *Trail) RetentionDays(tenantID string) int {
	return cmp.Or(t.stored.Load().Chains[tenantID].RetentionDays, DefaultRetentionDays)
}

// SetRetentionDays takes effect within an hour.
func (t *Trail) SetRetentionDays(tenantID string, days int) error {
	if days < 1 || days > MaxRetentionDays {
		return fault.BadField("retention_days", "Records can be kept for 1 to %d days.", MaxRetentionDays)
	}
	return t.change(func(h *heads) { h.edit(tenantID, func(c *chain) { c.RetentionDays = days }) })
}

// Expire deletes the records that are older than their tenants keep them.
func (t *Trail) Expire(ctx context.Context) error {
	_, err := t.config.DB.Exec(ctx, `DELETE FROM audit_totals WHERE hour < $1`, t.config.Now().AddDate(0, 0, -MaxActivityDays))
	for tenantID, c := range t.stored.Load().Chains {
		if !c.Deleted && ctx.Err() == nil {
			err = errors.Join(err, t.expire(ctx, tenantID, c))
		}
	}
	return err
}

func (t *Trail) expire(ctx context.Context, tenantID string, c chain) error {
	rows, _ := t.config.DB.Query(ctx, selectRecords+` AND seq >= $2 AND seq <= $3 AND at < $4 ORDER BY at DESC, seq DESC LIMIT 2`,
		tenantID, c.Floor.Seq, c.Head.Seq, t.config.Now().AddDate(0, 0, -t.RetentionDays(tenantID)))
	old, err := pgx.CollectRows(rows, scanRecord)
	if err != nil {
		return err
	}
	if len(old) > 0 && old[0].Seq > c.Floor.Seq {
		// Only a genuine record's time counts, or backdating one would delete all before it.
		last, previous := old[0], c.Floor.MAC
		if last.Seq > c.Floor.Seq+1 && len(old) > 1 {
			previous = old[1].MAC
		}
		if !hmac.Equal(last.seal(t.key, previous), last.MAC) {
			return fmt.Errorf("record %d of tenant %s is not genuine: run bulkhead audit verify", last.Seq, tenantID)
		}
		err := t.change(func(h *heads) {
			h.edit(tenantID, func(stored *chain) {
				if last.Seq > stored.Floor.Seq {
					stored.Floor = link{last.Seq, last.MAC}
				}
				c.Floor = stored.Floor
			})
		})
		if err = cmp.Or(err, t.config.Disk.Keep()); err != nil {
			return err
		}
	}
	for c.Floor.Seq > 0 {
		deleted, err := t.config.DB.Exec(ctx, `DELETE FROM audit_records WHERE tenant_id = $1 AND seq <= $2
			AND seq < $3 + (SELECT min(seq) FROM audit_records WHERE tenant_id = $1)`, tenantID, c.Floor.Seq, deleteAtOnce)
		if err != nil || deleted.RowsAffected() == 0 {
			return err
		}
	}
	return nil
}
