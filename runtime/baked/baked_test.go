package baked_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"bulkhead/runtime/baked"
	"bulkhead/runtime/sandbox"
)

func TestTrimRemovesTheLeastRecentlyUsedFirstAndADamagedSnapshotIsBakedAgain(t *testing.T) {
	cache, err := baked.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	var bakes []string
	get := func(tenant, name string) *baked.Snapshot {
		t.Helper()
		snap, err := cache.Get(t.Context(), baked.Key(tenant, name), func(_ context.Context, dir string) (sandbox.Baked, error) {
			bakes = append(bakes, name)
			return sandbox.Baked{}, os.WriteFile(filepath.Join(dir, "memory"), []byte(name), 0o600)
		})
		if err != nil {
			t.Fatal(err)
		}
		return snap
	}
	began := time.Now()
	spared := get("acme", "spared")
	get("other", "another's")
	get("acme", "busy")
	get("acme", "idle")
	get("acme", "busy")
	if freed, err := cache.Trim("", 1<<40, began, nil); freed != 0 || err != nil {
		t.Errorf("%d bytes of snapshots in recent use were freed: %v", freed, err)
	}
	kept := get("third", "slept on")
	for _, path := range []string{kept.Files()["memory"], filepath.Join(kept.Dir, "manifest.json")} {
		if err := os.Link(path, filepath.Join(t.TempDir(), "base")); err != nil {
			t.Fatal(err)
		}
	}
	if freed, err := cache.Trim("third", 1, time.Now(), nil); freed != 0 || err != nil {
		t.Errorf("%d bytes that are still linked to count as freed: %v", freed, err)
	}
	if freed, err := cache.Trim("acme", 1, time.Now(), map[string]bool{spared.Key: true}); freed == 0 || err != nil {
		t.Errorf("%d bytes were freed: %v", freed, err)
	}
	bakes = nil
	get("other", "another's")
	for _, name := range []string{"spared", "busy", "idle"} {
		get("acme", name)
	}
	if err := os.WriteFile(filepath.Join(spared.Dir, "memory"), []byte("damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	if get("acme", "spared"); !slices.Equal(bakes, []string{"idle", "spared"}) {
		t.Errorf("these were baked again: %q", bakes)
	}
}
