package cluster

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/postgres"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/internal/seal"
	"bulkhead/internal/shard"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// noter is a shard that keeps each request's path in a file, and answers with the one before.
type noter struct {
	Handlers
	lease *Lease
}

func (noter) Busy() int    { return 0 }
func (noter) Close() error { return nil }

func (n noter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := filepath.Join(n.lease.DataDir, "note")
	before, _ := os.ReadFile(path)
	_ = n.lease.Disk.Write(path, []byte(r.URL.Path)) // The next reply shows it.
	_, _ = w.Write(before)
}

// join starts a front at the one address, which tells it that any earlier one is dead.
func join(t *testing.T, db *postgres.DB, key seal.Key) *Front {
	f, err := Join(t.Context(), Config{
		DB: db, Key: key, DataDir: t.TempDir(), Address: "127.0.0.1:1", Log: slog.New(slog.DiscardHandler),
		TenantOf: func(*http.Request) (string, error) { return "", nil },
		Open: func(_ context.Context, l *Lease) (Running, error) {
			return noter{lease: l}, os.MkdirAll(l.DataDir, 0o700)
		},
	})
	must(t, err)
	t.Cleanup(func() {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		f.Leave(now)
		must(t, f.Close())
	})
	return f
}

func ask(f *Front, path string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	f.ServeHTTP(reply, httptest.NewRequestWithContext(context.Background(), http.MethodPost, path, nil))
	return reply
}

func TestAFrontThatWasReplacedNeitherWritesNorAnswers(t *testing.T) {
	db := pgtest.New(t)
	key, err := seal.New(strings.Repeat("k", 32))
	must(t, err)
	old := join(t, db, key)
	if reply := ask(old, "/private-note"); reply.Code != http.StatusOK {
		t.Fatal(reply.Body)
	}
	old.tasks.Stop() // It hears of nothing from here on.
	old.mu.Lock()
	lease := old.held[shard.Of("")]
	old.mu.Unlock()
	const write = `CREATE TABLE IF NOT EXISTS written ()`
	_, err = lease.DB.Pool.Exec(t.Context(), write)
	must(t, err)

	next := join(t, db, key)
	if got := ask(next, "/second").Body.String(); got != "/private-note" {
		t.Errorf("the next front has %q", got)
	}
	if reply := ask(old, "/stale"); reply.Code < http.StatusInternalServerError || strings.Contains(reply.Body.String(), "private") {
		t.Errorf("the old front answers %d %s", reply.Code, reply.Body)
	}
	for range 2 * connections {
		if _, err := lease.DB.Pool.Exec(t.Context(), write); err == nil {
			t.Fatal("the old front can still write")
		}
	}
	if got := ask(next, "/private-note").Body.String(); got != "/second" {
		t.Errorf("the next front has %q", got)
	}

	var readable bool
	must(t, db.Pool.QueryRow(t.Context(), `SELECT bool_or(position('private' IN sealed) > 0) FROM shard_files`).Scan(&readable))
	if readable {
		t.Error("the database can read a shard's file")
	}
	must(t, Files{DB: db.Pool, Key: key}.Fetch(t.Context(), shard.Of(""), t.TempDir()))
	_, err = db.Pool.Exec(t.Context(), `UPDATE shard_files SET path = 'moved'`)
	must(t, err)
	if (Files{DB: db.Pool, Key: key}).Fetch(t.Context(), shard.Of(""), t.TempDir()) == nil {
		t.Error("a piece passes for one of another file")
	}
}
