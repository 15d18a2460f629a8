package state

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"bulkhead/internal/diskuse"
	"bulkhead/runtime/node"
	"bulkhead/runtime/packed"
)

func TestABaseCountsOnceAgainstItsTenantUntilItsLastStateGoes(t *testing.T) {
	top, snapshot := t.TempDir(), t.TempDir()
	store, err := Open(t.Context(), Trust{StateDir: top}, nil)
	memory, cached := make([]byte, 4<<20), filepath.Join(top, "cached")
	_, _ = rand.Read(memory)
	if err := errors.Join(err, os.WriteFile(cached, memory, 0o444), os.WriteFile(filepath.Join(snapshot, "memory"), memory, 0o444)); err != nil {
		t.Fatal(err)
	}
	ids := []string{node.NewStateID(), node.NewStateID(), node.NewStateID()}
	for _, id := range ids {
		var p Pinned
		p.Dir, _ = store.dir("acme", id)
		err := os.MkdirAll(p.Dir, 0o700)
		p.KeepBases(packed.Files{"memory": cached, "trimmed": filepath.Join(top, "trimmed")})
		if _, failed := store.Write(t.Context(), p, About{Tenant: "acme"}, snapshot, func(int64) error { return nil }); err != nil || failed != nil {
			t.Fatal(err, failed)
		}
	}
	if err := os.Remove(cached); err != nil {
		t.Fatal(err)
	}
	for _, id := range ids {
		if mib := store.Bytes("acme", new(diskuse.Counter)) >> 20; mib != 4 {
			t.Errorf("states on one base of 4 MiB count as %d", mib)
		}
		if err := store.Remove("acme", id); err != nil {
			t.Fatal(err)
		}
	}
	if left := store.Bytes("acme", new(diskuse.Counter)); left != 0 {
		t.Errorf("%d bytes are left", left)
	}
}
