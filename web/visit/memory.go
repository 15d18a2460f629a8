package visit

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"bulkhead/internal/fault"
	"bulkhead/internal/gcpace"
)

// A request costs memory twice: for its bytes, as long as its sender takes over them, and
// for what they are parsed into. Each is taken from a budget of its own, so that a slow
// sender holds up nobody's parsing. A body of up to MaxBodyBytes needs neither.
const (
	arrivingBytes, arrivingShare = 64 << 20, 32 << 20
	parsingBytes, parsingShare   = 448 << 20, 128 << 20
	// ImportBytes is what the importer may take for the most values that it allows.
	ImportBytes = 160 << 20
	// Work of HeavyBytes or more has garbage collected early, and at its end.
	HeavyBytes     = 64 << 20
	budgetPatience = 2 * time.Minute
)

// ParsingCost is the most that a body takes once checkShape has passed it: many small
// values in its first bytes, and a few copies of the rest.
func ParsingCost(size int) int64 { return 16*int64(min(size, 2<<20)) + 4*int64(size) }

// budget queues requests for an amount that all tenants share. One tenant gets no more
// than its share at a time, or one request that is larger, so its queue is not the others'.
type budget struct {
	total, share int64
	all          *semaphore.Weighted
	// byTenant holds a *semaphore.Weighted of share for each tenant.
	byTenant sync.Map
}

func newBudget(total, share int64) *budget {
	return &budget{total: total, share: share, all: semaphore.NewWeighted(total)}
}

func (b *budget) take(ctx context.Context, tenantID string, amount int64) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, budgetPatience)
	defer cancel()
	stored, _ := b.byTenant.LoadOrStore(tenantID, semaphore.NewWeighted(b.share))
	own, ofOwn, ofAll := stored.(*semaphore.Weighted), min(amount, b.share), min(amount, b.total)
	if err = own.Acquire(ctx, ofOwn); err == nil {
		if err = b.all.Acquire(ctx, ofAll); err == nil {
			return sync.OnceFunc(func() { b.all.Release(ofAll); own.Release(ofOwn) }), nil
		}
		own.Release(ofOwn)
	}
	if errors.Is(err, context.Canceled) {
		return nil, err
	}
	busy := fault.New(fault.Throttled, "too_many_transfers", "Other large requests are still in progress. Try again when they are done.")
	busy.RetryAfter = 30 * time.Second
	return nil, busy
}

// newTransferSlots queues large transfers. A tenant holds one slot at most, so its slow
// ones can't keep other tenants waiting.
func newTransferSlots() *budget { return newBudget(MaxTransfers, 1) }

// QueueUpload waits for a slot in which to receive large files.
func (v *Visit) QueueUpload() (release func(), err error) {
	return v.bridge.uploads.take(v.Context(), v.TenantID(), 1)
}

// QueueDownload waits for a slot in which to send large files.
func (v *Visit) QueueDownload() (release func(), err error) {
	return v.bridge.downloads.take(v.Context(), v.TenantID(), 1)
}

// memory is the budgets of all requests.
type memory struct{ arriving, parsing *budget }

func newMemory() memory {
	return memory{newBudget(arrivingBytes, arrivingShare), newBudget(parsingBytes, parsingShare)}
}

// payer is whose share a request comes out of. Strangers have one between them.
func (v *Visit) payer() string {
	if v.TenantID() != "" {
		return v.TenantID()
	}
	return v.Person.Account.ID
}

// Reserve takes memory, with that of the route's stored files, until the handler returns or
// calls v.Parsed. It is called once in a request at most, so that none waits while it holds any.
func (v *Visit) Reserve(cost int64) error {
	if cost += v.StoredCost; cost <= ParsingCost(MaxBodyBytes) {
		return nil
	}
	release, err := v.bridge.memory.parsing.take(v.Context(), v.payer(), cost)
	if err != nil {
		return err
	}
	if v.Parsed = release; cost >= HeavyBytes {
		collect := gcpace.Hurry()
		v.Parsed = sync.OnceFunc(func() { collect(); release() })
	}
	return nil
}
