package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5/pgxpool"

	"bulkhead/internal/journal"
	"bulkhead/internal/shard"
)

// HeadsPath is the file that VerifyShards and HeadsOf are about, in a data folder.
const HeadsPath = Folder + "/" + headsFile

// VerifyShards is Verify for a cluster. fetch returns a data folder for each shard, with its HeadsPath as it is now.
func VerifyShards(ctx context.Context, db *pgxpool.Pool, dataDir string, fetch func() ([]string, error)) ([]Report, error) {
	return verify(ctx, db, dataDir, func() (heads, error) {
		dirs, err := fetch()
		if err != nil {
			return heads{}, err
		}
		return joinHeads(dirs)
	})
}

func joinHeads(dataDirs []string) (heads, error) {
	all := heads{Chains: map[string]chain{}}
	for _, dir := range dataDirs {
		some, err := readHeads(filepath.Join(dir, Folder))
		if err != nil {
			return all, err
		}
		maps.Copy(all.Chains, some.Chains)
	}
	return all, nil
}

// Join makes one host's trail of the shards', whose journals it moves. The host stores again what the
// database already has of those, which changes nothing.
func Join(dataDir string, shardDirs []string) error {
	dir, last := filepath.Join(dataDir, Folder), int64(0)
	all, err := joinHeads(shardDirs)
	content, _ := json.Marshal(all) // Plain data.
	err = cmp.Or(err, os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, headsFile), content, 0o600))
	for _, from := range shardDirs {
		segments, _ := journal.Segments(filepath.Join(from, Folder)) // A shard with no records has no folder.
		for _, segment := range segments {
			last++
			err = errors.Join(err, os.Rename(journal.SegmentPath(filepath.Join(from, Folder), segment), journal.SegmentPath(dir, last)))
		}
	}
	return err
}

// HeadsOf returns a shard's part of the heads of a trail whose journal the database has whole.
func HeadsOf(dataDir string, of shard.Shard) ([]byte, error) {
	own, err := joinHeads([]string{dataDir})
	maps.DeleteFunc(own.Chains, func(tenantID string, _ chain) bool { return !of.Has(tenantID) })
	content, _ := json.Marshal(own) // Plain data.
	return content, err
}
