package catalog

import (
	"cmp"
	"context"
	"errors"
	"io"

	"bulkhead/catalog/archive"
	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// TenantScope is the scope of the one data folder of a server with tenant isolation.
// Under key isolation, a folder's scope is its key's ID.
const TenantScope = "tenant"

const maxDataFiles = 1_000_000

// dataFolder finds the folder that the serving version, or else the newest, gives a key. The
// caller has checked that keyID, if there is one, is the tenant's.
func (s *Service) dataFolder(ctx context.Context, tenantID, name, keyID string) (nodes.DataFolder, error) {
	server, err := s.findServer(ctx, tenantID, name)
	if err != nil {
		return nodes.DataFolder{}, err
	}
	v, err := s.findVersion(ctx, tenantID, server.ID, cmp.Or(server.ServingVersion, server.Version))
	switch {
	case err != nil:
	case v.settings.Data == nil:
		err = fault.New(fault.Conflict, "no_data_folder", "Server %q has no data folder. Give it one with data.size_mb, and wait for its build.", name)
	case v.settings.Isolation == IsolationKey && keyID == "":
		err = fault.BadField("key", "Server %q has a data folder for each key. Say whose, with the key's ID.", name)
	case v.settings.Isolation != IsolationKey && keyID != "":
		err = fault.BadField("key", "Server %q has one data folder for the whole tenant, so leave the key out.", name)
	}
	user := sandbox.Process{User: v.installed.User}.RunsAs()
	return nodes.DataFolder{Tenant: tenantID, Owner: server.ID, Scope: cmp.Or(keyID, TenantScope), SizeMB: v.settings.Data.sizeMB(), User: user}, err
}

// DownloadData writes a data folder as a gzipped tar. Its bytes are a guest's.
func (s *Service) DownloadData(ctx context.Context, tenantID, name, keyID string, w io.Writer) error {
	folder, err := s.dataFolder(ctx, tenantID, name, keyID)
	if err != nil {
		return err
	}
	return explainTransfer(s.runtime.Data.Export(ctx, folder, w))
}

// UploadData replaces a data folder with an archive's files, whole or not at all.
func (s *Service) UploadData(ctx context.Context, tenantID, name, keyID string, r io.Reader) error {
	folder, err := s.dataFolder(ctx, tenantID, name, keyID)
	if err != nil {
		return err
	}
	err = s.runtime.Data.Import(ctx, folder, func(w io.Writer) error {
		return archive.ToTar(w, r, archive.Limits{Files: maxDataFiles, Bytes: int64(folder.SizeMB) << 20})
	})
	if route, gone := s.Route(tenantID, name); gone != nil || route.ServerID != folder.Owner { // It was deleted meanwhile.
		return errors.Join(notFound(name), s.runtime.Data.Wipe(context.WithoutCancel(ctx), tenantID, folder.Owner))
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
