// Package audit is the trail of calls, egress denials and administrative changes.
//
// It promises that an event whose Record or Begin returned nil has one record in the
// database, even if the process is killed, and that Verify notices a record that was
// edited, added or removed by someone who has the database but not the data folder.
//
// Record numbers and seals a record, and appends it to a local journal. A goroutine
// copies the journal to the database in batches, and then notes outside the
// database how far each tenant's chain goes.
//
// Whoever is root on the host has the key, so only a copy of the trail that is kept elsewhere guards against
// them.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"bulkhead/internal/journal"
	"bulkhead/internal/keyfile"
	"bulkhead/internal/shard"
)

// closePatience is how long Close feeds the database. The next start does the rest.
const closePatience = 5 * time.Second

// Config is what a Trail needs.
type Config struct {
	DB      *pgxpool.Pool
	DataDir string
	Disk    journal.Disk
	// In a cluster the trail is one shard's, and Elsewhere takes the records of other tenants.
	Shard     shard.Shard
	Elsewhere func(Record) error
	// Stored, if set, is told of each batch once the database has it. It must not block.
	Stored func([]Record)
	// Log and Now may be nil.
	Log *slog.Logger
	Now func() time.Time
}

// Trail is safe for concurrent use. One process at a time may have it open.
type Trail struct {
	config  Config
	dir     string
	key     []byte
	denials denials
	stop    context.CancelFunc
	running sync.WaitGroup
	// written wakes the feeder.
	written chan struct{}
	// feeding has room for one, and is held by whoever copies the journal.
	feeding chan struct{}
	// storing is held while stored is replaced.
	storing sync.Mutex
	stored  atomic.Pointer[heads]

	mu      sync.Mutex
	journal segmentWriter
	// newest is each tenant's last record in the journal.
	newest map[string]link
	// unwritten are the outcomes of begun calls that the journal has refused so far.
	unwritten []entry
}

// Open continues the trail that earlier runs left. Close it before the database.
func Open(ctx context.Context, config Config) (*Trail, error) {
	config.Log = cmp.Or(config.Log, slog.Default())
	if config.Now == nil {
		config.Now = time.Now
	}
	t := &Trail{
		config: config, dir: filepath.Join(config.DataDir, Folder), newest: map[string]link{},
		written: make(chan struct{}, 1), feeding: make(chan struct{}, 1),
	}
	if err := t.recover(ctx); err != nil {
		return nil, fmt.Errorf("open the audit trail: %w", err)
	}
	ctx, t.stop = context.WithCancel(context.WithoutCancel(ctx))
	t.running.Go(func() { t.feedOn(ctx) })
	return t, nil
}

func (t *Trail) recover(ctx context.Context) (err error) {
	if err := os.MkdirAll(t.dir, 0o700); err != nil {
		return err
	}
	if t.key, err = keyfile.ReadOrCreate(filepath.Join(t.config.DataDir, KeyFile)); err != nil {
		return err
	}
	stored, err := readHeads(t.dir)
	if err != nil {
		return err
	}
	left, err := journal.Segments(t.dir)
	if err != nil {
		return err
	}
	begun, stopped, err := findBegun(t.dir, left)
	if err != nil {
		return err
	}
	t.journal = segmentWriter{disk: t.config.Disk, dir: t.dir, segment: stored.Fed.Segment, begun: begun}
	if len(left) > 0 {
		t.journal.segment = max(stored.Fed.Segment, left[len(left)-1])
		stored.Fed.Segment = max(stored.Fed.Segment, left[0])
	}
	t.stored.Store(&stored)
	if err := t.journal.next(); err != nil {
		return err
	}
	if err := t.feed(ctx); err != nil {
		return errors.Join(err, t.journal.file.Close())
	}
	for tenantID, c := range t.stored.Load().Chains {
		t.newest[tenantID] = c.Head
	}
	if err := t.skipStrangers(ctx); err != nil {
		return err
	}
	if err := t.endCutShort(stopped); err != nil {
		return err
	}
	return t.feed(ctx)
}

// skipStrangers continues each chain after the records that only the database
// knows, as when the data folder was lost. Otherwise their numbers would be given
// out again, and the new records dropped as copies. Verify still reports them.
func (t *Trail) skipStrangers(ctx context.Context) error {
	rows, _ := t.config.DB.Query(ctx, `SELECT t.id::text, r.seq, r.mac FROM tenants t,
		LATERAL (SELECT seq, mac FROM audit_records WHERE tenant_id = t.id ORDER BY seq DESC LIMIT 1) r WHERE `+t.config.Shard.Where("t.id"))
	var tenantID string
	var last link
	_, err := pgx.ForEachRow(rows, []any{&tenantID, &last.Seq, &last.MAC}, func() error {
		if last.Seq > t.newest[tenantID].Seq {
			t.config.Log.Error("The database has audit records that this data folder did not write", "tenant", tenantID, "up_to", last.Seq)
			t.newest[tenantID] = last
		}
		return nil
	})
	return err
}

// Record appends to a tenant's trail, with one write to the journal and no query.
// It keeps nothing of r. After an error, the event is not on record.
func (t *Trail) Record(r Record) error {
	_, err := t.Append(r)
	return err
}

// Append is Record, and also returns the record's MAC unless another shard writes it.
func (t *Trail) Append(r Record) (mac []byte, _ error) {
	if err := r.prepare(); err != nil {
		return nil, err
	}
	if !t.config.Shard.Has(r.TenantID) {
		return nil, t.config.Elsewhere(r)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.write(entry{Tenant: r.TenantID, Record: r}, t.now())
}

func (t *Trail) now() time.Time { return t.config.Now().UTC().Truncate(time.Microsecond) }

// write numbers and seals a record, and appends it to the journal. It needs t.mu held, or
// nobody else to know t yet.
func (t *Trail) write(e entry, at time.Time) (mac []byte, _ error) {
	previous := t.newest[e.Tenant]
	e.Seq, e.At = previous.Seq+1, at
	e.MAC = e.seal(t.key, previous.MAC)
	line, err := e.line()
	if err == nil {
		err = t.journal.append(line)
	}
	if err != nil {
		return nil, err
	}
	delete(t.journal.begun, e.Ends)
	t.newest[e.Tenant] = link{e.Seq, e.MAC}
	select {
	case t.written <- struct{}{}:
	default:
	}
	return e.MAC, nil
}

// Close stores what it can. Record fails from then on.
func (t *Trail) Close() error {
	t.stop()
	t.running.Wait()
	t.sumUpDenials(time.Time{})
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	if err := t.Flush(ctx); err != nil {
		t.config.Log.Warn("Some audit records stay in the journal until the next start", "error", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return errors.Join(t.journal.file.Sync(), t.journal.file.Close())
}
