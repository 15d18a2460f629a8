package sandboxes

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/journal"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/shard"
)

// ReasonCrash is why a sandbox ended that was not there after a restart.
const ReasonCrash = "Bulkhead stopped unexpectedly."

// logsLimit is how many sandboxes Logs returns.
const logsLimit = 20

// Config is what a Registry needs.
type Config struct {
	DB      *gorm.DB
	DataDir string
	Disk    journal.Disk
	// Shard has the tenants whose records it holds.
	Shard shard.Shard
	Log   *slog.Logger
	// Retention is how long an ended record is kept. The default is 7 days.
	Retention time.Duration
	// KeepPerServer is the most ended records kept for one server. The default
	// is 1,000.
	KeepPerServer int
}

// Registry holds the records.
type Registry struct {
	config Config
	wake   chan struct{}
	stop   context.CancelFunc
	done   chan struct{}

	hold atomic.Pointer[func(ctx context.Context, tenantID, session string) (release func(), err error)]

	// writing keeps an older form of a record from being stored over a newer one.
	writing sync.Mutex

	mu sync.Mutex
	// entries holds, by tenant and ID, the records that are live or whose end
	// is not stored yet.
	entries map[string]map[string]*Entry
	dirty   map[*Entry]struct{}
	// sessions are those that wait to be stored.
	sessions map[sessionName]Session
	// backlog has what of both must outlast a crash, and failing says that it can't be written.
	backlog backlog
	failing bool
	// shelved counts, by tenant, the live records that are not in entries.
	shelved map[string]int
	// left waits for Inherit.
	left Left
}

// New replays the journal, ends the records that an earlier run left with no way to take them up,
// and starts the writer.
func New(ctx context.Context, config Config) (*Registry, error) {
	config.Log = cmp.Or(config.Log, slog.Default())
	config.Retention = cmp.Or(config.Retention, 7*24*time.Hour)
	config.KeepPerServer = cmp.Or(config.KeepPerServer, 1000)
	r := &Registry{
		config: config, wake: make(chan struct{}, 1), done: make(chan struct{}), backlog: backlog{disk: config.Disk, dir: filepath.Join(config.DataDir, Folder)},
		entries: map[string]map[string]*Entry{}, dirty: map[*Entry]struct{}{}, sessions: map[sessionName]Session{}, shelved: map[string]int{},
	}
	if err := r.replay(ctx); err != nil {
		return nil, fmt.Errorf("store an earlier run's journal of sessions: %w", err)
	}
	db := config.DB.Where(config.Shard.Where("tenant_id")).WithContext(ctx)
	err := db.Model(&Record{}).Where("ended_at IS NULL AND state = ? AND coalesce(length(resume), 0) = 0", Running).
		Updates(map[string]any{"state": Ended, "ended_at": time.Now(), "end_reason": ReasonCrash}).Error
	if err != nil {
		return nil, fmt.Errorf("end an earlier run's sandbox records: %w", err)
	}
	if err := r.readLeft(db); err != nil {
		return nil, fmt.Errorf("read an earlier run's sessions: %w", err)
	}
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	go r.write(ctx)
	return r, nil
}

// Close stores what is still unwritten. Close the gateway first.
func (r *Registry) Close() error {
	r.stop()
	<-r.done
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return r.Flush(ctx)
}

// Open starts the record of a sandbox that was just claimed.
func (r *Registry) Open(record Record, control Control) *Entry {
	now := time.Now().UTC()
	record.State, record.CreatedAt, record.LastUsedAt = Running, now, now
	record.KeyName = plaintext.Clean(record.KeyName)
	entry := r.Adopt(record, control)
	entry.change(func(*Record) bool { return true })
	return entry
}

// Adopt takes up a record that Inherit or Recall returned.
func (r *Registry) Adopt(record Record, control Control) *Entry {
	entry := &Entry{registry: r, control: control, record: record}
	r.mu.Lock()
	if r.entries[record.TenantID] == nil {
		r.entries[record.TenantID] = map[string]*Entry{}
	}
	r.entries[record.TenantID][record.ID] = entry
	r.mu.Unlock()
	return entry
}

// Live returns the running and sleeping sandboxes of one server, or of the whole
// tenant when serverID is empty, newest first.
func (r *Registry) Live(ctx context.Context, tenantID, serverID string) ([]Record, error) {
	live, err := r.withShelved(ctx, tenantID, serverID, r.inMemory(tenantID, serverID, false), func(db *gorm.DB) *gorm.DB { return db.Omit("stderr", "resume") })
	for i := range live {
		live[i].Stderr = ""
	}
	return slices.DeleteFunc(live, hasEnded), err
}

// Unshelved is Live without the shelved sandboxes, none of which runs, is Shared or holds a secret.
func (r *Registry) Unshelved(tenantID, serverID string) []Record {
	return slices.DeleteFunc(r.inMemory(tenantID, serverID, false), hasEnded)
}

func hasEnded(record Record) bool { return record.State == Ended }

func newestFirst(a, b Record) int { return b.CreatedAt.Compare(a.CreatedAt) }

// Exposed counts the running and sleeping sandboxes that hold each exposed secret.
func (r *Registry) Exposed(tenantID string) map[string]int {
	counts := map[string]int{}
	for _, record := range r.Unshelved(tenantID, "") {
		for _, secret := range record.Secrets {
			counts[secret]++
		}
	}
	return counts
}

// Shared counts, by server ID, the running and sleeping sandboxes that a new version replaces.
func (r *Registry) Shared(tenantID string) map[string]int {
	counts := map[string]int{}
	for _, record := range r.Unshelved(tenantID, "") {
		if record.Shared {
			counts[record.ServerID]++
		}
	}
	return counts
}

// EndReason says why a sandbox ended. It is "" once the record is gone.
func (r *Registry) EndReason(ctx context.Context, tenantID, id string) (string, error) {
	if entry := r.entry(tenantID, id); entry != nil {
		return entry.snapshot(false).EndReason, nil
	}
	var record Record
	err := r.config.DB.WithContext(ctx).Select("end_reason").Where("tenant_id = ? AND id = ?", tenantID, id).Find(&record).Error
	return record.EndReason, err
}

// Log returns the end of one sandbox's log, or "" if that can't be had.
func (r *Registry) Log(ctx context.Context, tenantID, id string) string {
	if entry := r.entry(tenantID, id); entry != nil {
		return entry.snapshot(true).Stderr
	}
	var record Record
	r.config.DB.WithContext(ctx).Select("stderr").Where("tenant_id = ? AND id = ?", tenantID, id).Find(&record)
	return record.Stderr
}

// Logs returns a server's newest sandboxes with their standard error: the
// running ones, the sleeping ones, then those that ended last.
func (r *Registry) Logs(ctx context.Context, tenantID, serverID string) ([]Record, error) {
	records, err := r.withShelved(ctx, tenantID, serverID, r.inMemory(tenantID, serverID, true), func(db *gorm.DB) *gorm.DB { return db.Order("created_at DESC").Limit(logsLimit) })
	if err != nil {
		return nil, err
	}
	var stored []Record
	err = r.config.DB.WithContext(ctx).
		Where("tenant_id = ? AND server_id = ? AND ended_at IS NOT NULL", tenantID, serverID).
		Order("ended_at DESC").Limit(logsLimit).Find(&stored).Error
	if err != nil {
		return nil, fmt.Errorf("read sandbox records: %w", err)
	}
	for _, record := range stored {
		if i := slices.IndexFunc(records, func(have Record) bool { return have.ID == record.ID }); i >= 0 {
			records[i] = record
		} else {
			records = append(records, record)
		}
	}
	states := []State{Running, Asleep, Ended}
	slices.SortStableFunc(records, func(a, b Record) int {
		if a.EndedAt != nil && b.EndedAt != nil {
			return b.EndedAt.Compare(*a.EndedAt)
		}
		return cmp.Compare(slices.Index(states, a.State), slices.Index(states, b.State))
	})
	return records[:min(len(records), logsLimit)], nil
}

// Find returns a running or sleeping sandbox.
func (r *Registry) Find(tenantID, id string) (Record, bool) {
	record, _ := r.find(context.Background(), tenantID, id) // One that can't be read can't be woken.
	return record, record.ID != "" && record.State != Ended
}

func (r *Registry) entry(tenantID, id string) *Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entries[tenantID][id]
}

// Stop ends a running or sleeping sandbox.
func (r *Registry) Stop(ctx context.Context, tenantID, id string) error {
	release, err := r.Hold(ctx, tenantID, id)
	if err != nil {
		return err
	}
	defer release()
	entry := r.entry(tenantID, id)
	if entry == nil || entry.snapshot(false).State == Ended {
		return fault.New(fault.NotFound, "sandbox_not_found", "There is no running or sleeping sandbox %.64q.", id)
	}
	entry.control.Stop("An administrator stopped the sandbox.")
	return nil
}

func (r *Registry) inMemory(tenantID, serverID string, withLog bool) []Record {
	r.mu.Lock()
	var entries []*Entry
	for _, entry := range r.entries[tenantID] {
		if serverID == "" || entry.record.ServerID == serverID { // ServerID never changes.
			entries = append(entries, entry)
		}
	}
	r.mu.Unlock()
	records := make([]Record, len(entries))
	for i, entry := range entries {
		records[i] = entry.snapshot(withLog)
	}
	slices.SortFunc(records, newestFirst)
	return records
}
