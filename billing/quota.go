package billing

import (
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

// InUse is what a tenant's sandboxes take of its limits now.
type InUse struct{ Sandboxes, MemoryMB int }

// QuotaCode is the code of every refusal under a plan's limits.
const QuotaCode = "quota_exceeded"

func overLimit(kind fault.Kind, plan Plan, name string, limit int, advice string) *fault.Error {
	err := fault.New(kind, QuotaCode, "The plan %q limits %s to %d. %s", plan.Name, name, limit, advice)
	err.Field = "limits." + name
	return err
}

// Reservation is one sandbox's place within its tenant's limits, and then its usage.
type Reservation struct {
	service *Service
	user    User
	rate    Usage

	mu     sync.Mutex
	stop   func()
	closed bool
}

// Open takes a place for a sandbox that someone is about to use, or says which limit it
// would pass. Nothing is billed until Start. It makes no query.
func (s *Service) Open(user User, cpus float64, memoryMB int) (*Reservation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.account(user.TenantID)
	if err := a.stop(user.Caller, s.now()); err != nil {
		return nil, err
	}
	var refusal *fault.Error
	if limit := a.Plan.Limits.MemoryMB; limit != nil && memoryMB > *limit {
		return nil, overLimit(fault.Forbidden, a.Plan, "memory_mb", *limit, "This sandbox alone needs more. Lower its limits.memory_mb.")
	} else if limit != nil && a.InUse.MemoryMB+memoryMB > *limit {
		refusal = overLimit(fault.Throttled, a.Plan, "memory_mb", *limit, "Try again when a sandbox has ended or gone to sleep.")
	}
	if limit := a.Plan.Limits.Sandboxes; limit != nil && a.InUse.Sandboxes >= *limit {
		refusal = overLimit(fault.Throttled, a.Plan, "sandboxes", *limit, "Try again when one has ended or gone to sleep.")
	}
	if refusal != nil {
		refusal.RetryAfter = time.Second
		return nil, refusal
	}
	return s.open(user, cpus, memoryMB), nil
}

// Reopen is Open for a sandbox that is running already, which no limit ends.
func (s *Service) Reopen(user User, cpus float64, memoryMB int) *Reservation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open(user, cpus, memoryMB)
}

// open needs s.mu held.
func (s *Service) open(user User, cpus float64, memoryMB int) *Reservation {
	a := s.account(user.TenantID)
	a.InUse.Sandboxes++
	a.InUse.MemoryMB += memoryMB
	return &Reservation{service: s, user: user, rate: Usage{CPU: int64(math.Round(cpus * 1000)), Memory: int64(memoryMB)}}
}

// Start bills the sandbox from now on.
func (r *Reservation) Start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed && r.stop == nil {
		r.stop = r.service.recorder.start(r.user, r.rate)
	}
}

// Moved counts bytes that the sandbox sent or received.
func (r *Reservation) Moved(bytes int) { r.service.recorder.count(r.user, Usage{Egress: int64(bytes)}) }

// Close ends its billing and frees its place. It may be repeated.
func (r *Reservation) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	if r.closed = true; r.stop != nil {
		r.stop()
	}
	r.service.mu.Lock()
	defer r.service.mu.Unlock()
	used := &r.service.account(r.user.TenantID).InUse
	used.Sandboxes--
	used.MemoryMB -= int(r.rate[Memory])
}

// Keep bills a stored snapshot, by whole MiB, until release is called.
func (s *Service) Keep(user User, bytes int64) (release func()) {
	return s.recorder.start(user, Usage{Snapshots: (bytes + 1<<20 - 1) >> 20})
}

// Call counts a call against its tenant's rate, or says why it may not run. It makes no query.
func (s *Service) Call(tenantID string, caller tenants.User) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, now := s.account(tenantID), s.now()
	if err := a.stop(caller.String(), now); err != nil {
		return err
	}
	limit := a.Plan.Limits.CallsPerMinute
	if a.calledAt = now; limit == nil {
		return nil
	}
	// A minute's calls may come at once.
	perSecond := rate.Limit(*limit) / 60
	if a.calls == nil || a.calls.Burst() != *limit {
		used := 0
		if a.calls != nil {
			used = a.calls.Burst() - int(a.calls.TokensAt(now))
		}
		a.calls = rate.NewLimiter(perSecond, *limit)
		a.calls.AllowN(now, min(used, *limit))
	}
	if a.calls.AllowN(now, 1) {
		return nil
	}
	err := overLimit(fault.Throttled, a.Plan, "calls_per_minute", *limit, "Try again shortly.")
	err.RetryAfter = time.Duration(math.Ceil((1-a.calls.TokensAt(now))*60/float64(max(*limit, 1)))) * time.Second
	return err
}

// Fleet is a tenant's servers, and the sum of their pools' sizes.
type Fleet struct {
	Servers, WarmPool int
	// MemoryMB is the limit of the server that a change is to.
	MemoryMB int
}

// Grow says whether a tenant's servers may change so. One that is over a limit, after a
// change of plan, may make any change that doesn't take it further.
func (s *Service) Grow(tenantID string, from, to Fleet) error {
	plan := s.Account(tenantID).Plan
	if limit := plan.Limits.Servers; limit != nil && to.Servers > max(*limit, from.Servers) {
		return overLimit(fault.Forbidden, plan, "servers", *limit, "Delete one first.")
	}
	if limit := plan.Limits.WarmPool; limit != nil && to.WarmPool > max(*limit, from.WarmPool) {
		return overLimit(fault.Forbidden, plan, "warm_pool", *limit, "That is the sum of all servers' and templates' pools. Set a smaller pool.warm, which may be 0.")
	}
	if limit := plan.Limits.MemoryMB; limit != nil && to.MemoryMB > max(*limit, from.MemoryMB) {
		return overLimit(fault.Forbidden, plan, "memory_mb", *limit, "This server's sandboxes could never start. Lower its limits.memory_mb.")
	}
	return nil
}
