package sandboxes

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

// A session that is out of use is shelved: it and its sleeping sandboxes are then only in the
// database. Whatever is to happen to one, it is first recalled into memory.

const (
	// recallBatch is the most sessions that one Recall returns.
	recallBatch = 500
	// findPatience bounds the query for one shelved sandbox.
	findPatience = 5 * time.Second

	// isShelved is the condition on a row of sandboxes.
	isShelved = `EXISTS (SELECT FROM mcp_sessions m WHERE m.shelved AND m.tenant_id = sandboxes.tenant_id AND m.name = encode(sandboxes.session_hash, 'escape'))`
	// ofSession picks the live sandboxes of a row of mcp_sessions.
	ofSession = `SELECT FROM sandboxes b WHERE b.ended_at IS NULL AND b.tenant_id = mcp_sessions.tenant_id AND b.session_hash = convert_to(mcp_sessions.name, 'UTF8')`
)

// Tally counts the shelved sessions of one key, or of one of its subjects.
type Tally struct {
	TenantID, KeyID, Subject string
	Sessions                 int
	StateBytes               int64
}

// Left is what earlier runs left.
type Left struct {
	// Sessions were in memory. Records are the sandboxes that were too and have a Resume, and each is the caller's to Adopt.
	Sessions []Session
	Records  []Record
	Shelved  []Tally
}

// Inherit hands that over, once.
func (r *Registry) Inherit() (left Left) {
	r.mu.Lock()
	defer r.mu.Unlock()
	left, r.left = r.left, Left{}
	return left
}

// readLeft reads no shelved session, and only counts them.
func (r *Registry) readLeft(db *gorm.DB) error {
	// A front of an earlier release wakes a session without a word to the shelf.
	if err := db.Model(&Session{}).Where("shelved AND EXISTS ("+ofSession+" AND b.state = ?)", Running).Update("shelved", false).Error; err != nil {
		return err
	}
	var asleep []struct {
		TenantID string
		Count    int
	}
	err := errors.Join(
		db.Where("NOT shelved").Find(&r.left.Sessions).Error,
		db.Where("ended_at IS NULL AND NOT "+isShelved).Find(&r.left.Records).Error,
		db.Model(&Session{}).Where("shelved").Select("tenant_id, key_id, subject, count(*) AS sessions, sum(state_bytes) AS state_bytes").Group("tenant_id, key_id, subject").Scan(&r.left.Shelved).Error,
		db.Model(&Record{}).Where("ended_at IS NULL AND "+isShelved).Select("tenant_id, count(*) AS count").Group("tenant_id").Scan(&asleep).Error)
	for _, tenant := range asleep {
		r.shelved[tenant.TenantID] = tenant.Count
	}
	return err
}

// EachShelved visits the Resume of every shelved sandbox.
func (r *Registry) EachShelved(ctx context.Context, visit func(tenantID string, resume []byte)) error {
	rows, err := r.config.DB.WithContext(ctx).Model(&Record{}).Where(r.config.Shard.Where("tenant_id")).Where("ended_at IS NULL AND " + isShelved).Select("tenant_id, resume").Rows()
	if err != nil {
		return err
	}
	for err == nil && rows.Next() {
		var tenantID string
		var resume []byte
		if err = rows.Scan(&tenantID, &resume); err == nil {
			visit(tenantID, resume)
		}
	}
	return errors.Join(err, rows.Err(), rows.Close())
}

// Pick chooses among a tenant's shelved sessions.
type Pick struct {
	// Name is set if it can choose only that one.
	Name      string
	condition string
	args      []any
	oldest    bool
}

// Named picks one session.
func Named(name string) Pick { return Pick{Name: name, condition: "name = ?", args: []any{name}} }

// HeldBy picks those of a key or a token.
func HeldBy(id string) Pick {
	return Pick{condition: "key_id::text = ? OR token_id = ?", args: []any{id, id}}
}

// UsedBy picks those of a person or a subject.
func UsedBy(personID, subject string) Pick {
	return Pick{condition: "person_id = ? AND subject = ?", args: []any{personID, subject}}
}

// OldestOfCaller picks the longest unused of a key, or of one of its subjects.
func OldestOfCaller(keyID, subject string) Pick {
	return Pick{condition: "key_id = ? AND subject = ?", args: []any{keyID, subject}, oldest: true}
}

// OldestOfKeys picks the longest unused of some keys, or with none of all.
func OldestOfKeys(keyIDs ...string) Pick {
	if len(keyIDs) == 0 {
		return Pick{condition: "true", oldest: true}
	}
	return Pick{condition: "key_id IN ?", args: []any{keyIDs}, oldest: true}
}

// Overdue picks those that, or one of whose sandboxes, was last used before its server's time, or whose
// server has none. A session of all servers goes by the last argument.
func Overdue(byServerID map[string]time.Time, ofAll time.Time) Pick {
	times, _ := json.Marshal(byServerID) // Plain data.
	return Pick{
		condition: `CASE WHEN server_id <> '' THEN last_used_at < coalesce((?::jsonb ->> server_id)::timestamptz, 'infinity')
			ELSE last_used_at < ? OR EXISTS (` + ofSession + ` AND b.last_used_at < coalesce((?::jsonb ->> b.server_id::text)::timestamptz, 'infinity')) END`,
		args: []any{string(times), ofAll, string(times)},
	}
}

// Recall returns some of the picked sessions, but none that is named in except, and their sandboxes.
// The caller must save each session as no longer shelved, and Adopt each record. more says that there may be others.
func (r *Registry) Recall(ctx context.Context, tenantID string, pick Pick, except []string) (sessions []Session, records []Record, more bool, err error) {
	db := r.config.DB.Where("tenant_id = ?", tenantID).WithContext(ctx)
	query := db.Where("shelved AND ("+pick.condition+")", pick.args...).Limit(recallBatch)
	if len(except) > 0 {
		query = query.Where("name NOT IN (SELECT unnest(string_to_array(?, ',')))", strings.Join(except, ","))
	}
	if pick.oldest {
		query = query.Order("last_used_at").Limit(1)
	}
	if err = query.Find(&sessions).Error; err == nil && len(sessions) > 0 {
		names := make([]any, len(sessions))
		for i, session := range sessions {
			names[i] = []byte(session.Name)
		}
		err = db.Where("ended_at IS NULL AND session_hash IN ?", names).Find(&records).Error
	}
	if err != nil {
		return nil, nil, false, fault.DatabaseAway().Because(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// One that ended just as its session was shelved may not be stored as such yet.
	records = slices.DeleteFunc(records, func(record Record) bool { return r.entries[tenantID][record.ID] != nil })
	r.shelved[tenantID] -= len(records)
	return sessions, records, len(sessions) == recallBatch, nil
}

// Shelve lets go of a record that is asleep, and has not changed since a Flush.
func (e *Entry) Shelve() {
	r := e.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forget(e)
	r.shelved[e.record.TenantID]++
}

// CountShelved returns how many of a tenant's sandboxes are.
func (r *Registry) CountShelved(tenantID string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.shelved[tenantID]
}

// OnHold names what keeps a session in memory until release, and recalls it if need be.
func (r *Registry) OnHold(hold func(ctx context.Context, tenantID, session string) (release func(), err error)) {
	r.hold.Store(&hold)
}

// Hold keeps a sandbox in memory, for its owner to act on, until release.
func (r *Registry) Hold(ctx context.Context, tenantID, id string) (release func(), _ error) {
	record, err := r.find(ctx, tenantID, id)
	if hold := r.hold.Load(); hold != nil && len(record.SessionHash) > 0 && record.State != Ended {
		return (*hold)(ctx, tenantID, string(record.SessionHash))
	}
	return func() {}, err
}

// find returns the zero value if there is no such record in memory, or shelved.
func (r *Registry) find(ctx context.Context, tenantID, id string) (record Record, _ error) {
	if entry := r.entry(tenantID, id); entry != nil {
		return entry.snapshot(false), nil
	}
	ctx, cancel := context.WithTimeout(ctx, findPatience)
	defer cancel()
	found, err := r.withShelved(ctx, tenantID, "", nil, func(db *gorm.DB) *gorm.DB { return db.Where("id = ?", id) })
	if len(found) > 0 {
		record = found[0]
	}
	return record, err
}

// withShelved adds to records from memory the shelved ones that a query finds.
func (r *Registry) withShelved(ctx context.Context, tenantID, serverID string, records []Record, query func(*gorm.DB) *gorm.DB) ([]Record, error) {
	if r.CountShelved(tenantID) <= 0 {
		return records, nil
	}
	db := r.config.DB.WithContext(ctx).Where("tenant_id = ? AND ended_at IS NULL", tenantID)
	if serverID != "" {
		db = db.Where("server_id = ?", serverID)
	}
	var stored []Record
	if err := query(db).Find(&stored).Error; err != nil {
		return nil, fault.DatabaseAway().Because(err)
	}
	known := make(map[string]bool, len(records))
	for _, record := range records {
		known[record.ID] = true
	}
	records = append(records, slices.DeleteFunc(stored, func(record Record) bool { return known[record.ID] })...)
	slices.SortFunc(records, newestFirst)
	return records, nil
}
