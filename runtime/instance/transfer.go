package instance

import (
	"context"
	"errors"
	"sync"

	"bulkhead/runtime/datafolder"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// A data folder's files cross in a guest, so that the host never reads its filesystem.

// transferLimits are those of a sandbox that only moves a data folder's files.
var transferLimits = sandbox.Limits{MemoryMB: 256, CPUs: 1, Processes: 64, DiskMB: 16}

// Transfer starts a sandbox with no server and no network, on a drive that ends with it.
func (h *Host) Transfer(ctx context.Context, whom For, t node.Transfer) (s *Sandbox, err error) {
	o, err := h.newOrder(whom, nil, transferLimits)
	scratch := h.Folders.NewScratch()
	if err == nil && !t.Empty {
		err = h.Folders.Copy(ctx, whom.Tenant, t.Folder, scratch, h.Disk.SparingReserve)
	}
	if err == nil {
		o.spec.DataDrive, o.fetching, o.lease = true, !t.Empty, &datafolder.Lease{Scratch: scratch, SizeMB: t.SizeMB}
		s, err = h.boot(ctx, o)
	}
	if err != nil {
		return nil, errors.Join(err, datafolder.Remove(scratch))
	}
	s.drive = &scratchDrive{path: scratch}
	h.working.Go(func() {
		<-s.gone
		h.logFailure("remove a scratch drive", s.drive.remove())
	})
	if err := s.call(ctx, func(ctx context.Context) error { return s.guest.MountData(ctx, t.User) }); err != nil {
		s.Destroy()
		return nil, err
	}
	return s, nil
}

// scratchDrive is a Transfer's. Its lock keeps it there for SaveFolder.
type scratchDrive struct {
	sync.Mutex
	path string
}

func (d *scratchDrive) remove() error {
	d.Lock()
	defer d.Unlock()
	return datafolder.Remove(d.path)
}

// SaveFolder ends a Transfer's sandbox, and makes its drive a data folder. A failure changes nothing.
func (s *Sandbox) SaveFolder(ctx context.Context, folder node.Folder) error {
	if s.drive == nil {
		return errors.New("the sandbox is not that of a transfer")
	}
	s.drive.Lock()
	defer s.drive.Unlock()
	if err := context.Cause(s.life); err != nil {
		return err
	}
	s.Destroy()
	// The drive is on the disk already, but is nobody's now that its sandbox has gone.
	disk := s.host.Disk
	return s.host.Folders.Replace(ctx, s.tenant, folder, s.drive.path, func(bytes int64) error { return disk.OverShare(disk.Used(s.tenant, true) + bytes) })
}
