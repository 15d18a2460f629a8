package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"bulkhead/internal/postgres"
	"bulkhead/runtime/datafolder"
	"bulkhead/runtime/worker"
)

// freezeData has the worker freeze the data folders, or if none runs, keeps serve from starting.
func freezeData(ctx context.Context, dataDir string, describe func(path string) string) (paused []string, release func(), err error) {
	lock, err := os.OpenFile(filepath.Join(dataDir, lockName), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, nil, err
	}
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		return nil, func() { _ = lock.Close() }, nil
	}
	_ = lock.Close()
	return worker.Freeze(ctx, dataDir, describe)
}

// describeDrive names the server that a drive is of, given its path in the data folder.
func describeDrive(ctx context.Context, db *postgres.DB, path string) string {
	var servers []struct{ TenantID, Slug, ID, Name string }
	db.Gorm.WithContext(ctx).Raw(`SELECT s.tenant_id, t.slug, s.id, s.name FROM servers s JOIN tenants t ON t.id = s.tenant_id`).Scan(&servers)
	for _, s := range servers {
		if datafolder.Dir(s.TenantID, s.ID) == filepath.Dir(path) {
			return fmt.Sprintf("a data folder of the server %q of the tenant %q (%s)", s.Name, s.Slug, path)
		}
	}
	return path
}
