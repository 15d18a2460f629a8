package servers

import (
	"cmp"
	"context"
	"errors"
	"io"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/archive"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// DataFolders lists, moves, copies and deletes servers' data folders.
//
// A data folder lasts until someone deletes it, whatever became of its key and of the
// server's isolation. Here a key's ID is "" for the tenant's folder, and the
// caller has checked that any other is the tenant's.
type DataFolders struct {
	locks   *locks
	runtime *nodes.Node
	store   *store.Store
	table   *routes.Table
}

// Sizes returns the bytes that each folder takes, by the IDs of those keys that have
// one, and by "" for the tenant's.
func (s *DataFolders) Sizes(ctx context.Context, tenantID, name string, keyIDs []string) (map[string]int64, error) {
	server, err := s.store.FindServer(ctx, tenantID, name)
	if err != nil {
		return nil, err
	}
	sizes, err := s.runtime.Data.Sizes(ctx, tenantID, server.ID, append([]string{spec.TenantScope}, keyIDs...)...)
	if err != nil {
		return nil, err
	}
	if size, found := sizes[spec.TenantScope]; found {
		sizes[""] = size
		delete(sizes, spec.TenantScope)
	}
	return sizes, nil
}

// Download is downloadInUse, for a folder that the server no longer uses too.
func (s *DataFolders) Download(ctx context.Context, tenantID, name, keyID string, w io.Writer) error {
	server, err := s.store.FindServer(ctx, tenantID, name)
	if err != nil {
		return err
	}
	scope := cmp.Or(keyID, spec.TenantScope)
	sizes, err := s.runtime.Data.Sizes(ctx, tenantID, server.ID, scope)
	if err != nil {
		return err
	}
	if _, unused := s.dataFolder(ctx, tenantID, name, keyID); unused == nil || len(sizes) == 0 {
		return s.downloadInUse(ctx, tenantID, name, keyID, w)
	}
	return explainTransfer(s.runtime.Data.Export(ctx, nodes.DataFolder{Tenant: tenantID, Owner: server.ID, Scope: scope, User: sandbox.Process{}.RunsAs()}, w))
}

// Move gives one key's folder to another that has none, and for which the server would use one.
func (s *DataFolders) Move(ctx context.Context, tenantID, name, fromKeyID, toKeyID string) error {
	return s.locks.change(ctx, tenantID, func(ctx context.Context) error {
		target, err := s.dataFolder(ctx, tenantID, name, toKeyID)
		if err != nil {
			return err
		}
		return s.runtime.Data.Move(ctx, tenantID, target.Owner, cmp.Or(fromKeyID, spec.TenantScope), target.Scope)
	})
}

// Delete deletes one, and ends the sandbox that uses it.
func (s *DataFolders) Delete(ctx context.Context, tenantID, name, keyID string) error {
	server, err := s.store.FindServer(ctx, tenantID, name)
	if err != nil {
		return err
	}
	return s.runtime.Data.Delete(ctx, tenantID, server.ID, cmp.Or(keyID, spec.TenantScope))
}

const maxDataFiles = 1_000_000

// dataFolder finds the folder that the serving version, or else the newest, gives a key. The
// caller has checked that keyID, if there is one, is the tenant's.
func (s *DataFolders) dataFolder(ctx context.Context, tenantID, name, keyID string) (nodes.DataFolder, error) {
	server, err := s.store.FindServer(ctx, tenantID, name)
	if err != nil {
		return nodes.DataFolder{}, err
	}
	v, err := s.store.FindVersion(ctx, tenantID, server.ID, cmp.Or(server.ServingVersion, server.Version))
	switch {
	case err != nil:
	case v.Settings.Data == nil:
		err = fault.New(fault.Conflict, "no_data_folder", "Server %q has no data folder. Give it one with data.size_mb, and wait for its build.", name)
	case v.Settings.Isolation == spec.IsolationKey && keyID == "":
		err = fault.BadField("key", "Server %q has a data folder for each key. Say whose, with the key's ID.", name)
	case v.Settings.Isolation != spec.IsolationKey && keyID != "":
		err = fault.BadField("key", "Server %q has one data folder for the whole tenant, so leave the key out.", name)
	}
	user := sandbox.Process{User: v.Installed.User}.RunsAs()
	return nodes.DataFolder{Tenant: tenantID, Owner: server.ID, Scope: cmp.Or(keyID, spec.TenantScope), SizeMB: v.Settings.Data.Size(), User: user}, err
}

// downloadInUse writes a data folder as a gzipped tar. Its bytes are a guest's.
func (s *DataFolders) downloadInUse(ctx context.Context, tenantID, name, keyID string, w io.Writer) error {
	folder, err := s.dataFolder(ctx, tenantID, name, keyID)
	if err != nil {
		return err
	}
	return explainTransfer(s.runtime.Data.Export(ctx, folder, w))
}

// Upload replaces a data folder with an archive's files, whole or not at all.
func (s *DataFolders) Upload(ctx context.Context, tenantID, name, keyID string, r io.Reader) error {
	folder, err := s.dataFolder(ctx, tenantID, name, keyID)
	if err != nil {
		return err
	}
	err = s.runtime.Data.Import(ctx, folder, func(w io.Writer) error {
		return archive.ToTar(w, r, archive.Limits{Files: maxDataFiles, Bytes: int64(folder.SizeMB) << 20})
	})
	if route, gone := s.table.Route(tenantID, name); gone != nil || route.ServerID != folder.Owner { // It was deleted meanwhile.
		return errors.Join(routes.NotFound(name), s.runtime.Data.Wipe(context.WithoutCancel(ctx), tenantID, folder.Owner))
	}
	return explainTransfer(err)
}

func explainTransfer(err error) error {
	if refusal, ok := errors.AsType[archive.Error](err); ok {
		return fault.BadField("archive", "The archive %v, so nothing was changed.", refusal)
	}
	if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		return fault.New(fault.Unavailable, "transfer_failed", "The transfer broke off, and nothing was changed. %s", ended.Reason).Because(err)
	}
	return err
}

// Wipe deletes all of a server's data folders, and ends the sandboxes that use them.
func (s *DataFolders) Wipe(ctx context.Context, tenantID, name string) error {
	route, err := s.table.Route(tenantID, name)
	if err != nil {
		return err
	}
	return s.runtime.Data.Wipe(ctx, tenantID, route.ServerID)
}
