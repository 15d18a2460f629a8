package session

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"bulkhead/gateway/backend"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
)

const (
	// shelfPatience bounds one step that needs the database.
	shelfPatience = 10 * time.Second
	// unboundFactor is how many times longer a session stays in memory if it has no sandbox to end with.
	// It may be sent news of shared ones, which is kept only in memory.
	unboundFactor = 10
)

// shelf is a tenant's sessions that are only in the database. They still count against its limits.
// Nothing is done to one there: it is recalled, and is then a session like any other.
// A front that starts loads none of them, and keeps only a count for each key.
type shelf struct {
	// tidying is held by Tidy.
	tidying sync.Mutex
	// turn has a value while sessions move between the database and memory, and guards stale.
	turn chan struct{}
	// stale names the sessions that the database may show as shelved, and are not.
	stale map[string]bool

	// The table's mutex guards the rest.
	count int
	byKey map[string]int
	// unfinished are the keys and tokens that ended while the database was away.
	unfinished []string
}

func (sh *shelf) takeTurn(ctx context.Context) (done func(), _ error) {
	select {
	case sh.turn <- struct{}{}:
		return func() { <-sh.turn }, nil
	case <-ctx.Done():
		return nil, fault.DatabaseAway().Because(ctx.Err())
	}
}

// add needs the table's mutex held.
func (sh *shelf) add(keyID string, n int) {
	sh.count += n
	if sh.byKey[keyID] += n; sh.byKey[keyID] <= 0 {
		delete(sh.byKey, keyID)
	}
}

// InheritShelved counts sessions that an earlier run shelved.
func (t *Table) InheritShelved(tally sandboxes.Tally) {
	t.stateBytes.Add(tally.StateBytes)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count(caller{tally.KeyID, tally.Subject}, tally.Sessions)
	t.shelf.add(tally.KeyID, tally.Sessions)
}

// Hold returns a session, which stays in memory until its Release, or nil. keyID may be empty, and
// otherwise spares the database a question if that key has nothing shelved.
func (t *Table) Hold(ctx context.Context, name, keyID string) (*Session, error) {
	s, mayBeShelved := t.holdInMemory(name, keyID)
	if !mayBeShelved {
		return s, nil
	}
	// It is held within the turn, or it could be shelved again first.
	err := t.recall(ctx, sandboxes.Named(name), func() { s, _ = t.holdInMemory(name, keyID) })
	return s, err
}

func (t *Table) holdInMemory(name, keyID string) (_ *Session, mayBeShelved bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sessions[name]
	if s == nil || s.client.Gone() {
		return nil, s == nil && (t.shelf.byKey[keyID] > 0 || keyID == "" && t.shelf.count > 0)
	}
	s.holds.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heldAt = time.Now()
	s.unshelve()
	return s, false
}

// Release ends the hold that a session was returned with.
func (s *Session) Release() { s.holds.Add(-1) }

// unshelve needs s.mu held.
func (s *Session) unshelve() {
	if s.shelving {
		s.shelving = false
		s.save()
	}
}

// recall brings the picked sessions into memory, and ends those that are overdue. then may be nil.
func (t *Table) recall(ctx context.Context, pick sandboxes.Pick, then func()) error {
	for {
		if more, err := t.recallSome(ctx, pick, then); !more {
			return err
		}
	}
}

func (t *Table) recallSome(ctx context.Context, pick sandboxes.Pick, then func()) (more bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, shelfPatience)
	defer cancel()
	done, err := t.shelf.takeTurn(ctx)
	if err != nil {
		return false, err
	}
	defer done()
	if t.open.Err() != nil {
		return false, backend.ErrShutdown
	}
	var except []string
	if pick.Name == "" {
		except = slices.Collect(maps.Keys(t.shelf.stale))
	} else if t.shelf.stale[pick.Name] {
		except = []string{pick.Name}
	}
	rows, records, more, err := t.config.Records.Recall(ctx, t.tenantID, pick, except)
	if err != nil {
		return false, err
	}
	var recalled []*Session
	for _, row := range rows {
		t.shelf.stale[row.Name] = true
		s := t.restore(row)
		s.heldAt = time.Now()
		s.Save()
		s.client.Join()
		recalled = append(recalled, s)
	}
	// A request must not find a session before that has its sandboxes.
	t.backend.Recall(records)
	t.mu.Lock()
	for _, s := range recalled {
		if t.shelf.add(s.client.KeyID, -1); s.client.Gone() {
			t.count(s.caller(), -1)
		} else {
			t.sessions[s.client.Name] = s
		}
	}
	t.mu.Unlock()
	if t.settle(recalled); then != nil {
		then()
	}
	return more, nil
}

func (t *Table) hasShelved() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.shelf.count > 0
}

// endAll runs end, which acts on what is in memory, for the picked sessions too. It doesn't
// wait for the database to end those that are in use.
func (t *Table) endAll(ctx context.Context, pick sandboxes.Pick, end func()) (err error) {
	if end(); t.hasShelved() {
		err = t.recall(ctx, pick, nil)
	}
	end()
	return err
}

// Tidy ends the shelved sessions and sandboxes whose time or server is gone, and shelves those that are out of use.
func (t *Table) Tidy(ctx context.Context) (err error) {
	t.shelf.tidying.Lock()
	defer t.shelf.tidying.Unlock()
	t.mu.Lock()
	unfinished := t.shelf.unfinished
	t.shelf.unfinished = nil
	t.mu.Unlock()
	for _, id := range unfinished {
		t.EndKey(id)
	}
	if t.hasShelved() {
		now, routes, byServer := time.Now(), t.Routes(), map[string]time.Time{}
		for id, route := range routes {
			byServer[id] = now.Add(-route.IdleTimeout)
		}
		err = t.recall(ctx, sandboxes.Overdue(byServer, now.Add(-idleLimit("", routes))), nil)
	}
	return errors.Join(err, t.shelve(ctx))
}

// shelve drops a session from memory only once the database shows it as shelved.
func (t *Table) shelve(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*shelfPatience)
	defer cancel()
	done, err := t.shelf.takeTurn(ctx)
	if err != nil {
		return err
	}
	stale := slices.Collect(maps.Keys(t.shelf.stale))
	leaving := slices.DeleteFunc(t.all(), func(s *Session) bool { return !s.beginShelving() })
	for _, s := range leaving {
		t.shelf.stale[s.client.Name] = true
	}
	if done(); len(stale)+len(leaving) == 0 {
		return nil
	}
	if err = t.config.Records.Flush(ctx); err == nil {
		done, err = t.shelf.takeTurn(ctx)
	}
	if err != nil {
		for _, s := range leaving {
			s.mu.Lock()
			s.unshelve()
			s.mu.Unlock()
		}
		return err
	}
	defer done()
	for _, name := range stale {
		delete(t.shelf.stale, name)
	}
	for _, s := range leaving {
		if t.shelf.stale[s.client.Name] = true; t.finishShelving(s) {
			delete(t.shelf.stale, s.client.Name)
		}
	}
	if len(t.shelf.stale) == 0 {
		t.shelf.stale = map[string]bool{} // A map never shrinks.
	}
	return nil
}

// beginShelving saves the session as shelved, if that would lose nothing. Its next hold undoes that.
func (s *Session) beginShelving() bool {
	after := s.table.config.ShelveAfter
	if !s.client.Bound() {
		after *= unboundFactor
	}
	looked := time.Now()
	if s.holds.Load() > 0 || !s.client.MayShelve() || !s.history.IsStored() || !s.out.isEmpty() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shelving = s.reason == "" && transports[s.transport].stored && s.peer.Ready() && len(s.calls)+len(s.subscriptions) == 0 &&
		looked.Sub(s.clock.used) >= after && looked.Sub(s.heldAt) >= after
	if s.shelving {
		s.save()
	}
	return s.shelving
}

func (t *Table) finishShelving(s *Session) (shelved bool) {
	quiet := s.client.MayShelve() && s.out.isEmpty()
	t.mu.Lock()
	defer t.mu.Unlock()
	s.mu.Lock()
	if shelved = quiet && s.shelving && s.reason == "" && t.sessions[s.client.Name] == s && t.open.Err() == nil; !shelved {
		s.unshelve()
	} else if s.reason = "The session is shelved."; s.clock.timer != nil {
		s.clock.timer.Stop()
	}
	s.mu.Unlock()
	if shelved {
		delete(t.sessions, s.client.Name)
		t.shelf.add(s.client.KeyID, 1)
		s.client.Shelve()
	}
	return shelved
}
