package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"bulkhead/cmd/bulkhead-bench/simulated"
	"bulkhead/e2e/instance"
	"bulkhead/internal/s3test"
	"bulkhead/runtime/bucket"
	"bulkhead/servers/spec"
)

// Each tenant has a server for the sessions that sleep, and one for those that are timed.
const (
	sleepersServer = "sleepers"
	claimsServer   = "claims"
)

// makers is how many tenants or sessions are made at a time.
const makers = 16

// pretend is what simulated workers run, whatever its files say.
var pretend = subject{name: "a simulated server", source: spec.Source{Type: spec.SourceFiles, Runtime: "binary", Files: map[string]string{"server": "simulated"}, Command: []string{"./server"}}, try: echo}

// crowd is a cluster of real fronts and simulated workers, with sleeping sessions.
type crowd struct {
	*rig
	fleet *simulated.Fleet
	teams []*team
	// sleepers are dealt to the teams in turn.
	sleepers []*instance.Light
}

// team is a tenant of a crowd.
type team struct {
	*ours
	// sleepersKey is a key of their own, so that a timed session never ends one at a key's limit.
	sleepersKey string
	front       *instance.Instance
}

func (b *bench) startCrowd(ctx context.Context, s3 *s3test.Server, workers, tenants int) (*crowd, error) {
	fleet, err := simulated.Listen(ctx, workers)
	if err != nil {
		return nil, err
	}
	b.cleanup.Do(fleet.Close)
	c := &crowd{fleet: fleet, teams: make([]*team, tenants)}
	if c.rig, err = b.newRig(ctx, s3, instance.ClusterOptions{OwnWorkers: fleet.Addresses}); err != nil {
		return nil, err
	}
	if err := fleet.Serve(c.WorkerCert, func(id string) error { return s3.Put(c.prefix+"/"+bucket.PartsPrefix+id, []byte(id)) }); err != nil {
		return nil, err
	}
	if err := c.open(ctx); err != nil {
		return nil, err
	}
	err = atOnce(ctx, tenants, func(ctx context.Context, i int) error {
		o, err := join(ctx, c.Commands, fmt.Sprint("team-", i))
		if err != nil {
			return err
		}
		var second struct{ Key string }
		_, err = o.host(ctx, pretend, variant{name: sleepersServer, shape: drowsy}, variant{name: claimsServer, warm: 1})
		err = errors.Join(err, o.Do(ctx, http.MethodPost, "/keys", `{"name":"sleepers"}`, &second))
		c.teams[i] = &team{ours: o, sleepersKey: second.Key}
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, c.findFronts(ctx)
}

// atOnce does n things, a few at a time, until one fails.
func atOnce(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	doing, limited := errgroup.WithContext(ctx)
	doing.SetLimit(makers)
	for i := 0; i < n && limited.Err() == nil; i++ {
		doing.Go(func() error { return do(limited, i) })
	}
	return errors.Join(doing.Wait(), ctx.Err())
}

// findFronts notes which front has each team now.
func (c *crowd) findFronts(ctx context.Context) error {
	found := 0
	for _, front := range c.Fronts {
		metrics, err := c.Metrics(ctx, front)
		if err != nil {
			return err
		}
		for _, t := range c.teams {
			if instance.Sum(metrics["bulkhead_tenant_info"], t.Slug) > 0 {
				t.front, found = front, found+1
			}
		}
	}
	if found != len(c.teams) {
		return fmt.Errorf("the fronts have %d of %d tenants", found, len(c.teams))
	}
	return nil
}

func (c *crowd) teamOf(sleeper int) *team { return c.teams[sleeper%len(c.teams)] }

// fill opens n sessions through the fronts, makes a call in each, and returns once all are asleep.
func (c *crowd) fill(ctx context.Context, n int) error {
	c.sleepers = make([]*instance.Light, n)
	err := atOnce(ctx, n, func(ctx context.Context, i int) (err error) {
		t := c.teamOf(i)
		if c.sleepers[i], err = instance.Open(ctx, t.at(t.front, sleepersServer), t.sleepersKey); err != nil {
			return err
		}
		return subject{try: func(int64) (tool, args, want string) {
			return "echo", `{"message":"` + noteOf(i) + `"}`, "Echo: " + noteOf(i)
		}}.call(ctx, c.sleepers[i])
	})
	if err != nil {
		return err
	}
	return c.awaitAllAsleep(ctx)
}

// awaitAllAsleep needs the workers, the fronts and the database to agree.
func (c *crowd) awaitAllAsleep(ctx context.Context) (last error) {
	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err := instance.Until(limited, func() (bool, error) {
		var stored int
		held, n := c.fleet.Count(), len(c.sleepers)
		known, err := c.sum(ctx, "bulkhead_server_sandboxes", "asleep")
		err = errors.Join(err, c.query(ctx, `SELECT count(*) FROM stored_states`, &stored))
		last = fmt.Errorf("of %d sessions, the workers have %d asleep and %d awake, the fronts %d asleep, and the database %d", n, held.Asleep, held.Awake, known, stored)
		return held.Awake == 0 && held.Asleep == n && known == n && stored == n, err
	})
	if err != nil {
		return errors.Join(err, last)
	}
	return nil
}

// noteOf is what one sleeper, and no other, was told.
func noteOf(sleeper int) string { return fmt.Sprintf("sleeper %d.", sleeper) }

// recall is a subject whose call gets back what one sleeper was told before it slept.
func recall(sleeper int) subject {
	return subject{try: func(int64) (tool, args, want string) { return "recall", "{}", "First: " + noteOf(sleeper) }}
}
