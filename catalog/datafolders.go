package catalog

import (
	"cmp"
	"context"
	"io"

	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// A data folder lasts until someone deletes it, whatever became of its key and of the
// server's isolation. In this file a key's ID is "" for the tenant's folder, and the
// caller has checked that any other is the tenant's.

// DataFolders returns the bytes that each folder takes, by the IDs of those keys that have
// one, and by "" for the tenant's.
func (s *Service) DataFolders(ctx context.Context, tenantID, name string, keyIDs []string) (map[string]int64, error) {
	server, err := s.findServer(ctx, tenantID, name)
	if err != nil {
		return nil, err
	}
	sizes, err := s.runtime.Data.Sizes(ctx, tenantID, server.ID, append([]string{TenantScope}, keyIDs...)...)
	if err != nil {
		return nil, err
	}
	if size, found := sizes[TenantScope]; found {
		sizes[""] = size
		delete(sizes, TenantScope)
	}
	return sizes, nil
}

// DownloadFolder is DownloadData, for a folder that the server no longer uses too.
func (s *Service) DownloadFolder(ctx context.Context, tenantID, name, keyID string, w io.Writer) error {
	server, err := s.findServer(ctx, tenantID, name)
	if err != nil {
		return err
	}
	scope := cmp.Or(keyID, TenantScope)
	sizes, err := s.runtime.Data.Sizes(ctx, tenantID, server.ID, scope)
	if err != nil {
		return err
	}
	if _, unused := s.dataFolder(ctx, tenantID, name, keyID); unused == nil || len(sizes) == 0 {
		return s.DownloadData(ctx, tenantID, name, keyID, w)
	}
	return explainTransfer(s.runtime.Data.Export(ctx, nodes.DataFolder{Tenant: tenantID, Owner: server.ID, Scope: scope, User: sandbox.Process{}.RunsAs()}, w))
}

// MoveFolder gives one key's folder to another that has none, and for which the server would use one.
func (s *Service) MoveFolder(ctx context.Context, tenantID, name, fromKeyID, toKeyID string) error {
	return s.change(ctx, tenantID, func(ctx context.Context) error {
		target, err := s.dataFolder(ctx, tenantID, name, toKeyID)
		if err != nil {
			return err
		}
		return s.runtime.Data.Move(ctx, tenantID, target.Owner, cmp.Or(fromKeyID, TenantScope), target.Scope)
	})
}

// DeleteFolder deletes one, and ends the sandbox that uses it.
func (s *Service) DeleteFolder(ctx context.Context, tenantID, name, keyID string) error {
	server, err := s.findServer(ctx, tenantID, name)
	if err != nil {
		return err
	}
	return s.runtime.Data.Delete(ctx, tenantID, server.ID, cmp.Or(keyID, TenantScope))
}
