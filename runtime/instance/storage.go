package instance

import (
	"context"
	"errors"
	"io"
	"math"
	"time"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/publisher"
	"bulkhead/runtime/node"
)

// Storage is all that tenants have on a host's disk.
type Storage struct{ host *Host }

// Storage returns the host's.
func (h *Host) Storage() Storage { return Storage{h} }

// Measure is what a tenant's sandboxes, layers, snapshots, sleeping state and data folders take.
func (st Storage) Measure(tenant string) int64 {
	h := st.host
	var counter diskuse.Counter
	counter.Add(h.Images.Base) // Sleeping state links to it, and to published layers.
	if tenant != publisher.TenantID {
		counter.Add(h.Images.LayersOf(publisher.TenantID))
	}
	bytes := counter.Add(h.Images.LayersOf(tenant)) + h.Folders.Bytes(tenant, &counter) + h.Snapshots.Bytes(tenant, &counter) + h.States.Bytes(tenant, &counter)
	for _, s := range h.Running() {
		if s.tenant == tenant {
			bytes += s.diskBytes(&counter)
		}
	}
	return bytes
}

// Check refuses a tenant that is over its share, even without the snapshots that it is
// not using, which it removes. Those are a cache.
func (st Storage) Check(tenant string, fresh bool) error {
	h := st.host
	if h.Disk.OverShare(h.Disk.Used(tenant, fresh)) == nil {
		return nil
	}
	_, err := st.Trim(tenant, math.MaxInt64)
	h.logFailure("remove a tenant's unused snapshots", err)
	return h.Disk.OverShare(h.Disk.Used(tenant, true))
}

// Trim removes unused snapshots, of one tenant if it is named, until excess bytes are freed.
// It passes over those that a spare was restored from.
func (st Storage) Trim(tenant string, excess int64) (freed int64, err error) {
	spared := map[string]bool{}
	for _, s := range st.host.Running() {
		if s.IsSpare() {
			spared[s.snapshotKey] = true
		}
	}
	return st.host.Snapshots.Trim(tenant, excess, time.Now().Add(-st.host.UnusedAfter), spared)
}

// Collect removes what is unused, unless a sandbox needs it.
func (st Storage) Collect(unused node.Unused) error {
	h, cutoff := st.host, time.Now().Add(-unused.Age)
	layers, snapshots := map[string]bool{}, map[string]bool{}
	for _, tenant := range unused.Others {
		layers[h.Images.LayersOf(tenant)] = true
	}
	for tenant, templates := range unused.Keep {
		for _, t := range templates {
			for _, driver := range h.Drivers {
				snapshots[h.snapshotKey(tenant, driver, t)] = true
			}
			for _, id := range t.Layers {
				path, _ := h.Images.Layer(tenant, id)
				layers[path] = true
			}
		}
	}
	for _, s := range h.all() { // It may yet sleep, and then keeps them.
		for _, path := range s.spec.Layers {
			layers[path] = true
		}
	}
	return errors.Join(h.Images.Collect(layers, cutoff), h.Snapshots.Collect(snapshots, unused.Others, cutoff), h.Folders.Collect(unused.Held, unused.Others, cutoff))
}

// Forget waits for a tenant's sandboxes to be gone, and removes all that it has stored. The
// caller has withdrawn its pools and ended the rest.
func (st Storage) Forget(ctx context.Context, tenant string) error {
	h := st.host
	for held, freed := h.Memory.InUse(); held[tenant] > 0; held, freed = h.Memory.InUse() {
		select {
		case <-freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	h.Disk.Forget(tenant)
	return errors.Join(h.Images.Forget(tenant), h.States.Forget(tenant), h.Folders.Forget(tenant), h.Snapshots.Forget(tenant))
}

// diskBytes is for a sandbox that has started.
func (s *Sandbox) diskBytes(counter *diskuse.Counter) int64 {
	return s.machine.DiskBytes() + counter.Add(s.spec.Data)
}

// SaveLayer ends the sandbox's processes, and stores what was written outside /tmp as a layer of
// its tenant's, or with image what was unpacked in it. The guest's disk needs room for a second copy.
func (s *Sandbox) SaveLayer(ctx context.Context, image bool) (id string, err error) {
	disk, pack := s.host.Disk, s.guest.Pack
	if image {
		pack = s.guest.PackImage
	}
	used := disk.Used(s.tenant, true)
	defer disk.Used(s.tenant, true)
	return s.host.Images.AddLayer(ctx, s.tenant, func(w io.Writer) error {
		w = diskuse.Guard(w, func(written int64) error { return disk.OverShare(used + written) })
		return s.call(ctx, func(ctx context.Context) error { return pack(ctx, w, int64(s.spec.Limits.DiskMB)<<20) })
	})
}
