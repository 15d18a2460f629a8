package marks

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"pgregory.net/rapid"

	"bulkhead/internal/inorder"
	"bulkhead/internal/journal"
)

func open(t rapid.TB, dir string) *Store {
	s, err := Open(dir, journal.Disk{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestMarksOutlastAnyCrash(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		dir, now := t.TempDir(), time.Now()
		store, want := open(r, dir), map[[2]string]string{}
		defer func() { store.Close() }()
		word := rapid.SampledFrom([]string{"a", "b", "\"\n"})
		r.Repeat(map[string]func(*rapid.T){
			"put": func(r *rapid.T) {
				owner, name, note := word.Draw(r, "owner"), word.Draw(r, "name"), word.Draw(r, "note")
				store.Of("t").Put(owner, name, Mark{now.Add(time.Hour), note}, now)
				want[[2]string{owner, name}] = note
			},
			"drop": func(r *rapid.T) {
				owner := word.Draw(r, "owner")
				store.Of("t").Drop(owner)
				for key := range inorder.Map(want) {
					if key[0] == owner {
						want[key] = ""
					}
				}
			},
			"crash within a line": func(r *rapid.T) {
				if file := store.Of("t").file; file != nil {
					_, _ = file.WriteAt([]byte(`{"owner":"a","na`), file.Size)
				}
				store.Close()
				store = open(r, dir)
			},
			"": func(r *rapid.T) {
				for key, note := range inorder.Map(want) {
					if got := store.Of("t").Get(key[0], key[1], now).Note; got != note {
						r.Fatalf("%q is %q, want %q", key, got, note)
					}
					if store.Of("t").Get(key[0], key[1], now.Add(time.Hour)).Note+store.Of("other").Get(key[0], key[1], now).Note != "" {
						r.Fatalf("%q holds too long, or for another tenant", key)
					}
				}
			},
		})
	})
}

func TestAJournalStaysSmallAndGoesWithItsTenant(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	store, path := open(t, dir), filepath.Join(dir, "marks", "t.journal")
	for range 50_000 {
		store.Of("t").Put("a", "b", Mark{Until: now.Add(time.Hour)}, now)
	}
	if info, err := os.Stat(path); err != nil || info.Size() > 1<<20 {
		t.Errorf("got %v, %v", info, err)
	}
	store.Forget("t")
	if _, err := os.Stat(path); err == nil {
		t.Error("the journal is still there")
	}
}
