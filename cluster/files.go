package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/jackc/pgx/v5"

	"bulkhead/internal/journal"
	"bulkhead/internal/seal"
	"bulkhead/internal/shard"
)

// Keys stands for a shard in the calls of Files, for the files that all shards share.
const Keys shard.Shard = ""

// Files is what one host keeps in its data folder, as a cluster keeps it in the database. Each piece of
// a file is sealed with its place, so the database alone can neither read it nor make one up.
type Files struct {
	DB interface {
		Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
		SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
	}
	Key seal.Key
}

const addPiece = `INSERT INTO shard_files VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`

func pieceLabel(of shard.Shard, path string, start int64) string {
	return fmt.Sprintf("%s at %d of shard %q", path, start, of)
}

// Add stores files, which are by their paths in a data folder, all at once. It leaves any that is there already.
func (f Files) Add(ctx context.Context, of shard.Shard, files map[string][]byte) error {
	var batch pgx.Batch
	for _, path := range slices.Sorted(maps.Keys(files)) {
		batch.Queue(addPiece, of, path, 0, f.Key.Seal(pieceLabel(of, path, 0), files[path]))
	}
	return f.DB.SendBatch(ctx, &batch).Close()
}

// Check reports whether the database has a cluster's keys, and Key opens them.
func (f Files) Check(ctx context.Context) error {
	keys, err := f.read(ctx, Keys, nil)
	if err == nil && len(keys) == 0 {
		return errors.New("the database has none")
	}
	return err
}

// Fetch writes a shard's files to a data folder: those with the given paths, or with none all of them.
func (f Files) Fetch(ctx context.Context, of shard.Shard, dataDir string, only ...string) error {
	contents, err := f.read(ctx, of, only)
	for path, content := range contents {
		path = filepath.Join(dataDir, path)
		err = cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o700), journal.Disk{}.Write(path, content))
	}
	return err
}

func (f Files) read(ctx context.Context, of shard.Shard, only []string) (map[string][]byte, error) {
	contents := map[string][]byte{}
	var path string
	var start int64
	var sealed []byte
	rows, _ := f.DB.Query(ctx, `SELECT path, start, sealed FROM shard_files WHERE shard = $1 AND coalesce(path = ANY ($2), true) ORDER BY path, start`, of, only)
	_, err := pgx.ForEachRow(rows, []any{&path, &start, &sealed}, func() error {
		piece, err := f.Key.Open(pieceLabel(of, path, start), sealed)
		if err != nil {
			return err
		}
		// A crash of the database may have taken some lines. Their place becomes one damaged line, which readers skip.
		if gap := int(start) - len(contents[path]); gap > 0 {
			contents[path] = append(append(contents[path], make([]byte, gap-1)...), '\n')
		}
		contents[path] = append(contents[path], piece...)
		return nil
	})
	if errors.Is(err, seal.ErrUnreadable) {
		err = fmt.Errorf("--cluster-key is not the key that this database was set up with: %w", err)
	}
	if err != nil {
		return nil, err
	}
	return contents, nil
}
