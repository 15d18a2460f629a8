package guardrail

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/periodic"
	"bulkhead/policy"
	"bulkhead/servers"
	"bulkhead/servers/inventory"
	"bulkhead/servers/spec"
)

// pollEvery paces the look at the revision. Unlike a notification, that can't be
// missed while the database restarts.
const pollEvery = 500 * time.Millisecond

// Keeper puts the stored guardrails in force. All but Others and Log are required.
type Keeper struct {
	*Store
	SetRails    func(block []string, private map[string][]netip.Prefix)
	SetBoundary func(weakest spec.Boundary)
	Servers     *servers.Live
	Policy      *policy.Service
	// Others has the Keepers of a cluster's other shards Apply.
	Others func(context.Context) error
	Log    *slog.Logger

	mu       sync.Mutex
	revision int64
	// blocks is nil until the servers have had them.
	blocks inventory.Blocks
}

// Prime sets what must hold before the servers start their pools and builds.
func (k *Keeper) Prime(ctx context.Context) error {
	state, err := k.Read(ctx)
	if err != nil {
		return err
	}
	k.setRails(state)
	return k.Servers.SetBlocks(ctx, state.Blocks)
}

func (k *Keeper) setRails(state State) {
	private := map[string][]netip.Prefix{}
	for id, grants := range state.byID {
		for _, text := range grants.PrivateRanges {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				private[id] = append(private[id], prefix)
			}
		}
	}
	k.SetRails(state.EgressBlock, private)
	k.SetBoundary(state.Boundary)
}

// Apply returns once all that is stored is in force.
func (k *Keeper) Apply(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	state, err := k.Read(ctx)
	if err != nil {
		return err
	}
	k.setRails(state)
	rules, err := policy.CompileOperatorRules(state.Rules)
	if k.Policy.SetOperatorRules(rules); err != nil {
		cmp.Or(k.Log, slog.Default()).Error("The operator's rules can't be used, so every call is denied until they are mended", "error", err)
	}
	if k.blocks == nil || !slices.Equal(k.blocks, state.Blocks) {
		k.blocks = nil
		if err := k.Servers.SetBlocks(ctx, state.Blocks); err != nil {
			return err
		}
		k.blocks = state.Blocks
	}
	if err := k.db.WithContext(ctx).Exec(`UPDATE guardrails SET applied = ?`, state.revision).Error; err != nil {
		return err
	}
	k.revision = state.revision
	return nil
}

// ApplyEverywhere is Apply for every tenant of a cluster.
func (k *Keeper) ApplyEverywhere(ctx context.Context) error {
	if err := k.Apply(ctx); err != nil || k.Others == nil {
		return err
	}
	return k.Others(ctx)
}

// Watch applies other processes' changes until it is stopped.
func (k *Keeper) Watch() (stop func()) {
	watching := new(periodic.Tasks)
	watching.Every(pollEvery, k.applyIfChanged, periodic.Log(cmp.Or(k.Log, slog.Default()), "Changes to the guardrails can't be applied, and will be tried again"))
	return watching.Stop
}

func (k *Keeper) applyIfChanged(ctx context.Context) error {
	k.mu.Lock()
	applied := k.revision
	k.mu.Unlock()
	var stored int64
	if err := k.db.WithContext(ctx).Raw(`SELECT revision FROM guardrails`).Scan(&stored).Error; err != nil || stored == applied {
		return err
	}
	return k.Apply(ctx)
}
