package cluster

import (
	"strings"
	"testing"

	"bulkhead/internal/postgres/pgtest"
	"bulkhead/internal/seal"
	"bulkhead/internal/shard"
)

func TestLinesThatACrashOfTheDatabaseTookAreSentAgain(t *testing.T) {
	db := pgtest.New(t)
	key, err := seal.New(strings.Repeat("k", 32))
	must(t, err)
	c := newJournalCopy(db.Pool, key, shard.First, "/data")
	crash := func(from int) {
		must(t, c.Sync())
		_, err := db.Pool.Exec(t.Context(), `DELETE FROM shard_files WHERE start >= $1`, from)
		must(t, err)
		db.Pool.Reset()
	}
	c.Append("/data/removed", 0, []byte("gone\n"))
	c.Remove("/data/removed")
	must(t, c.Sync())
	c.Append("/data/calls", 0, []byte("begun\n"))
	c.Append("/data/calls", 6, []byte("ended\n"))
	crash(6)
	c.Append("/data/calls", 12, []byte("last\n"))
	crash(12)
	must(t, c.close())
	files, err := Files{DB: db.Pool, Key: key}.read(t.Context(), shard.First, nil)
	if string(files["calls"]) != "begun\nended\nlast\n" || len(files) != 1 {
		t.Errorf("got %q, %v", files, err)
	}
}
