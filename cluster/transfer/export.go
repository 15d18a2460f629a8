package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/cluster"
	"bulkhead/internal/journal"
	"bulkhead/policy/marks"
	"bulkhead/runtime/image"
	"bulkhead/runtime/node"
	"bulkhead/runtime/state"
	"bulkhead/sandboxes/stored"
	"bulkhead/sandboxes/templates"
	"bulkhead/servers"
)

// Export fills an empty data folder as of the moment that tx sees. The caller has held the bucket's objects since before it.
func (c Cluster) Export(ctx context.Context, tx pgx.Tx, dataDir string, withImages bool) error {
	if err := c.exportFiles(ctx, cluster.Files{DB: tx, Key: c.Key}, dataDir); err != nil {
		return err
	}
	s, err := c.open(ctx, dataDir)
	if err != nil {
		return err
	}
	if err := s.exportSandboxes(ctx, stored.Index{DB: tx, Bucket: c.Bucket}); err != nil || !withImages {
		return err
	}
	layers, err := servers.LayersInUse(ctx, c.DB.Gorm)
	if err == nil {
		err = templates.AddLayers(ctx, c.DB.Gorm, layers)
	}
	if err != nil {
		return err
	}
	return image.Export(ctx, s.parts, filepath.Join(dataDir, "images"), layers)
}

// exportFiles leaves out the journal of sessions, as a host's backup does.
func (c Cluster) exportFiles(ctx context.Context, files cluster.Files, dataDir string) error {
	dirs, err := FetchShards(ctx, files, filepath.Join(c.Scratch, "shards"))
	if err = cmp.Or(err, files.Fetch(ctx, cluster.Keys, dataDir)); err != nil {
		return err
	}
	for _, folder := range []string{marks.Folder, billing.Folder} {
		err = errors.Join(err, os.Mkdir(filepath.Join(dataDir, folder), 0o700))
		for _, dir := range dirs {
			names, _ := journal.Names(filepath.Join(dir, folder)) // A shard that has none has no folder.
			for _, name := range names {
				err = errors.Join(err, os.Rename(journal.Path(filepath.Join(dir, folder), name), journal.Path(filepath.Join(dataDir, folder), name)))
			}
		}
	}
	return errors.Join(err, audit.Join(dataDir, dirs))
}

func (s stores) exportSandboxes(ctx context.Context, index stored.Index) error {
	folders, err := index.Folders(ctx)
	if err != nil {
		return err
	}
	type folderRef struct {
		tenant string
		node.Folder
	}
	behind := map[folderRef]bool{}
	for _, f := range folders {
		if behind[folderRef{f.Tenant, f.Folder}] = f.Holder != ""; !f.Version.Empty {
			if err := s.folders.Export(ctx, f.Tenant, f.Folder, f.Version.ID); err != nil {
				return err
			}
		}
	}
	states, err := index.Written(ctx)
	if err != nil {
		return err
	}
	for _, asleep := range states {
		// One that went to sleep a moment ago remembers more than the bucket's copy of its folder has.
		if asleep.Folder != nil && behind[folderRef{asleep.Tenant, *asleep.Folder}] {
			continue
		}
		if err := s.states.With(ctx, asleep.Tenant, asleep.ID, func(*state.Opened) error { return nil }); err != nil {
			return fmt.Errorf("download the state %s: %w", asleep.ID, err)
		}
	}
	return nil
}
