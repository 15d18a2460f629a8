package billing

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

// recorder counts what is billed by time or by the byte. Calls come from the audit trail instead.
type recorder struct {
	now func() time.Time
	log *slog.Logger
	// storing has room for one, and is held while the journal moves to the ledger.
	storing chan struct{}

	mu      sync.Mutex
	running map[*span]bool
	// unwritten is not in the journal yet. unstored is, and not in the ledger.
	unwritten, unstored tally
	journal             backlog
	failing             bool
}

// span is something that costs rate for each millisecond until it is stopped.
type span struct {
	user  User
	rate  Usage
	since time.Time
}

func newRecorder(dir string, now func() time.Time, log *slog.Logger) *recorder {
	return &recorder{now: now, log: log, storing: make(chan struct{}, 1), running: map[*span]bool{}, unwritten: tally{}, unstored: tally{}, journal: backlog{dir: dir}}
}

// start begins a span. Its stop has it in the journal on return, and may be repeated.
func (r *recorder) start(user User, rate Usage) (stop func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &span{user, rate, r.now()}
	r.running[s] = true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.running[s] {
			delete(r.running, s)
			r.accrue(s, r.now())
			r.write()
		}
	}
}

func (r *recorder) count(user User, used Usage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unwritten.add(Entry{user, r.now().UTC(), used})
}

// accrue needs r.mu held. The length is the monotonic clock's, so setting the time costs nobody.
func (r *recorder) accrue(s *span, now time.Time) {
	ms := now.Sub(s.since).Milliseconds()
	r.unwritten.addSpan(s.user, s.rate, now, ms)
	s.since = s.since.Add(time.Duration(ms) * time.Millisecond)
}

// write needs r.mu held. On a full disk, usage waits in memory.
func (r *recorder) write() {
	if len(r.unwritten) == 0 {
		return
	}
	entries := r.unwritten.entries()
	err := r.journal.write(entries)
	if err != nil && !r.failing {
		r.log.Error("Usage waits in memory, because its journal can't be written", "error", err)
	}
	if r.failing = err != nil; !r.failing {
		for _, e := range entries {
			r.unstored.add(e)
		}
		clear(r.unwritten)
	}
}

// tick brings the journal up to now. A crash loses what came after the last one.
func (r *recorder) tick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	for s := range r.running {
		r.accrue(s, now)
	}
	r.write()
}

// alone runs f while no usage is on its way from the journal to the ledger.
func (r *recorder) alone(ctx context.Context, f func() error) error {
	select {
	case r.storing <- struct{}{}:
		defer func() { <-r.storing }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// store brings the ledger up to now.
func (r *recorder) store(ctx context.Context, db database) error {
	return r.alone(ctx, func() error {
		r.tick()
		r.mu.Lock()
		batches, err := r.journal.seal()
		if clear(r.unstored); r.failing {
			err = errors.New("the usage journal can't be written")
		}
		r.mu.Unlock()
		for _, batch := range batches {
			if err := r.journal.store(ctx, db, batch); err != nil {
				return err
			}
		}
		return err
	})
}

// waiting sums what a tenant used in a month that is not in the ledger yet.
func (r *recorder) waiting(tenantID string, month Month) (total Usage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.unstored {
		if e.TenantID == tenantID && MonthOf(e.At) == month {
			total.add(e.Usage)
		}
	}
	return total
}
