package sandboxes_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/uuid"

	"bulkhead/internal/fault"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/sandboxes"
	"bulkhead/tenants"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestRecordsOutliveARun(t *testing.T) {
	db, dir, ctx := pgtest.New(t), t.TempDir(), t.Context()
	store := tenants.NewStore(db.Gorm, nil)
	defer store.Close()
	ours, theirs, server := must(store.CreateTenant(ctx, "ours", "")).ID, must(store.CreateTenant(ctx, "theirs", "")).ID, uuid.NewString()
	registry := must(sandboxes.New(ctx, sandboxes.Config{DB: db.Gorm, DataDir: dir}))
	open := func(tenant, id string) (entry *sandboxes.Entry) {
		entry = registry.Open(
			sandboxes.Record{ID: id, TenantID: tenant, ServerID: server, KeyID: uuid.NewString()},
			sandboxes.Control{Stderr: func() string { return id + " says \x00\xff" }, Stop: func(reason string) { entry.End(reason) }})
		return entry
	}
	describe := func(tenant string) string {
		var all []string
		for _, r := range must(registry.Logs(ctx, tenant, server)) {
			all = append(all, fmt.Sprintf("%s %s %q %q %q", r.ID, r.State, r.Client, r.EndReason, regexp.MustCompile(`\d{4}-\S+Z `).ReplaceAllString(r.Stderr, "TIME ")))
		}
		return strings.Join(all, "\n")
	}
	restart := func(keep int) {
		if err := registry.Close(); err != nil {
			t.Fatal(err)
		}
		registry = must(sandboxes.New(ctx, sandboxes.Config{DB: db.Gorm, DataDir: dir, KeepPerServer: keep}))
		if err := registry.DeleteOld(ctx); err != nil {
			t.Fatal(err)
		}
	}

	open(ours, "left").Handshake("client\x00", "2025-11-25")
	open(ours, "stopped").Note("a note")
	open(uuid.NewString(), "of-a-deleted-tenant")
	if err := registry.Stop(ctx, theirs, "stopped"); !fault.Is(err, fault.NotFound) || describe(theirs) != "" || len(must(registry.Live(ctx, theirs, ""))) != 0 {
		t.Errorf("another tenant got %v and sees %q", err, describe(theirs))
	}
	if err := registry.Stop(ctx, ours, "stopped"); err != nil {
		t.Fatal(err)
	}
	if live := must(registry.Live(ctx, ours, server)); len(live) != 1 || live[0].ID != "left" {
		t.Errorf("live: %+v", live)
	}
	const stopped = `stopped ended "" "An administrator stopped the sandbox." "stopped says �\nTIME a note\n"`
	const orphaned = `left ended "client" "Bulkhead stopped unexpectedly." ""`
	for _, want := range []struct {
		logs     string
		thenKeep int
	}{{`left running "client" "" "left says �"` + "\n" + stopped, 2}, {orphaned + "\n" + stopped, 1}, {orphaned, 1}} {
		if got := describe(ours); got != want.logs {
			t.Errorf("got\n%s\nwant\n%s", got, want.logs)
		}
		restart(want.thenKeep)
	}
	if err := registry.Close(); err != nil {
		t.Error(err)
	}
}

func TestWhatIsShownAsleepSurvivesACrash(t *testing.T) {
	db, dir, ctx := pgtest.New(t), t.TempDir(), t.Context()
	store := tenants.NewStore(db.Gorm, nil)
	defer store.Close()
	tenant, key := must(store.CreateTenant(ctx, "ours", "")).ID, uuid.NewString()
	crashed := must(sandboxes.New(ctx, sandboxes.Config{DB: db.Gorm, DataDir: dir}))
	defer func() { _ = crashed.Close() }()
	for _, name := range []string{"kept", "closed"} {
		crashed.SaveSession(sandboxes.Session{TenantID: tenant, Name: name, KeyID: key, State: []byte("\x00" + name)})
	}
	crashed.SaveSession(sandboxes.Session{TenantID: uuid.NewString(), Name: "of-a-deleted-tenant", KeyID: key, State: []byte("x")})
	crashed.DropSession(tenant, "closed")
	control := sandboxes.Control{Stderr: func() string { return "awake\n" }}
	crashed.Open(sandboxes.Record{ID: "a", TenantID: tenant, ServerID: key, KeyID: key}, control).Sleep(ctx, []byte("how"))

	next := must(sandboxes.New(ctx, sandboxes.Config{DB: db.Gorm, DataDir: dir}))
	defer func() { _ = next.Close() }()
	left := next.Inherit()
	sessions, asleep := left.Sessions, left.Records
	if len(sessions) != 1 || string(sessions[0].State) != "\x00kept" || len(asleep) != 1 || string(asleep[0].Resume) != "how" {
		t.Fatalf("inherited %+v and %+v", sessions, asleep)
	}
	next.Adopt(asleep[0], control).Wake(nil)
	if woken := must(next.Logs(ctx, tenant, key))[0]; woken.State != sandboxes.Running || woken.Stderr != "awake\nawake\n" {
		t.Errorf("after waking: %+v", woken)
	}
}

func TestWhatWasSavedSurvivesACrashBeforeTheDatabaseHasIt(t *testing.T) {
	db, dir, ctx := pgtest.New(t), t.TempDir(), t.Context()
	store := tenants.NewStore(db.Gorm, nil)
	defer store.Close()
	tenant, key := must(store.CreateTenant(ctx, "ours", "")).ID, uuid.NewString()
	crashed := must(sandboxes.New(ctx, sandboxes.Config{DB: db.Gorm, DataDir: dir}))
	if err := crashed.Close(); err != nil { // From here on it writes only its journal.
		t.Fatal(err)
	}
	open := func(id string) *sandboxes.Entry {
		entry := crashed.Open(sandboxes.Record{ID: id, TenantID: tenant, ServerID: key, KeyID: key}, sandboxes.Control{Stderr: func() string { return "" }})
		entry.SetResume([]byte("first"))
		return entry
	}
	for _, name := range []string{"kept", "closed"} {
		crashed.SaveSession(sandboxes.Session{TenantID: tenant, Name: name, KeyID: key, State: []byte(name)})
	}
	crashed.DropSession(tenant, "closed")
	open("awake").SetResume([]byte("second"))
	open("stopped").End("It was stopped.")

	next := must(sandboxes.New(ctx, sandboxes.Config{DB: db.Gorm, DataDir: dir}))
	defer func() { _ = next.Close() }()
	inherited := next.Inherit()
	sessions, records := inherited.Sessions, inherited.Records
	if len(sessions) != 1 || string(sessions[0].State) != "kept" || len(records) != 1 || records[0].State != sandboxes.Running || string(records[0].Resume) != "second" {
		t.Errorf("inherited %+v and %+v", sessions, records)
	}
	if reason := must(next.EndReason(ctx, tenant, "stopped")); reason != "It was stopped." {
		t.Errorf("the stopped one ended with %q", reason)
	}
	if left := must(os.ReadDir(filepath.Join(dir, sandboxes.Folder))); len(left) > 0 {
		t.Errorf("the journal still has %v", left)
	}
}
