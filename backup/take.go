package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"filippo.io/age"
	"github.com/jackc/pgx/v5"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"bulkhead/internal/postgres"
	"bulkhead/internal/undo"
	"bulkhead/migrations"
)

const maxAttempts = 20

// Source is an instance to back up.
type Source struct {
	DB      *postgres.DB
	DataDir string
	Release string
	// Hold keeps the data folders from being written until release is called. paused has the paths,
	// in DataDir, of the drives that stay mounted meanwhile.
	Hold func(context.Context) (paused []string, release func(), err error)
	// Describe says whose the drive at such a path is.
	Describe func(path string) string
	// Fill, if set, takes the place of DataDir's files and of Hold, as for a cluster. It writes to an empty
	// folder in DataDir the files of the moment that tx sees. The tables of LeaveOut are among those.
	Fill     func(ctx context.Context, tx pgx.Tx, dir string) error
	LeaveOut []string
	// WithoutImages leaves out the images that nothing asleep needs.
	WithoutImages bool
	// Recipients, if there are any, are who can decrypt the backup.
	Recipients []age.Recipient
}

// Take writes a backup to out.
func Take(ctx context.Context, from Source, out io.Writer) (done Summary, err error) {
	var finish undo.Stack
	defer func() { err = errors.Join(err, finish.Run()) }()
	lock, err := os.OpenFile(filepath.Join(from.DataDir, "backup.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return done, err
	}
	if finish.Push(lock.Close); unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return done, fmt.Errorf("another backup of %s is running", from.DataDir)
	}
	stage := &stager{Source: from, dir: filepath.Join(from.DataDir, stageName)}
	finish.Push(func() error { return os.RemoveAll(stage.dir) })
	manifest := Manifest{Format: format, Release: from.Release}
	if manifest.Versions, err = migrations.Applied(ctx, from.DB.SQL); err != nil {
		return done, fmt.Errorf("read the schema's version: %w", err)
	}
	if len(manifest.Versions.Schema) == 0 {
		return done, errors.New("the database is not one that Bulkhead has served from")
	}
	fill := freeze
	if from.Fill != nil {
		fill = fetch
	}
	tx, all, err := fill(ctx, from, stage, &finish)
	if err != nil {
		return done, err
	}
	all = slices.DeleteFunc(all, func(t table) bool { return slices.Contains(from.LeaveOut, t.Name) })
	manifest.TakenAt = time.Now().UTC().Truncate(time.Second)
	done.Release, done.TakenAt = manifest.Release, manifest.TakenAt

	if len(from.Recipients) > 0 {
		encrypted, err := age.Encrypt(out, from.Recipients...)
		if err != nil {
			return done, err
		}
		out = encrypted
		finish.Push(encrypted.Close)
	}
	packed, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return done, err
	}
	finish.Push(packed.Close)
	w := writer{packed}
	if err := w.put(record{Kind: kindManifest, Manifest: &manifest}); err != nil {
		return done, err
	}
	if err := errors.Join(dump(ctx, tx, all, w, &done), tx.Rollback(ctx)); err != nil {
		return done, err
	}
	if err := stage.write(ctx, w, &done); err != nil {
		return done, err
	}
	return done, w.put(record{Kind: kindEnd})
}

// freeze fills the stage, and returns a transaction that sees the same moment.
func freeze(ctx context.Context, from Source, stage *stager, finish *undo.Stack) (tx pgx.Tx, all []table, err error) {
	paused, release, err := from.Hold(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer release()
	rollBack := func() {}
	finish.Do(func() { rollBack() })
	for range maxAttempts {
		steady, err := stage.small(func() (err error) {
			rollBack()
			tx, all, rollBack, err = begin(ctx, from.DB)
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		if steady {
			return tx, all, stage.large(ctx, paused)
		}
	}
	return nil, nil, fmt.Errorf("the files of %s kept changing: try again", from.DataDir)
}

// fetch is freeze for a Source with Fill.
func fetch(ctx context.Context, from Source, stage *stager, finish *undo.Stack) (pgx.Tx, []table, error) {
	tx, all, rollBack, err := begin(ctx, from.DB)
	finish.Do(rollBack)
	if err = cmp.Or(err, os.Mkdir(stage.dir, 0o700)); err != nil {
		return nil, nil, err
	}
	return tx, all, from.Fill(ctx, tx, stage.dir)
}

// begin fixes the backup's moment. rollBack is never nil.
func begin(ctx context.Context, db *postgres.DB) (tx pgx.Tx, all []table, rollBack func(), err error) {
	if tx, err = db.Pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}); err != nil {
		return nil, nil, func() {}, err
	}
	if _, err = tx.Exec(ctx, portableSettings); err == nil {
		all, err = tables(ctx, tx) // It is the first query.
	}
	return tx, all, func() { _ = tx.Rollback(context.WithoutCancel(ctx)) }, err // It wrote nothing.
}
