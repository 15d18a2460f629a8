package shard_test

import (
	"os"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"bulkhead/internal/postgres/pgtest"
	"bulkhead/internal/shard"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func TestGoAndSQLPutEachTenantInTheSameOneShard(t *testing.T) {
	db := pgtest.New(t)
	in := func(s shard.Shard) []string {
		rows, _ := db.Pool.Query(t.Context(), `SELECT id::text FROM (SELECT md5(n::text)::uuid AS id FROM generate_series(1, 400) n) ids WHERE `+s.Where("id"))
		ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			t.Fatal(err)
		}
		return ids
	}
	all := in("")
	if len(all) != 400 {
		t.Fatalf("one host has %d of 400", len(all))
	}
	for _, s := range shard.All {
		own := in(s)
		if len(own) < 25 {
			t.Errorf("%s has only %d", s, len(own))
		}
		for _, id := range all {
			if want := slices.Contains(own, id); s.Has(id) != want || (shard.Of(id) == s) != want {
				t.Errorf("Go and SQL disagree on %s in %s", id, s)
			}
		}
	}
}
