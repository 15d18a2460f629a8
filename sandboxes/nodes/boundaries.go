package nodes

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// BoundaryCode is that of a start for which no worker has a strong enough driver.
const BoundaryCode = "boundary_unavailable"

// Boundaries chooses each sandbox's driver. No sandbox starts, wakes or runs on behind a weaker
// boundary than its server or the operator accepts.
type Boundaries struct {
	node *Node

	mu    sync.Mutex
	floor sandbox.Boundary
	// demands has those of servers, by tenant and owner.
	demands map[node.Ref]sandbox.Boundary
}

// SetFloor sets the weakest boundary that the operator accepts, for every sandbox.
func (b *Boundaries) SetFloor(weakest sandbox.Boundary) {
	b.mu.Lock()
	changed := b.floor != weakest
	b.floor = weakest
	if b.mu.Unlock(); changed {
		b.apply(func(node.Ref) bool { return true })
	}
}

// Demand sets the weakest that an owner accepts. "" forgets the owner.
func (b *Boundaries) Demand(tenant, owner string, weakest sandbox.Boundary) {
	key := node.Ref{Tenant: tenant, ID: owner}
	b.mu.Lock()
	changed := b.demands[key] != weakest
	if b.demands[key] = weakest; weakest == "" {
		delete(b.demands, key)
	}
	if b.mu.Unlock(); changed {
		b.apply(func(other node.Ref) bool { return other == key })
	}
}

// apply moves some owners' spares to the driver that they now need, and stops what runs on too weak a one.
func (b *Boundaries) apply(concerns func(owner node.Ref) bool) {
	b.node.Pools.offerAgain(concerns)
	var stopping sync.WaitGroup
	for _, s := range b.node.awake() {
		if why := b.check(s.owner(), s.Driver()); why != nil && concerns(s.owner()) {
			stopping.Go(func() { b.stop(s, why) })
		}
	}
	stopping.Wait()
}

// stop keeps a sandbox's state if it can be put to sleep. A build starts again.
func (b *Boundaries) stop(s *Sandbox, why error) {
	events := b.node.Events
	if cancel, found := events.builds.Load(s.charge.whom.Build); found {
		cancel.(context.CancelCauseFunc)(&fault.Error{Kind: fault.Unavailable, Code: BoundaryCode, RetryAfter: time.Second, Message: "The build needs a stronger boundary now."})
	}
	select {
	case <-events.listening:
		events.attendant.Suspend(s.about.Tenant, s.ID(), why)
	default:
	}
	s.destroyFor(why)
}

func (b *Boundaries) weakest(owner node.Ref) (_ sandbox.Boundary, whose string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if own := b.demands[owner]; own != "" && (own.Meets(b.floor) || !own.Valid()) {
		return own, "The server"
	}
	return b.floor, "The operator"
}

// check refuses a sandbox or a state that is on a driver already.
func (b *Boundaries) check(owner node.Ref, driver string) error {
	weakest, whose := b.weakest(owner)
	if sandbox.BoundaryOf(driver).Meets(weakest) {
		return nil
	}
	return fault.New(fault.Forbidden, "boundary_too_weak", "%s now accepts no weaker boundary than %s, and this sandbox is on %s. End it and start another.", whose, weakest, driver)
}

// Driver names the one on which an owner's next sandbox starts: wasm for a module that may run alone,
// and otherwise the default, or else the first that is strong enough.
func (b *Boundaries) Driver(tenant, owner string, alone bool) (string, error) {
	weakest, whose := b.weakest(node.Ref{Tenant: tenant, ID: owner})
	usual := b.node.fleet.usualInfo()
	if usual == nil {
		return "", errNoPlace
	}
	offered := usual.Drivers()
	if !sandbox.BoundaryOf(usual.Driver.Name).Meets(weakest) {
		for _, w := range b.node.fleet.up() {
			offered = append(offered, w.info.Load().Drivers()...)
		}
	}
	if driver := choose(offered, weakest, alone); driver != "" {
		return driver, nil
	}
	return "", fault.New(fault.Unavailable, BoundaryCode, "%s accepts no weaker boundary than %s, and no worker offers that. %s", whose, weakest, usual.DriverReason)
}

func choose(offered []sandbox.DriverInfo, weakest sandbox.Boundary, alone bool) (driver string) {
	for _, d := range slices.Backward(offered) {
		switch boundary := sandbox.BoundaryOf(d.Name); {
		case !boundary.Meets(weakest):
		case boundary != sandbox.WasmAlone:
			driver = d.Name
		case alone:
			return d.Name
		}
	}
	return driver
}

func (b *Boundaries) driverOf(tenant string, t *sandbox.Template, whom For) (string, error) {
	return b.Driver(tenant, cmp.Or(whom.Owner, t.Owner), t.MayRunAlone())
}

func (s *Sandbox) owner() node.Ref {
	return node.Ref{Tenant: s.about.Tenant, ID: cmp.Or(s.charge.whom.Owner, s.about.Owner)}
}

// Driver names the one that it runs on.
func (s *Sandbox) Driver() string { return cmp.Or(s.about.Driver, s.worker.info.Load().Driver.Name) }

func (s *Sandbox) destroyFor(why error) {
	if s.Ended() == nil {
		s.finish(&sandbox.Ended{Reason: fault.From(why).Message})
		s.Destroy()
	}
}
