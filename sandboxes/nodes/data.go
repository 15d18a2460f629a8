package nodes

import (
	"context"
	"errors"
	"io"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/tail"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// Data is the data folders that are stored. Each change ends the sandbox that uses the
// folder, and one that is asleep can no longer wake.
type Data struct{ node *Node }

// DataFolder names one. SizeMB and User are for one that is made.
type DataFolder struct {
	Tenant, Owner, Scope string
	SizeMB               int
	User                 sandbox.User
}

// Usage is how many data folders an owner has, and the bytes that they take on the host. It is
// zero while the worker is away.
func (d Data) Usage(tenant, owner string) (folders int, bytes int64) {
	sizes := d.node.storage.usage(tenant, owner)
	return sizes.Count, sizes.Bytes
}

// Sizes returns which of the scopes have a data folder of an owner's, and the bytes that each takes.
func (d Data) Sizes(ctx context.Context, tenant, owner string, scopes ...string) (map[string]int64, error) {
	sizes, err := d.node.storage.sizes(ctx, tenant, owner, scopes)
	return sizes.ByScope, err
}

// Wipe deletes all of an owner's data folders.
func (d Data) Wipe(ctx context.Context, tenant, owner string) error {
	return d.node.storage.change(ctx, node.DataRequest{Tenant: tenant, Folder: node.Folder{Owner: owner}, All: true})
}

// Delete deletes one.
func (d Data) Delete(ctx context.Context, tenant, owner, scope string) error {
	return d.node.storage.change(ctx, node.DataRequest{Tenant: tenant, Folder: node.Folder{Owner: owner, Scope: scope}})
}

// Move gives a data folder to a scope that has none.
func (d Data) Move(ctx context.Context, tenant, owner, from, to string) error {
	return d.node.storage.change(ctx, node.DataRequest{Tenant: tenant, Folder: node.Folder{Owner: owner, Scope: from}, MoveTo: to})
}

func (f DataFolder) folder() *node.Folder { return &node.Folder{Owner: f.Owner, Scope: f.Scope} }

func (d Data) transfer(ctx context.Context, f DataFolder, empty bool) (*Sandbox, error) {
	transfer := &node.Transfer{Folder: *f.folder(), Empty: empty, SizeMB: f.SizeMB, User: f.User}
	// The server's own guest may have written anything to the drive.
	driver, err := d.node.Boundaries.Driver(f.Tenant, f.Owner, false)
	if err != nil {
		return nil, err
	}
	wants := need{driver: driver}
	if !empty {
		wants.folder, wants.reads = f.folder(), true
	}
	return only(d.node.start(ctx, node.StartRequest{Tenant: f.Tenant, Transfer: transfer}, wants, use{free{}, For{Owner: f.Owner}}))
}

// Import replaces a data folder with the files of a tar that the caller has checked.
// They fill a new drive, so a failure changes nothing.
func (d Data) Import(ctx context.Context, f DataFolder, write func(io.Writer) error) error {
	s, err := d.transfer(ctx, f, true)
	if err != nil {
		return err
	}
	defer s.Destroy()
	err = s.Extract(ctx, sandbox.Process{Dir: sandbox.DataDir, User: &f.User}, write)
	if ended, ok := errors.AsType[*sandbox.Ended](err); ok && strings.Contains(ended.Stderr, "No space left") {
		return fault.New(fault.TooLarge, "too_large", "The files don't fit a data folder of %d MB, so nothing was changed. Raise data.size_mb.", f.SizeMB)
	}
	if err == nil {
		err = d.node.storage.replace(ctx, s, *f.folder())
	}
	return err
}

// Export writes a data folder as a gzipped tar, which a guest made. It is of one moment:
// the guest reads a copy, and a sandbox that runs on the folder is paused between calls for that.
func (d Data) Export(ctx context.Context, f DataFolder, w io.Writer) error {
	s, err := d.transfer(ctx, f, false)
	if err != nil {
		return err
	}
	defer s.Destroy()
	complaint := tail.New(1024)
	exit, err := s.Exec(ctx, sandbox.Process{Argv: wire.Chore(wire.ChoreExport, sandbox.DataDir), Dir: "/", Root: true}, nil, &boundedWriter{w, 2 * s.about.DriveBytes}, complaint)
	if err == nil && !exit.OK() {
		return fault.New(fault.Unavailable, "data_folder_unreadable", "The data folder could not be read: %s", plaintext.Clean(complaint.String()))
	}
	return err
}

type boundedWriter struct {
	w    io.Writer
	room int64
}

func (b *boundedWriter) Write(p []byte) (int, error) {
	if b.room -= int64(len(p)); b.room < 0 {
		return 0, errors.New("the archive is larger than its data folder can be")
	}
	return b.w.Write(p)
}
