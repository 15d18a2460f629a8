package capacity

import (
	"cmp"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/fault"
)

// The disk is shared as memory is: a tenant may hold claimFactor times what is free above the
// reserve. But a sandbox counts at what it has written, since most write next to nothing.
const (
	// The default reserve is this percentage of the filesystem, up to that size.
	reserveShare, maxReserveMB = 5, 2048
	// A measurement stays good for measurePace times as long as it took, and at least minFresh.
	measurePace = 50
	minFresh    = 250 * time.Millisecond
)

// Disk judges what tenants store. Set its fields before its first use.
type Disk struct {
	// Dir is on the filesystem.
	Dir string
	// TenantMB, if set, caps each tenant's share. ReserveMB is kept free of tenants' files.
	TenantMB, ReserveMB int
	// Measure adds up all that a tenant has.
	Measure func(tenant string) int64

	last sync.Map // each tenant's measurement
}

type measurement struct {
	bytes int64
	until time.Time
}

// Size returns the filesystem's size and what is free, or zeros if it can't be asked.
func (d *Disk) Size() (total, free int64) {
	var disk unix.Statfs_t
	_ = unix.Statfs(d.Dir, &disk)
	return int64(disk.Blocks) * disk.Bsize, int64(disk.Bavail) * disk.Bsize
}

// room returns what is free above the reserve, which may be negative, and the reserve.
func (d *Disk) room() (room, reserve int64) {
	total, free := d.Size()
	if total == 0 {
		return 1 << 50, 0 // Only TenantMB applies.
	}
	reserve = cmp.Or(int64(d.ReserveMB)<<20, min(total*reserveShare/100, maxReserveMB<<20))
	return free - reserve, reserve
}

func (d *Disk) lastOf(tenant string) measurement {
	stored, _ := d.last.Load(tenant)
	last, _ := stored.(measurement)
	return last
}

// LastUsed reads no folder, for the path of a claim.
func (d *Disk) LastUsed(tenant string) int64 { return d.lastOf(tenant).bytes }

// Used is what a tenant takes. Unless fresh is set, a recent measurement will do.
func (d *Disk) Used(tenant string, fresh bool) int64 {
	began := time.Now()
	if last := d.lastOf(tenant); !fresh && began.Before(last.until) {
		return last.bytes
	}
	bytes := d.Measure(tenant)
	d.last.Store(tenant, measurement{bytes, began.Add(max(minFresh, measurePace*time.Since(began)))})
	return bytes
}

// Forget drops a tenant's measurement.
func (d *Disk) Forget(tenant string) { d.last.Delete(tenant) }

var errDiskFull = &fault.Error{
	Kind: fault.Unavailable, Code: "disk_full", RetryAfter: 10 * time.Second,
	Message: "The host's disk is full. Nothing was deleted. Try again when its operator has made room.",
}

const shareExceeded = "disk_share_exceeded"

// LacksDisk reports whether err is one of a Disk's refusals.
func LacksDisk(err error) bool {
	return err != nil && (fault.From(err).Code == errDiskFull.Code || fault.From(err).Code == shareExceeded)
}

// OverShare says why a tenant that holds used bytes holds too much, or returns nil.
func (d *Disk) OverShare(used int64) error {
	room, _ := d.room()
	if room <= 0 {
		return errDiskFull
	}
	share := claimFactor * room
	if d.TenantMB > 0 {
		share = min(share, int64(d.TenantMB)<<20)
	}
	if used <= share {
		return nil
	}
	return fault.New(fault.Forbidden, shareExceeded, "This tenant takes %d MB of disk, and its share is %d MB. Nothing was deleted. "+
		"Delete servers, sandboxes, snapshots or data folders, or ask the operator for more.", (used+1<<20-1)>>20, share>>20)
}

// SparingReserve is for what must be written even by a tenant that is over its share, to
// keep or to fetch its data. It may use half of the reserve.
func (d *Disk) SparingReserve(more int64) error {
	if room, reserve := d.room(); room+reserve/2 < more {
		return errDiskFull
	}
	return nil
}
