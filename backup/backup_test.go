package backup_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"bulkhead/backup"
	"bulkhead/internal/inorder"
	"bulkhead/internal/postgres"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/migrations"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// earlierRelease is a database that has had only the first migrations.
func earlierRelease(t *testing.T) *postgres.DB {
	db := pgtest.New(t)
	versions, err := migrations.Applied(t.Context(), db.SQL)
	versions.Schema = versions.Schema[:2]
	check(t, err, db.Gorm.Exec("DROP SCHEMA public CASCADE; CREATE SCHEMA public").Error, migrations.ApplyExactly(t.Context(), db.SQL, versions))
	return db
}

func TestBackups(t *testing.T) {
	db, dir := earlierRelease(t), t.TempDir()
	const name = "tab\t, line\n, \\. and \\N"
	check(t, db.Gorm.Exec(`INSERT INTO tenants (id, slug, name, created_at) VALUES (gen_random_uuid(), 'acme', ?, now())`, name).Error,
		db.Gorm.Exec(`SELECT setval('server_builds_id_seq', 41)`).Error)
	files := map[string]string{"master.key": "key", "unheard/of": "kept", "data/t/drive": strings.Repeat("\x00", 1<<20) + "end", "audit/1.journal": "a call\n", "images/base": "image", "snapshots/s": "", "serve.lock": ""}
	for path, content := range inorder.Map(files) {
		path = filepath.Join(dir, path)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o640))
	}
	check(t, os.Mkdir(dir+"/sleeping", 0o700), os.Link(dir+"/images/base", dir+"/sleeping/layer0"))
	key, err := age.GenerateX25519Identity()
	check(t, err)
	take := func(recipients ...age.Recipient) []byte {
		var out bytes.Buffer
		// Whatever happens once the hold ends is not in the backup.
		write := func(more string) (err error) {
			for _, path := range []string{"data/t/drive", "audit/1.journal"} {
				err = errors.Join(err, os.WriteFile(filepath.Join(dir, path), []byte(files[path]+more), 0o640))
			}
			return err
		}
		hold := func(context.Context) ([]string, func(), error) {
			return nil, func() { check(t, write("later\n")) }, write("")
		}
		_, err := backup.Take(t.Context(), backup.Source{DB: db, DataDir: dir, Hold: hold, Recipients: recipients}, &out)
		check(t, err)
		return out.Bytes()
	}
	restore := func(data []byte, identities ...age.Identity) (string, error) {
		to, err := os.MkdirTemp("", "bulkhead-restore-")
		check(t, err, os.Chmod(to, 0o755))
		t.Cleanup(func() { check(t, os.RemoveAll(to)) })
		_, err = backup.Restore(t.Context(), bytes.NewReader(data), backup.Target{DataDir: to, Identities: identities, Log: slog.New(slog.DiscardHandler)})
		return to, err
	}
	plain, encrypted := take(), take(key.Recipient())

	t.Run("one of an earlier release comes back, and migrates", func(t *testing.T) {
		to, err := restore(encrypted, key)
		check(t, err, backup.CheckFinished(to))
		for path, want := range inorder.Map(files) {
			if got, err := os.ReadFile(filepath.Join(to, path)); string(got) != want || (err != nil) != (want == "") {
				t.Errorf("%s holds %.20q: %v", path, got, err)
			}
		}
		image, _ := os.Stat(to + "/images/base")
		if layer, _ := os.Stat(to + "/sleeping/layer0"); !os.SameFile(image, layer) || image.Mode() != 0o640 {
			t.Errorf("a hard link or its mode was lost: %v", image.Mode())
		}
		if _, err := backup.Restore(t.Context(), bytes.NewReader(plain), backup.Target{DataDir: to}); err == nil || !strings.Contains(err.Error(), "not empty") {
			t.Errorf("a second restore gave %v", err)
		}
		restored, err := postgres.Open(t.Context(), postgres.Config{DataDir: to})
		check(t, err)
		defer func() { check(t, restored.Close()) }()
		var gotName string
		var next, keys, wantKeys int
		const countKeys = `SELECT count(*) FROM pg_constraint WHERE contype = 'f'`
		check(t, db.SQL.QueryRowContext(t.Context(), countKeys).Scan(&wantKeys), restored.SQL.QueryRowContext(t.Context(), countKeys).Scan(&keys), migrations.Apply(t.Context(), restored.SQL),
			restored.SQL.QueryRowContext(t.Context(), `SELECT name, nextval('server_builds_id_seq') FROM tenants`).Scan(&gotName, &next))
		if gotName != name || next != 42 || keys != wantKeys {
			t.Errorf("the name is %q, the next build %d, and there are %d of %d foreign keys", gotName, next, keys, wantKeys)
		}
	})

	check(t, db.Gorm.Exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)").Error)
	unpacker, _ := zstd.NewReader(nil)
	defer unpacker.Close()
	records, err := unpacker.DecodeAll(plain, nil)
	check(t, err)
	for want, data := range inorder.Map(map[string][]byte{
		"newer release": take(), "--identity": encrypted, "not a backup": []byte("hello"), "cut short": plain[:len(plain)-2],
		"escapes": zstd.EncodeTo(nil, bytes.Replace(records, []byte(`"master.key"`), []byte(`"../outside.key"`), 1)),
	}) {
		t.Run(want, func(t *testing.T) {
			to, err := restore(data)
			if left, _ := os.ReadDir(to); err == nil || !strings.Contains(err.Error(), want) || len(left) > 0 {
				t.Errorf("got %v, and %v was left", err, left)
			}
		})
	}
}
