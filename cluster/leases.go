package cluster

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"bulkhead/internal/shard"
)

const (
	// LeaseTime is how long a dead front keeps its shards.
	LeaseTime  = 6 * time.Second
	renewEvery = time.Second
	lookEvery  = 250 * time.Millisecond
	// queryPatience is short enough for another attempt within LeaseTime.
	queryPatience = 2500 * time.Millisecond
	// anyoneTakes is how long a free shard waits for the front that has fewest.
	anyoneTakes = 2 * time.Second
)

// Member is a front that is alive.
type Member struct {
	Run, Name, Address, Release string
	Leaving                     bool
	Shards                      []shard.Shard
}

// view is the cluster at one moment.
type view struct {
	members []Member
	// free has the shards that nobody has, and for how long each has been so.
	free map[shard.Shard]time.Duration
	// asked has those with errands that wait.
	asked map[shard.Shard]bool
}

// Members lists the fronts that are alive, by name.
func Members(ctx context.Context, db *pgxpool.Pool) ([]Member, error) {
	v, err := look(ctx, db)
	return v.members, err
}

// look counts no lease as run out just after the database has started, since nobody could renew while it was away.
func look(ctx context.Context, db *pgxpool.Pool) (v view, err error) {
	v.free, v.asked = map[shard.Shard]time.Duration{}, map[shard.Shard]bool{}
	var batch pgx.Batch
	batch.Queue(`SELECT run, name, address, release, leaving FROM fronts WHERE greatest(expires_at, pg_postmaster_start_time() + $1) > now() ORDER BY name, address`, LeaseTime).Query(func(rows pgx.Rows) (err error) {
		v.members, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (m Member, err error) {
			err = row.Scan(&m.Run, &m.Name, &m.Address, &m.Release, &m.Leaving)
			return m, err
		})
		return err
	})
	batch.Queue(`SELECT name, run, extract(epoch FROM now() - greatest(expires_at, pg_postmaster_start_time() + CASE WHEN run = '' THEN '0' ELSE $1::interval END))::float8,
		EXISTS (SELECT FROM errands WHERE shard = shards.name AND reply IS NULL) FROM shards ORDER BY name`, LeaseTime).Query(func(rows pgx.Rows) error {
		var name shard.Shard
		var run string
		var freeFor float64
		var asked bool
		_, err := pgx.ForEachRow(rows, []any{&name, &run, &freeFor, &asked}, func() error {
			if v.asked[name] = asked; freeFor >= 0 {
				v.free[name] = time.Duration(freeFor * float64(time.Second))
			} else if i := slices.IndexFunc(v.members, func(m Member) bool { return m.Run == run }); i >= 0 {
				v.members[i].Shards = append(v.members[i].Shards, name)
			}
			return nil
		})
		return err
	})
	err = db.SendBatch(ctx, &batch).Close()
	return v, err
}

// decide says which shards a front takes, and whether it hands one over. The front with fewest takes
// a free one, and one that has two more than another gives.
func (v view) decide(run string) (take []shard.Shard, give bool) {
	own, others := -1, []int{}
	for _, m := range v.members {
		if m.Run == run && !m.Leaving {
			own = len(m.Shards)
		} else if !m.Leaving {
			others = append(others, len(m.Shards))
		}
	}
	if own < 0 {
		return nil, false
	}
	fewest := slices.Min(append(others, math.MaxInt-2))
	for _, name := range shard.All {
		if freeFor, free := v.free[name]; free && (own <= fewest || freeFor > anyoneTakes) {
			take, own = append(take, name), own+1
		}
	}
	return take, len(v.free) == 0 && own >= fewest+2
}

// renew also lets go of what the database says that the front has lost, and of what it has stopped serving.
func (f *Front) renew(ctx context.Context) error {
	sent, held := time.Now(), f.leased()
	kept := []shard.Shard{}
	for _, l := range held {
		kept = append(kept, l.Shard)
	}
	// A front that has restarted at an address is proof that the last one there is dead.
	rows, _ := f.leases.Pool.Query(ctx, `WITH dead AS (SELECT run FROM fronts WHERE address = $2 AND run <> $1),
		freed AS (UPDATE shards SET run = '', expires_at = now() WHERE run IN (SELECT run FROM dead) OR run = $1 AND name <> ALL ($7)),
		old AS (DELETE FROM fronts WHERE expires_at < now() - interval '1 day' AND address <> $2),
		own AS (INSERT INTO fronts VALUES ($2, $1, $3, $4, $5, now() + $6) ON CONFLICT (address) DO UPDATE SET run = $1, name = $3, release = $4, leaving = $5, expires_at = now() + $6)
		UPDATE shards SET expires_at = now() + $6 WHERE run = $1 AND name = ANY ($7) RETURNING name`, f.run, f.cfg.Address, f.cfg.Name, f.cfg.Release, f.leaving.Load(), LeaseTime, kept)
	kept, err := pgx.CollectRows(rows, pgx.RowTo[shard.Shard])
	if err != nil {
		return err
	}
	for _, l := range held {
		if !slices.Contains(kept, l.Shard) {
			l.lose()
		}
	}
	f.renewedAt.Store(&sent)
	return nil
}

// keep is one round of the front's watch over the leases. Nothing else takes or renews one.
func (f *Front) keep(ctx context.Context) error {
	due := time.Since(*f.renewedAt.Load()) >= renewEvery
	select {
	case <-f.nudged:
		due = true
	case <-time.After(lookEvery):
	case <-ctx.Done():
	}
	if f.leaving.Load() {
		for _, l := range f.leased() {
			l.offer()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, queryPatience)
	defer cancel()
	if due {
		if err := f.renew(ctx); err != nil {
			return err
		}
	}
	v, err := look(ctx, f.leases.Pool)
	if err != nil {
		return err
	}
	f.see(v)
	take, give := v.decide(f.run)
	held := f.leased()
	for _, l := range held {
		if v.asked[l.Shard] {
			l.runErrands()
		}
	}
	if give && len(held) > 0 && !slices.ContainsFunc(held, (*Lease).isOffered) {
		held[rand.IntN(len(held))].offer() // Another may be less busy than the last one that was tried.
	}
	for _, name := range take {
		if !slices.ContainsFunc(held, func(l *Lease) bool { return l.Shard == name }) {
			err = errors.Join(err, f.take(ctx, name))
		}
	}
	return err
}

// take gives a shard a later epoch than any before it, even if the database has lost its last changes or was restored.
func (f *Front) take(ctx context.Context, name shard.Shard) error {
	var epoch int64
	err := f.leases.Pool.QueryRow(ctx, `UPDATE shards SET run = $2, expires_at = now() + $3, epoch = greatest(epoch + 1, (extract(epoch FROM now()) * 1000)::bigint)
		WHERE name = $1 AND expires_at <= now() RETURNING epoch`, name, f.run, LeaseTime).Scan(&epoch)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err == nil {
		f.begin(name, epoch)
	}
	return err
}
