package cluster

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"bulkhead/internal/fault"
	"bulkhead/internal/periodic"
	"bulkhead/internal/seal"
	"bulkhead/internal/shard"
)

const (
	// copyEvery is how soon a line that nobody waits for is copied.
	copyEvery = 100 * time.Millisecond
	// syncPatience is how long a request waits for a database that has just gone, as in a restart. Once it
	// has been away for as long, requests fail at once.
	syncPatience = 5 * time.Second
	// onDiskAfter is five times what PostgreSQL takes by default to write a commit that was not waited for.
	onDiskAfter = 3 * time.Second
)

// journalCopy is a shard's journal.Copy. Whoever needs a Sync first commits all that waits.
// So calls share commits. Those don't wait for the database's disk, just as one host's journals are not synced.
type journalCopy struct {
	db      *pgxpool.Pool
	key     seal.Key
	shard   shard.Shard
	dataDir string
	tasks   periodic.Tasks
	// turn has room for one, and is held by whoever commits.
	turn chan struct{}
	// recent has the pieces that a crash of the database could still take, and conn is what they were sent by.
	// Both belong to whoever has the turn.
	recent []fileChange
	conn   *pgx.Conn

	mu      sync.Mutex
	waiting []fileChange
	// committed counts the changes before those, which the database has.
	committed    uint64
	failingSince time.Time
}

// fileChange removes a file if it clears, and then adds a piece if it has one.
type fileChange struct {
	path   string
	clears bool
	start  int64
	sealed []byte
	sentAt time.Time
}

func newJournalCopy(db *pgxpool.Pool, key seal.Key, of shard.Shard, dataDir string) *journalCopy {
	c := &journalCopy{db: db, key: key, shard: of, dataDir: dataDir, turn: make(chan struct{}, 1)}
	c.tasks.Every(copyEvery, func(ctx context.Context) error { return c.commit(ctx, math.MaxUint64) }, nil)
	return c
}

func (c *journalCopy) close() error {
	c.tasks.Stop()
	if err := c.commit(context.Background(), math.MaxUint64); err != nil {
		return err
	}
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	return c.send(nil) // The database may have crashed since the last commit.
}

func (c *journalCopy) add(path string, clears bool, start int64, piece []byte) {
	change := fileChange{path: strings.TrimPrefix(path, c.dataDir+"/"), clears: clears, start: start}
	if len(piece) > 0 {
		change.sealed = c.key.Seal(pieceLabel(c.shard, change.path, start), piece)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = append(c.waiting, change)
}

func (c *journalCopy) Append(path string, start int64, lines []byte) {
	c.add(path, false, start, lines)
}
func (c *journalCopy) Replace(path string, content []byte) { c.add(path, true, 0, content) }
func (c *journalCopy) Remove(path string)                  { c.add(path, true, 0, nil) }

// failing reports whether the database has been away for too long to wait for.
func (c *journalCopy) failing() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.failingSince.IsZero() && time.Since(c.failingSince) > syncPatience
}

func (c *journalCopy) Sync() error {
	c.mu.Lock()
	wanted, done := c.committed+uint64(len(c.waiting)), len(c.waiting) == 0
	c.mu.Unlock()
	if done {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), syncPatience)
	defer cancel()
	for !c.failing() && ctx.Err() == nil {
		if c.commit(ctx, wanted) == nil {
			return nil
		}
		time.Sleep(copyEvery)
	}
	return fault.DatabaseAway()
}

// commit waits for its turn within ctx, and then sends all that waits, unless the wanted change has been committed by then.
// What fails is sent again, which does no harm if it had been committed after all.
func (c *journalCopy) commit(ctx context.Context, wanted uint64) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c.mu.Lock()
	changes, done := c.waiting, c.committed >= wanted
	c.mu.Unlock()
	if done || len(changes) == 0 {
		return nil
	}
	began := time.Now()
	err := c.send(changes)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.waiting, c.committed, c.failingSince = slices.Clone(c.waiting[len(changes):]), c.committed+uint64(len(changes)), time.Time{}
	} else if c.failingSince.IsZero() {
		c.failingSince = began
	}
	return err
}

// send starts a new connection with the recent pieces, since the database may have crashed. Without the
// line that ends a call, the next front would record that call a second time.
func (c *journalCopy) send(changes []fileChange) error {
	ctx, cancel := context.WithTimeout(context.Background(), syncPatience)
	defer cancel()
	conn, err := c.db.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	recent := c.recent
	if conn.Conn() != c.conn {
		recent, changes = nil, slices.Concat(recent, changes)
	}
	var batch pgx.Batch
	for _, change := range changes {
		if change.clears { // Later pieces would be misread if a crash of the database undid this.
			batch.Queue(`WITH cleared AS (DELETE FROM shard_files WHERE shard = $1 AND path = $2) SELECT set_config('synchronous_commit', 'on', true)`, c.shard, change.path)
		}
		if change.sealed != nil {
			batch.Queue(addPiece, c.shard, change.path, change.start, change.sealed)
		}
	}
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	for len(recent) > 0 && time.Since(recent[0].sentAt) > onDiskAfter {
		recent = recent[1:]
	}
	for _, change := range changes {
		change.sentAt = time.Now()
		recent = append(recent, change)
	}
	if slices.ContainsFunc(changes, func(change fileChange) bool { return change.clears }) { // All is on the disk then.
		recent = nil
	}
	c.recent, c.conn = recent, conn.Conn()
	return nil
}
