// Package cluster lets any number of fronts serve one installation.
//
// Each shard of the tenants is leased to one front in PostgreSQL. That front runs for it all that the front of
// one host does, so taking a shard over is the same as starting after a crash. Other fronts pass its requests on.
//
// It promises that no reply leaves before the database has the journals' lines that came before it, and that
// a front which has lost a shard can neither write to the database for it nor answer for it.
//
// Each lease has a later epoch than the last, which shuts the last front out. A shard's connections to the
// database have the epoch in their names: the next front ends the older ones, and a new connection checks that
// its epoch is still the latest. Workers refuse a session with an older epoch.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"bulkhead/internal/fault"
	"bulkhead/internal/periodic"
	"bulkhead/internal/postgres"
	"bulkhead/internal/seal"
	"bulkhead/internal/shard"
)

// Config is what a Front needs. Nothing in it is optional.
type Config struct {
	DB  *postgres.DB
	Key seal.Key
	// DataDir is for files that need not outlive the process.
	DataDir string
	// Address is where other fronts reach Peers, and TLS is how this one reaches theirs.
	Name, Release, Address string
	TLS                    *tls.Config
	// Open starts a shard. ctx ends if its lease is lost.
	Open func(ctx context.Context, lease *Lease) (Running, error)
	// TenantOf returns the ID of a request's tenant, or "" if it is nobody's.
	TenantOf func(*http.Request) (string, error)
	Log      *slog.Logger
}

// Running is a shard that has been started.
type Running interface {
	http.Handler
	// Busy counts the work that a Close would cut short.
	Busy() int
	// Do runs an Errand.
	Do(ctx context.Context, kind string, request []byte) (reply any, _ error)
	// Close leaves its sandboxes awake, for the next front.
	Close() error
}

// Front is one of a cluster's. It is safe for concurrent use.
type Front struct {
	cfg Config
	// run is new at each start, so a front that restarts is another.
	run string
	// leases is a connection that no request can keep busy.
	leases  *postgres.DB
	proxy   http.RoundTripper
	tasks   periodic.Tasks
	nudged  chan struct{}
	leaving atomic.Bool
	// renewedAt is when the last renewal that worked was sent.
	renewedAt atomic.Pointer[time.Time]
	// streams ends with CutStreams.
	streams    context.Context
	cutStreams context.CancelFunc

	mu   sync.Mutex
	held map[shard.Shard]*Lease
	view view
	// peers has the other fronts that are alive, by their runs.
	peers map[string]*peer
	// changed is closed and replaced when a request that waits may have somewhere to go.
	changed chan struct{}
}

// Join returns once the front is on the list. Its shards start in the background.
func Join(ctx context.Context, cfg Config) (_ *Front, err error) {
	f := &Front{cfg: cfg, run: rand.Text(), proxy: newProxy(cfg.TLS), nudged: make(chan struct{}, 1), held: map[shard.Shard]*Lease{}, peers: map[string]*peer{}, changed: make(chan struct{})}
	f.streams, f.cutStreams = context.WithCancel(context.Background())
	if f.leases, err = cfg.DB.Another(ctx, func(pool *pgxpool.Config) { pool.MaxConns = 1 }); err != nil {
		return nil, err
	}
	_, err = f.leases.Pool.Exec(ctx, `INSERT INTO shards (name) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING`, shard.All)
	if err = cmp.Or(err, os.RemoveAll(f.shardsDir()), f.renew(ctx)); err != nil {
		return nil, errors.Join(fmt.Errorf("join the cluster: %w", err), f.leases.Close())
	}
	f.tasks.Every(0, f.keep, periodic.Log(cfg.Log, "The database does not answer, so the front's leases are not renewed"))
	return f, nil
}

func (f *Front) shardsDir() string { return filepath.Join(f.cfg.DataDir, "shards") }

func (f *Front) nudge() {
	select {
	case f.nudged <- struct{}{}:
	default:
	}
}

// announce needs f.mu held.
func (f *Front) announce() {
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *Front) leased() []*Lease {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.held))
}

// inTouch reports whether no other front can have taken this one's leases.
func (f *Front) inTouch() bool { return time.Since(*f.renewedAt.Load()) < LeaseTime }

// Ready says why the front should get no requests, or returns nil.
func (f *Front) Ready() error {
	switch {
	case f.leaving.Load():
		return fault.New(fault.Unavailable, "not_ready", "This front is stopping.")
	case !f.inTouch():
		return fault.DatabaseAway()
	}
	return nil
}

// passOnGrace is how long a front that has no shard left goes on passing requests on, until the others know.
const passOnGrace = 4 * lookEvery

// Leave hands each shard to another front at a moment when it has no work in flight, or else when ctx ends.
// Requests are passed on until Close.
func (f *Front) Leave(ctx context.Context) {
	f.leaving.Store(true)
	f.nudge()
	for {
		f.mu.Lock()
		held, changed := slices.Collect(maps.Values(f.held)), f.changed
		f.mu.Unlock()
		if len(held) == 0 {
			time.Sleep(passOnGrace)
			return
		}
		if ctx.Err() != nil {
			for _, l := range held {
				l.Restart()
			}
			<-changed
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// CutStreams ends the event streams and WebSockets that were opened by a GET and passed on, which no stop can wait for.
func (f *Front) CutStreams() { f.cutStreams() }

// Close follows Leave.
func (f *Front) Close() error {
	f.tasks.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), queryPatience)
	defer cancel()
	_, _ = f.leases.Pool.Exec(ctx, `WITH gone AS (DELETE FROM fronts WHERE run = $1) UPDATE shards SET run = '', expires_at = now() WHERE run = $1`, f.run) // Or they run out.
	return f.leases.Close()
}
