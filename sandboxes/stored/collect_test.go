package stored_test

import (
	"bytes"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/internal/postgres/pgtest"
	"bulkhead/internal/s3test"
	"bulkhead/internal/seal"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/node"
	"bulkhead/runtime/packed"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/stored"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOnlyWhatNothingNeedsIsCollected(t *testing.T) {
	db, s3, ctx := pgtest.New(t), s3test.Start(t), t.Context()
	for _, pair := range s3.Env() {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	b := must(bucket.Open(ctx, "s3://"+s3.Bucket+"/prefix", must(seal.New(strings.Repeat("k", 32)))))
	index := stored.Index{DB: db.Pool, Bucket: b}
	const tenant, deleted = "00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"
	must(db.Pool.Exec(ctx, `INSERT INTO tenants (id, slug, name) VALUES ($1, 'acme', 'acme')`, tenant))
	used, old := sandbox.Template{Owner: "used"}, sandbox.Template{Owner: "old"}
	asleep := node.State{Ref: node.Ref{Tenant: tenant, ID: "asleep"}, Parts: map[string]string{"runsc": "program"}}
	must(0, index.Add(ctx, stored.State{State: asleep}))
	must(0, index.Save(ctx, stored.Folder{Tenant: tenant, Version: node.FolderVersion{ID: "newest"}}))
	needed := []string{"key", bucket.StateKey(asleep.Ref), bucket.FolderKey(tenant, "newest"), bucket.SnapshotsOf(tenant, used) + "cpu", "parts/program", "parts/layer"}
	unused := []string{
		bucket.StateKey(node.Ref{Tenant: tenant, ID: "woke"}), bucket.FolderKey(tenant, "older"), bucket.SnapshotsOf(tenant, old) + "cpu", bucket.FolderKey(deleted, "any"),
		"parts/dropped", "parts/dropped.used",
	}
	for _, key := range slices.Concat(needed[1:], unused) {
		must(0, b.Put(ctx, key, func(io.Writer) error { return nil }))
	}
	must(b.Identity(ctx))
	collect := func(what string, cutoff time.Time, want []string) {
		t.Helper()
		must(0, index.Collect(ctx, map[string][]sandbox.Template{tenant: {used}}, cutoff))
		must(0, index.CollectParts(ctx, []string{"layer"}, cutoff))
		if got := slices.Sorted(maps.Keys(must(b.List(ctx, "")))); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Errorf("%s, the bucket has %q", what, got)
		}
	}
	collect("while all is new", time.Now().Add(-time.Hour), slices.Concat(needed, unused))
	backup := must(db.Pool.Acquire(ctx))
	must(0, stored.HoldObjects(ctx, backup.Conn()))
	collect("during a backup", time.Now().Add(time.Hour), slices.Concat(needed, unused))
	must(backup.Exec(ctx, `SELECT pg_advisory_unlock_all()`))
	backup.Release()
	collect("afterwards", time.Now().Add(time.Hour), needed)

	t.Log("A state wakes once.")
	for _, want := range []bool{true, false} {
		if _, found, err := index.Take(ctx, asleep.Ref); found != want || err != nil {
			t.Errorf("got %v, %v, want %v", found, err, want)
		}
	}

	t.Log("S3 gets only ciphertext, and one object does not pass for another.")
	file := filepath.Join(t.TempDir(), "file")
	must(0, os.WriteFile(file, []byte("precious"), 0o600))
	must(0, bucket.PutFiles(ctx, b, "one", "about", packed.Files{"file": file}))
	raw := must(s3.Get("prefix/one"))
	if !bytes.HasPrefix(raw, []byte("age-encryption.org/v1\n")) || bytes.Contains(must(s3.Get("prefix/key")), []byte("AGE-SECRET-KEY")) {
		t.Errorf("S3 has %.60q, or the key in clear", raw)
	}
	must(0, s3.Put("prefix/other", raw))
	must(bucket.GetFiles[string](ctx, b, "one", t.TempDir()))
	if _, err := bucket.GetFiles[string](ctx, b, "other", t.TempDir()); err == nil {
		t.Error("a copy under another name was taken")
	}
}
