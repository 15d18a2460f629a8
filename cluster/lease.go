package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"bulkhead/internal/journal"
	"bulkhead/internal/postgres"
	"bulkhead/internal/shard"
	"bulkhead/internal/undo"
)

const (
	// connections is the most that a shard has to the database, beside the one of its journals.
	connections = 8
	// startRetry is how long a shard that did not start is kept from starting again.
	startRetry = time.Second
	// holdPatience is how long new requests are held for those in flight to end, before a hand-over is put off.
	holdPatience = 2 * time.Second
	quietPoll    = 50 * time.Millisecond
	// closePatience is how long changes get to send their replies once a shard's sessions are closed.
	closePatience = 2 * time.Second
)

// Lease is one shard, for as long as this front has it.
type Lease struct {
	Shard shard.Shard
	Epoch int64
	// DB stops working once another front has the shard.
	DB *postgres.DB
	// DataDir has the keys, and the journals as the last front left them. Disk changes those.
	DataDir string
	Disk    journal.Disk
	// Log falls silent once the lease is lost, when all that the shard still tries must fail.
	Log *slog.Logger

	front *Front
	copy  *journalCopy
	// ctx ends when the shard is to stop, and requests when those that only read are to.
	ctx, requests     context.Context
	stop, endRequests context.CancelFunc
	lost, offered     atomic.Bool
	// changes counts the requests in flight that are not reads.
	changes atomic.Int64
	errands errandRunner

	// running is nil while it takes no new request. The front's mutex guards it.
	running Running
}

// Held reports whether the lease is known to hold now.
func (l *Lease) Held() bool { return !l.lost.Load() && l.front.inTouch() }

// Restart stops the shard and lets it go. It is then started afresh, here or on another front.
func (l *Lease) Restart() { l.stop() }

func (l *Lease) lose() {
	if !l.lost.Swap(true) {
		l.front.cfg.Log.Warn("Another front has taken a shard over", "shard", l.Shard)
	}
	l.stop()
}

type untilLost struct {
	slog.Handler
	lease *Lease
}

func (u untilLost) Enabled(ctx context.Context, level slog.Level) bool {
	return !u.lease.lost.Load() && u.Handler.Enabled(ctx, level)
}

func (u untilLost) WithAttrs(attrs []slog.Attr) slog.Handler {
	return untilLost{u.Handler.WithAttrs(attrs), u.lease}
}

// EndRequests is for Running.Close, once it has failed the calls in flight and before it stops what requests use.
func (l *Lease) EndRequests() {
	for began := time.Now(); l.changes.Load() > 0 && time.Since(began) < closePatience; {
		time.Sleep(quietPoll / 10)
	}
	l.endRequests()
}

func (f *Front) begin(name shard.Shard, epoch int64) {
	l := &Lease{Shard: name, Epoch: epoch, DataDir: filepath.Join(f.shardsDir(), string(name)), front: f}
	l.Log = slog.New(untilLost{f.cfg.Log.Handler(), l}).With("shard", name)
	l.ctx, l.stop = context.WithCancel(context.Background())
	l.requests, l.endRequests = context.WithCancel(context.Background())
	f.mu.Lock()
	defer f.mu.Unlock()
	f.held[name] = l
	go func() {
		if err := l.serve(); err != nil {
			l.Log.Error("A shard did not start, or did not stop cleanly", "error", err)
			time.Sleep(startRetry)
		}
		l.stop()
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.held, name)
		f.announce()
		f.nudge()
	}()
}

func (l *Lease) serve() (err error) {
	var undoing undo.Stack
	defer func() { err = errors.Join(err, undoing.Run()) }()
	defer l.endRequests()
	cfg := l.front.cfg
	if err := l.shutOutOthers(); err != nil {
		return err
	}
	if l.DB, err = l.connect(connections, true); err != nil {
		return err
	}
	undoing.Push(l.DB.Close)
	undoing.Push(func() error { return os.RemoveAll(l.DataDir) })
	files := Files{DB: l.DB.Pool, Key: cfg.Key}
	if err := cmp.Or(files.Fetch(l.ctx, Keys, l.DataDir), files.Fetch(l.ctx, l.Shard, l.DataDir)); err != nil {
		return err
	}
	// As with one host's journal, a line outlasts any process, and a power cut may take the last moment.
	journals, err := l.connect(1, false)
	if err != nil {
		return err
	}
	undoing.Push(journals.Close)
	l.copy = newJournalCopy(journals.Pool, cfg.Key, l.Shard, l.DataDir)
	undoing.Push(l.copy.close)
	l.Disk = journal.Disk{Copy: l.copy}
	running, err := cfg.Open(l.ctx, l)
	if err != nil {
		return err
	}
	undoing.Push(running.Close)
	undoing.Do(l.errands.close)
	l.Log.Info("The front serves a shard")
	l.admit(running)
	<-l.ctx.Done()
	l.admit(nil)
	return nil
}

// sessionName starts the application_name of each connection that is a shard's.
func (l *Lease) sessionName() string { return "bulkhead shard " + string(l.Shard) + " " }

// shutOutOthers ends the connections of the shard's earlier fronts, whose new ones connect refuses.
func (l *Lease) shutOutOthers() error {
	for {
		var left int
		err := l.front.cfg.DB.Pool.QueryRow(l.ctx, `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
			WHERE datname = current_database() AND CASE WHEN starts_with(application_name, $1) THEN substr(application_name, length($1) + 1)::bigint < $2 END`, l.sessionName(), l.Epoch).Scan(&left)
		if err != nil || left == 0 {
			return err
		}
		time.Sleep(quietPoll / 10)
	}
}

// connect names each connection before it checks the epoch, so a later front either sees it or has been seen by it.
func (l *Lease) connect(most int32, waitForDisk bool) (*postgres.DB, error) {
	return l.front.cfg.DB.Another(l.ctx, func(pool *pgxpool.Config) {
		pool.MaxConns, pool.MaxConnIdleTime, pool.HealthCheckPeriod = most, 30*time.Second, 10*time.Second
		pool.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			var epoch int64
			_, err := conn.Exec(ctx, `SELECT set_config('application_name', $1, false), CASE WHEN NOT $2 THEN set_config('synchronous_commit', 'off', false) END`, fmt.Sprint(l.sessionName(), l.Epoch), waitForDisk)
			if err == nil {
				err = conn.QueryRow(ctx, `SELECT epoch FROM shards WHERE name = $1`, l.Shard).Scan(&epoch)
			}
			if err == nil && epoch != l.Epoch {
				l.lose()
				return errors.New("another front has the shard now")
			}
			return err
		}
	})
}

func (l *Lease) admit(running Running) {
	l.front.mu.Lock()
	defer l.front.mu.Unlock()
	if l.ctx.Err() != nil {
		running = nil
	}
	l.running = running
	l.front.announce()
}

func (l *Lease) isOffered() bool { return l.offered.Load() }

// offer makes one attempt, in the background, to stop the shard with no work in flight. New requests wait meanwhile.
func (l *Lease) offer() {
	l.front.mu.Lock()
	running := l.running
	l.front.mu.Unlock()
	if running == nil || l.offered.Swap(true) {
		return
	}
	go func() {
		l.admit(nil)
		// Twice, since a call has yet to reach its server when it is let in, and to send its reply when it is done.
		for quiet, began := 0, time.Now(); time.Since(began) < holdPatience; quiet++ {
			if time.Sleep(quietPoll); running.Busy() > 0 {
				quiet = -1
			} else if quiet > 0 {
				l.stop()
				return
			}
		}
		l.admit(running)
		pause := 15 * holdPatience
		if l.front.leaving.Load() {
			pause = holdPatience
		}
		time.AfterFunc(pause, func() { l.offered.Store(false) })
	}()
}
