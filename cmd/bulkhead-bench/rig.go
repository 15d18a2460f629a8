package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5"

	"bulkhead/e2e/instance"
	"bulkhead/internal/s3test"
)

// wholePatience is how long a cluster has to become whole.
const wholePatience = 3 * time.Minute

// rig is a cluster of two fronts, with a PostgreSQL and a part of a bucket of its own.
type rig struct {
	*instance.Cluster
	dir, prefix, databaseURL string
}

func (b *bench) startS3() (*s3test.Server, error) {
	dir, err := b.tempDir()
	if err != nil {
		return nil, err
	}
	s3, err := s3test.Launch(b.root, s3test.Place{Dir: dir, Host: "127.0.0.1"})
	if err == nil {
		b.cleanup.Do(s3.Stop)
	}
	return s3, err
}

// newRig starts only the database. o says what workers the cluster has.
func (b *bench) newRig(ctx context.Context, s3 *s3test.Server, o instance.ClusterOptions) (*rig, error) {
	dir, err := b.tempDir()
	if err != nil {
		return nil, err
	}
	databaseDir := filepath.Join(dir, "postgres")
	if err := errors.Join(os.Chmod(dir, 0o755), os.Mkdir(databaseDir, 0o700)); err != nil {
		return nil, err
	}
	postgres, err := instance.StartPostgres(ctx, databaseDir)
	if postgres != nil {
		b.cleanup.Push(postgres.Stop)
	}
	if err != nil {
		return nil, err
	}
	r := &rig{dir: dir, prefix: rand.Text(), databaseURL: postgres.URL("postgres")}
	o.Binary, o.Dir, o.Fronts = filepath.Join(b.root, "bin/bulkhead"), dir, 2
	o.DatabaseURL, o.Store, o.AWS = r.databaseURL, "s3://"+s3.Bucket+"/"+r.prefix, s3.Env()
	if r.Cluster, err = instance.NewCluster(ctx, o); err != nil {
		return nil, err
	}
	b.cleanup.Do(r.Close)
	b.cleanup.Push(r.Stop)
	return r, nil
}

// open starts the processes, and gives the cluster its plan.
func (r *rig) open(ctx context.Context) error {
	if err := r.mend(ctx); err != nil {
		return err
	}
	return putPlan(ctx, r.Commands, r.dir)
}

// mend starts what is not running.
func (r *rig) mend(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, wholePatience)
	defer cancel()
	if err := r.Start(ctx); err != nil {
		return fmt.Errorf("%w\n%s", err, r.Output())
	}
	return nil
}

// sum adds up a metric's series that have some label values, over the fronts.
func (r *rig) sum(ctx context.Context, family string, values ...string) (sum int, _ error) {
	for _, front := range r.Fronts {
		metrics, err := r.Metrics(ctx, front)
		if err != nil {
			return 0, err
		}
		sum += instance.Sum(metrics[family], values...)
	}
	return sum, nil
}

// query reads one row of the cluster's database.
func (r *rig) query(ctx context.Context, sql string, into ...any) error {
	conn, err := pgx.Connect(ctx, r.databaseURL)
	if err != nil {
		return err
	}
	return errors.Join(conn.QueryRow(ctx, sql).Scan(into...), conn.Close(ctx))
}

// at is a server's address on one front, past the load balancer.
func (o *ours) at(front *instance.Instance, server string) string {
	return (&instance.Tenant{URL: front.URL, Slug: o.Slug}).MCPURL(server)
}
