package sandboxes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

const (
	// writeDelay gathers a session's opening and handshake into one write, and
	// keeps the database off the CPU while its first call runs.
	writeDelay = 250 * time.Millisecond
	retryDelay = 2 * time.Second
	// These bound memory while the database is away.
	maxUnwritten         = 10_000
	maxUnwrittenSessions = 100_000
)

// changed needs the entry's mutex held, or nobody else to know it yet.
func (r *Registry) changed(entry *Entry, journaled bool) {
	ended := entry.record.State == Ended
	r.mu.Lock()
	if journaled {
		r.note(lineOf(entry.record))
	}
	if _, queued := r.dirty[entry]; !queued && ended && len(r.dirty) >= maxUnwritten {
		r.forget(entry)
	} else {
		r.dirty[entry] = struct{}{}
	}
	r.mu.Unlock()
	r.nudge()
}

func (r *Registry) nudge() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// forget needs r.mu held.
func (r *Registry) forget(entry *Entry) {
	tenant := entry.record.TenantID
	delete(r.entries[tenant], entry.record.ID)
	if len(r.entries[tenant]) == 0 {
		delete(r.entries, tenant)
	}
}

func (r *Registry) write(ctx context.Context) {
	defer close(r.done)
	var due <-chan time.Time
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
			if due == nil {
				due = time.After(writeDelay)
			}
		case <-due:
			due = nil
			if err = r.Flush(ctx); err != nil {
				due = time.After(retryDelay)
			}
		}
		if err != nil && ctx.Err() == nil {
			r.config.Log.Warn("Sandbox records are not being stored", "error", err)
		}
	}
}

// Flush stores every changed record. Those it can't store stay queued.
func (r *Registry) Flush(ctx context.Context) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	r.mu.Lock()
	batch := r.dirty
	r.dirty = map[*Entry]struct{}{}
	r.backlog.seal()
	r.mu.Unlock()

	failed := r.flushSessions(ctx)
	for entry := range batch {
		record := entry.snapshot(false)
		if failed == nil {
			failed = r.store(ctx, record)
		}
		r.mu.Lock()
		if failed != nil {
			r.dirty[entry] = struct{}{}
		} else if record.State == Ended {
			r.forget(entry)
		}
		r.mu.Unlock()
	}
	if failed != nil {
		return failed
	}
	return r.backlog.removeSealed()
}

func (r *Registry) store(ctx context.Context, record Record) error {
	db := r.config.DB.Session(&gorm.Session{Context: ctx, SkipDefaultTransaction: true})
	if err := db.Clauses(clause.OnConflict{UpdateAll: true}).Create(&record).Error; err != nil && !tenantIsGone(err) {
		return fmt.Errorf("store the record of sandbox %s: %w", record.ID, err)
	}
	return nil
}

func tenantIsGone(err error) bool {
	const foreignKeyViolation = "23503"
	pg, ok := errors.AsType[*pgconn.PgError](err)
	return errors.Is(err, gorm.ErrForeignKeyViolated) || ok && pg.Code == foreignKeyViolation
}

// DeleteOld deletes the ended records that are no longer kept.
func (r *Registry) DeleteOld(ctx context.Context) error {
	return r.config.DB.WithContext(ctx).Exec(`
		DELETE FROM sandboxes WHERE id IN (
			SELECT id FROM (
				SELECT id, ended_at, row_number() OVER (PARTITION BY tenant_id, server_id ORDER BY ended_at DESC) AS age
				FROM sandboxes WHERE ended_at IS NOT NULL
			) ended WHERE ended_at < ? OR age > ?)`,
		time.Now().Add(-r.config.Retention), r.config.KeepPerServer).Error
}
