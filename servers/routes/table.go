package routes

import (
	"cmp"
	"slices"
	"sync"
)

// Table has the route of every server. It is safe for concurrent use, and only a Writer changes it.
type Table struct {
	mu        sync.RWMutex
	entries   map[string]map[string]entry // by tenant and name
	watchers  map[string]chan struct{}    // by tenant
	revisions map[string]int              // by tenant
}

type entry struct {
	route   Route
	refusal error
}

// NewTable returns an empty table, and its one Writer.
func NewTable() (*Table, Writer) {
	t := &Table{entries: map[string]map[string]entry{}, watchers: map[string]chan struct{}{}, revisions: map[string]int{}}
	return t, Writer{t}
}

func (t *Table) find(tenantID, name string) (_ entry, found bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	e, found := t.entries[tenantID][name]
	return e, found
}

// Route finds a server.
func (t *Table) Route(tenantID, name string) (Route, error) {
	if e, found := t.find(tenantID, name); found {
		return e.route, nil
	}
	return Route{}, NotFound(name)
}

// Routes returns all of a tenant's servers, by name.
func (t *Table) Routes(tenantID string) []Route {
	t.mu.RLock()
	all := make([]Route, 0, len(t.entries[tenantID]))
	for _, e := range t.entries[tenantID] {
		all = append(all, e.route)
	}
	t.mu.RUnlock()
	slices.SortFunc(all, func(a, b Route) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Revision counts the changes to a tenant's routes.
func (t *Table) Revision(tenantID string) int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.revisions[tenantID]
}

// Serving returns the server's newest route, or why no copy of it can be had.
func (t *Table) Serving(route Route) (Route, error) {
	if e, found := t.find(route.TenantID, route.Name); found && e.route.ServerID == route.ServerID {
		return e.route, e.refusal
	}
	return route, NotFound(route.Name)
}

// Changed returns a channel that is closed when one of the tenant's servers is
// next added, edited or deleted, or one of its builds starts or ends. Take the
// channel first and read the state second, so that no change is missed.
func (t *Table) Changed(tenantID string) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watchers[tenantID] == nil {
		t.watchers[tenantID] = make(chan struct{})
	}
	return t.watchers[tenantID]
}

// Writer changes a Table.
type Writer struct{ t *Table }

// Put adds or replaces a route. refusal says why no copy of its server can be had, or is nil.
func (w Writer) Put(route Route, refusal error) {
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	if w.t.entries[route.TenantID] == nil {
		w.t.entries[route.TenantID] = map[string]entry{}
	}
	w.t.entries[route.TenantID][route.Name] = entry{route, refusal}
	w.t.revisions[route.TenantID]++
}

// Delete removes a route.
func (w Writer) Delete(tenantID, name string) {
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	delete(w.t.entries[tenantID], name)
	w.t.revisions[tenantID]++
}

// Notify wakes those who wait on Changed, once a change is whole.
func (w Writer) Notify(tenantID string) {
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	if watcher := w.t.watchers[tenantID]; watcher != nil {
		close(watcher)
		delete(w.t.watchers, tenantID)
	}
}
