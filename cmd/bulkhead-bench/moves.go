package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"bulkhead/e2e/instance"
	"bulkhead/sandboxes/ondemand"
)

// workerMB is the memory of each worker. Copies of a sandbox of the API's usual size stay beside it, until two
// of them have run fill.
var workerMB = ondemand.UsualLimits.MemoryMB * 3

const fill = `setsid perl -e 'push @kept, "x" x 2**20 for 1..680; open F, ">full"; sleep 600' >/dev/null 2>&1 & until [ -e full ]; do sleep 0.1; done`

// loadNews is how long fronts take to know a worker's free memory exactly.
const loadNews = 2500 * time.Millisecond

// move is a wake or a fork, timed by where it starts.
type move struct {
	*rig
	here, there *contender
}

func (r *rig) newMove(what string) move {
	return move{r, &contender{name: what + ", on the same worker"}, &contender{name: what + ", on another"}}
}

// time fails unless start ran where c says. The proof is the workers' own count of the states that they
// downloaded, since only the worker that wrote a state has it without a download.
func (m move) time(ctx context.Context, c *contender, start func() error) error {
	downloads := func() (int, error) { return m.sum(ctx, "bulkhead_sandbox_step_seconds", "wake.download") }
	before, err := downloads()
	if err != nil {
		return err
	}
	began := time.Now()
	if err := start(); err != nil {
		return err
	}
	c.times = append(c.times, time.Since(began))
	after, err := downloads()
	if want := map[*contender]int{m.there: 1}[c]; err == nil && after-before != want {
		err = fmt.Errorf("%s: the workers downloaded %d states, not %d", c.name, after-before, want)
	}
	return err
}

// tell leaves the first round out of the ratio, since the other worker then also downloads images and programs.
func (m move) tell(r *report, title, measure string) {
	first := &contender{name: m.there.name + ", the first time", times: m.there.times[:1]}
	m.here.times, m.there.times = m.here.times[1:], m.there.times[1:]
	r.percentiles(title, 90, []*contender{m.here, m.there, first})
	r.atMost(measure, m.there.times.ms(50)/m.here.times.ms(50), 3)
}

var setupLink = regexp.MustCompile(`/setup\?token=\S+`)

// wakes sends one session back and forth, by having the operator drain the worker that it fell asleep on.
func (b *bench) wakes(ctx context.Context, r *rig, o *ours, s subject) error {
	operator, err := becomeOperator(ctx, r.URL, setupLink.FindString(r.Output()))
	if err != nil {
		return err
	}
	order := func(verb, volume string) error {
		return operator.visit(ctx, http.MethodPost, "/operator/nodes/"+volume+"/"+verb, nil)
	}
	// One worker is kept out of the build and the first start, so that its first wake has all to download.
	var stranger string
	if err := r.query(ctx, `SELECT min(volume) FROM workers`, &stranger); err != nil {
		return err
	}
	if err := order("drain", stranger); err != nil {
		return err
	}
	hosted, err := o.host(ctx, s, variant{name: "asleep", shape: drowsy})
	if err != nil {
		return err
	}
	in, _, err := firstResult(ctx, hosted[0], s)
	if err := errors.Join(err, order("resume", stranger)); err != nil {
		return err
	}
	m := r.newMove("a wake")
	wake := func(c *contender) error {
		time.Sleep(b.pause)
		return m.time(ctx, c, func() error { return s.call(ctx, in) })
	}
	for range min(b.rounds, 10) + 1 {
		if _, err := r.awaitSleep(ctx); err != nil {
			return err
		}
		if err := wake(m.here); err != nil {
			return err
		}
		volume, err := r.awaitSleep(ctx)
		if err != nil {
			return err
		}
		if err := errors.Join(order("drain", volume), wake(m.there), order("resume", volume)); err != nil {
			return err
		}
	}
	m.tell(b.report, "A wake to its first result, in a cluster: "+s.name, "Cluster: wake on another worker, against the same")
	return in.Close(ctx)
}

// awaitSleep waits for the cluster's only sandbox to be asleep, and returns the volume of the worker that stored it.
func (r *rig) awaitSleep(ctx context.Context) (volume string, err error) {
	err = instance.Until(ctx, func() (bool, error) {
		asleep, err := r.sum(ctx, "bulkhead_server_sandboxes", "asleep")
		return asleep == 1, err
	})
	if err == nil {
		err = r.query(ctx, `SELECT volume FROM stored_states`, &volume)
	}
	return volume, err
}

// forks copies a new sandbox three times in each round. The first two copies then fill its worker.
func (b *bench) forks(ctx context.Context, r *rig, o *ours) error {
	m, api := r.newMove("a fork"), &machineBench{tenant: o.Tenant}
	// Other limits than the usual have no pool, whose spare would take memory too, and make a fork wait for its eviction.
	unpooled := ondemand.Spec{Limits: ondemand.Limits{DiskMB: ondemand.UsualLimits.DiskMB + 1}}
	for round := 0; round <= min(b.rounds, 10) && api.err == nil; round++ {
		ids := []string{api.request(ctx, nil, http.MethodPost, "", unpooled)}
		api.expect(ctx, ids[0], "printf kept >note", "")
		for _, c := range []*contender{m.here, m.here, m.there} {
			if c == m.there {
				api.expect(ctx, ids[1], fill, "")
				api.expect(ctx, ids[2], fill, "")
			}
			time.Sleep(loadNews)
			api.err = m.time(ctx, c, func() error {
				ids = append(ids, api.request(ctx, nil, http.MethodPost, "/"+ids[0]+"/fork", nil))
				return api.err
			})
		}
		for _, id := range ids {
			api.finish(ctx, id, "kept")
		}
	}
	if api.err == nil {
		m.tell(b.report, "A fork in a cluster, template base", "Cluster: fork to another worker, against the same")
	}
	return api.err
}
