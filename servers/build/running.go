package build

import (
	"context"
	"errors"
	"sync"

	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/install"
	"bulkhead/servers/provenance"
	"bulkhead/servers/store"
)

// ErrObsolete ends a build whose result nobody wants.
var ErrObsolete = errors.New("the build was replaced or its server deleted")

// Run is a build while it runs.
type Run struct {
	Row    store.BuildRow
	Log    *Log
	cancel context.CancelCauseFunc
	// These belong to its worker. LackedSecret is set if it failed for that reason.
	Whom         nodes.For
	LackedSecret bool
	// Awaits names the secrets that nobody had connected, if it failed for that.
	Awaits []string
	// Provenance is its source's, once that is known.
	Provenance *provenance.Record
}

func (b *Run) job() install.Job {
	return install.Job{Tenant: b.Row.TenantID, Owner: b.Row.ServerID, For: b.Whom, Output: b.Log, Step: b.Log.Step}
}

// LogColumns returns the log as its row stores it.
func (b *Run) LogColumns() map[string]any {
	all, _ := b.Log.Read(0)
	return map[string]any{"log": []byte(all.Text), "log_offset": all.Offset}
}

// Running is the builds that this process is working on. Its zero value is empty, and safe for concurrent use.
type Running struct {
	mu   sync.RWMutex
	byID map[int64]*Run
}

// Begin adds a build, or returns nil if its tenant has as many as it may.
func (r *Running) Begin(row store.BuildRow, cancel context.CancelCauseFunc, most int) *Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range r.byID {
		if other.Row.TenantID == row.TenantID {
			most--
		}
	}
	if most <= 0 {
		return nil
	}
	if r.byID == nil {
		r.byID = map[int64]*Run{}
	}
	r.byID[row.ID] = &Run{Row: row, Log: NewLog(row), cancel: cancel}
	return r.byID[row.ID]
}

// End removes a build.
func (r *Running) End(id int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byID, id)
}

// Find returns nil for a build that is not running.
func (r *Running) Find(id int64) *Run {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byID[id]
}

// Cancel stops each build for which why returns a cause.
func (r *Running) Cancel(why func(store.BuildRow) error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, run := range r.byID {
		if cause := why(run.Row); cause != nil {
			run.cancel(cause)
		}
	}
}

// Abandon stops the builds that match, with ErrObsolete.
func (r *Running) Abandon(match func(store.BuildRow) bool) {
	r.Cancel(func(row store.BuildRow) error { return map[bool]error{true: ErrObsolete}[match(row)] })
}
