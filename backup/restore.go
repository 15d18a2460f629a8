package backup

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"filippo.io/age"
	"github.com/jackc/pgx/v5"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"bulkhead/internal/postgres"
	"bulkhead/migrations"
)

// unfinishedName is in a data folder for as long as it is being restored into.
const unfinishedName = "restore.unfinished"

// CheckFinished refuses a data folder whose restore is running, or was killed.
func CheckFinished(dataDir string) error {
	if _, err := os.Stat(filepath.Join(dataDir, unfinishedName)); err == nil {
		return fmt.Errorf("a restore into %s has not finished: wait for it, or empty the folder and restore again", dataDir)
	}
	return nil
}

// Target is where to restore to.
type Target struct {
	// DataDir must be empty or missing.
	DataDir string
	// DatabaseURL, if set, is an outside database with no tenants or accounts.
	DatabaseURL string
	// Identities open an encrypted backup.
	Identities []age.Identity
	Log        *slog.Logger
}

// Restore reads a backup of this release or an earlier one. The schema is left as the
// backup had it, for the next start to migrate.
func Restore(ctx context.Context, in io.Reader, to Target) (done Summary, err error) {
	if err := checkEmpty(to.DataDir); err != nil {
		return done, err
	}
	packed, err := decrypt(bufio.NewReader(in), to.Identities)
	if err != nil {
		return done, err
	}
	plain, err := zstd.NewReader(packed)
	if err != nil {
		return done, err
	}
	defer plain.Close()
	r := &reader{in: bufio.NewReaderSize(plain, maxLine)}
	if err := r.next(); err != nil {
		return done, err
	}
	manifest := r.Manifest
	if manifest == nil {
		return done, damaged(errors.New("it has no manifest"))
	}
	if manifest.Format != format {
		return done, fmt.Errorf("the backup has format %d: run the newer release that wrote it, %.64q", manifest.Format, manifest.Release)
	}
	done.Release, done.TakenAt = manifest.Release, manifest.TakenAt

	if err := os.MkdirAll(to.DataDir, 0o700); err != nil {
		return done, fmt.Errorf("create the data folder: %w", err)
	}
	marker, err := os.OpenFile(filepath.Join(to.DataDir, unfinishedName), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return done, err
	}
	defer func() { _ = marker.Close() }() // It is empty.
	db, err := postgres.Open(ctx, postgres.Config{DataDir: to.DataDir, URL: to.DatabaseURL, Log: to.Log})
	if err == nil {
		err = errors.Join(fill(ctx, db, r, to.DataDir, marker, &done), db.Close())
	}
	if err != nil {
		return done, errors.Join(fmt.Errorf("restore the backup of release %.64q: %w", manifest.Release, err), empty(to.DataDir))
	}
	return done, os.Remove(marker.Name())
}

func decrypt(in *bufio.Reader, identities []age.Identity) (io.Reader, error) {
	const magic = "age-encryption.org/"
	if start, _ := in.Peek(len(magic)); string(start) != magic {
		return in, nil
	}
	if len(identities) == 0 {
		return nil, errors.New("the backup is encrypted: name its key's file with --identity")
	}
	return age.Decrypt(in, identities...)
}

func contents(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != "lost+found" {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return paths, err
}

func checkEmpty(dir string) error {
	paths, err := contents(dir)
	if len(paths) > 0 {
		return fmt.Errorf("%s is not empty, and a restore overwrites nothing: move it away, or choose another --data-dir", dir)
	}
	return err
}

func empty(dir string) error {
	paths, err := contents(dir)
	for _, path := range paths {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}

// fill commits the rows only once the whole backup has been read and is on the disk.
func fill(ctx context.Context, db *postgres.DB, r *reader, dataDir string, onDisk *os.File, done *Summary) error {
	if err := checkUnused(ctx, db); err != nil {
		return err
	}
	if err := migrations.ApplyExactly(ctx, db.SQL, r.Manifest.Versions); err != nil {
		return err
	}
	root, err := os.OpenRoot(dataDir) // No name in a backup leads out of it.
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error {
		putBack, err := makeRoom(ctx, tx)
		if err == nil {
			err = r.next()
		}
		for err == nil && r.Kind != kindEnd {
			err = errors.Join(ctx.Err(), restoreRecord(ctx, tx, root, r, done))
		}
		if err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, r.in); err != nil { // The checksum is at the very end.
			return damaged(err)
		}
		if _, err := tx.Exec(ctx, putBack); err != nil {
			return err
		}
		return unix.Syncfs(int(onDisk.Fd()))
	})
}

// checkUnused passes an empty database, and one that a failed restore left.
func checkUnused(ctx context.Context, db *postgres.DB) error {
	var hasTables, isOurs, used bool
	err := db.Pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_class WHERE `+ours+`), to_regclass('tenants') IS NOT NULL AND to_regclass('goose_db_version') IS NOT NULL`).Scan(&hasTables, &isOurs)
	if err == nil && isOurs {
		err = db.Pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM tenants) OR EXISTS (SELECT FROM accounts)`).Scan(&used)
	}
	if used || hasTables && !isOurs {
		return errors.New("the database is not empty, and a restore overwrites nothing: create a new one")
	}
	return err
}

// restoreRecord leaves r at the record after.
func restoreRecord(ctx context.Context, tx pgx.Tx, root *os.Root, r *reader, done *Summary) (err error) {
	switch r.Kind {
	case kindTable:
		return load(ctx, tx, r, done)
	case kindFile:
		done.Files++
		file, err := root.OpenFile(r.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		if err = errors.Join(file.Chmod(r.Mode.Perm()), file.Truncate(r.Size)); err == nil {
			err = r.copyData(func(offset int64) io.Writer { return io.NewOffsetWriter(file, offset) })
		}
		return errors.Join(err, file.Close())
	case kindSequence:
		_, err = tx.Exec(ctx, `SELECT setval($1::text::regclass, $2)`, pgx.Identifier{r.Name}.Sanitize(), r.Value)
	case kindFolder:
		err = errors.Join(root.Mkdir(r.Name, 0o700), root.Chmod(r.Name, r.Mode.Perm()))
	case kindLink:
		done.Files++
		err = root.Link(r.Target, r.Name)
	default:
		err = damaged(fmt.Errorf("it has a record of kind %.32q", r.Kind))
	}
	if err != nil {
		return err
	}
	return r.next()
}
