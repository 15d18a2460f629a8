package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"bulkhead/e2e/instance"
)

const (
	// perTenant is as many sessions as one key may have.
	perTenant = 1000
	// claimsPerTurn is how many sessions a cluster opens at a time, one after another, and sampled how many sleepers it wakes.
	claimsPerTurn = 25
	sampled       = 200
	idleFor       = 10 * time.Second
)

// simulated compares a small cluster with a large one. The fronts and the databases are real, and the workers are not.
func (b *bench) simulated(ctx context.Context) error {
	if min(b.sleepers, b.opened) < perTenant {
		return fmt.Errorf("-sleepers and -opened must be at least %d", perTenant)
	}
	s3, err := b.startS3()
	if err != nil {
		return err
	}
	table := &sideBySide{}
	var crowds []*crowd
	var claims []*contender
	for _, size := range []struct{ workers, tenants, sleepers int }{{2, 10, 1000}, {200, (b.sleepers + perTenant - 1) / perTenant, b.sleepers}} {
		c, err := b.startCrowd(ctx, s3, size.workers, size.tenants)
		if err != nil {
			return err
		}
		start, opened := time.Now(), min(size.sleepers, b.opened)
		if err := c.fill(ctx, opened); err != nil {
			return fmt.Errorf("%w\n%s", err, c.Output())
		}
		name := fmt.Sprintf("%d workers, %d asleep", size.workers, size.sleepers)
		b.report.say("SIMULATED: %s, of %d tenants. %d were opened through the fronts in %.0f s, on %d of the workers, and %d are seeded.",
			name, size.tenants, opened, time.Since(start).Seconds(), c.fleet.Count().Used, size.sleepers-opened)
		if err := c.seed(ctx, size.sleepers); err != nil {
			return fmt.Errorf("seeding: %w", err)
		}
		table.add("", "%s", name)
		crowds, claims = append(crowds, c), append(claims, c.claims(name))
	}
	if err := b.timeClaims(ctx, claims); err != nil {
		return err
	}
	b.report.percentiles("SIMULATED workers: a new session to its first result", 99, claims)
	b.report.atMost("SIMULATED: claim p50, "+claims[1].name, claims[1].times.ms(50)/claims[0].times.ms(50), 1.5)
	defer func() { b.report.table("SIMULATED workers, real fronts and PostgreSQL", table.rows...) }()
	for _, c := range crowds {
		if err := errors.Join(c.atRest(ctx, table), c.wakeSome(ctx, table, "a sleeper's wake, p50")); err != nil {
			return err
		}
	}
	for _, c := range crowds {
		if err := c.loseAFront(ctx, table); err != nil {
			return err
		}
	}
	return nil
}

// sideBySide is a table that is filled one column at a time.
type sideBySide struct{ rows []string }

func (t *sideBySide) add(label, format string, args ...any) {
	cell := "\t" + fmt.Sprintf(format, args...)
	for i, row := range t.rows {
		if strings.HasPrefix(row, label+"\t") {
			t.rows[i] += cell
			return
		}
	}
	t.rows = append(t.rows, label+cell)
}

// claims opens a session for each tenant in turn, at its own front.
func (c *crowd) claims(name string) *contender {
	next := 0
	return &contender{name: name, open: func(ctx context.Context) (session, error) {
		next++
		t := c.teamOf(next)
		return instance.Open(ctx, t.at(t.front, claimsServer), t.agentKey)
	}}
}

func (b *bench) timeClaims(ctx context.Context, contenders []*contender) error {
	return interleave(b.rounds, contenders, func(c *contender) error {
		time.Sleep(b.pause)
		for range claimsPerTurn {
			in, took, err := firstResult(ctx, c, pretend)
			if err == nil {
				err = in.Close(ctx)
			}
			if c.times = append(c.times, took); err != nil {
				return err
			}
		}
		return nil
	})
}

// atRest measures what a cluster takes while nobody uses it.
func (c *crowd) atRest(ctx context.Context, table *sideBySide) error {
	fronts := []int{c.Fronts[0].PID(), c.Fronts[1].PID()}
	before, errBefore := processorTime(fronts...)
	time.Sleep(idleFor)
	after, errAfter := processorTime(fronts...)
	memory, errMemory := statusOf("VmRSS", fronts...)
	var connections, databaseMB int
	err := c.query(ctx, `SELECT count(*) - 1, pg_database_size(current_database()) / 1000000 FROM pg_stat_activity WHERE backend_type = 'client backend'`, &connections, &databaseMB)
	table.add("both fronts' memory", "%.0f MB", memory)
	table.add("both fronts' idle CPU", "%.1f%% of a core", 100*(after-before).Seconds()/idleFor.Seconds())
	table.add("database connections", "%d", connections)
	table.add("database", "%d MB", databaseMB)
	return errors.Join(errBefore, errAfter, errMemory, err)
}

// processorTime adds up what some processes have used so far.
func processorTime(pids ...int) (total time.Duration, _ error) {
	const tick, utime = 10 * time.Millisecond, 11 // Fields are counted from the one after the program's name.
	for _, pid := range pids {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		var user, system time.Duration
		if _, rest, _ := strings.Cut(string(text), ") "); err == nil {
			_, err = fmt.Sscan(strings.Join(strings.Fields(rest)[utime:], " "), &user, &system)
		}
		if total += (user + system) * tick; err != nil {
			return 0, err
		}
	}
	return total, nil
}

// wakeSome checks that sleepers picked at random wake, each with its own memory, and waits until they sleep again.
func (c *crowd) wakeSome(ctx context.Context, table *sideBySide, label string) error {
	var took times
	before := c.fleet.Count().Wakes
	for _, i := range rand.Perm(len(c.sleepers))[:sampled] {
		t, start := c.teamOf(i), time.Now()
		c.sleepers[i].URL = t.at(t.front, sleepersServer)
		if err := recall(i).call(ctx, c.sleepers[i]); err != nil {
			return err
		}
		took = append(took, time.Since(start))
	}
	if woken := c.fleet.Count().Wakes - before; woken != sampled {
		return fmt.Errorf("calls to %d sleepers woke %d", sampled, woken)
	}
	table.add(label, "%.2f ms", took.ms(50))
	return c.awaitAllAsleep(ctx)
}

// loseAFront times a failover to a sleeper's answer, and checks that no sleeper is lost by it.
func (c *crowd) loseAFront(ctx context.Context, table *sideBySide) error {
	i, start := rand.IntN(len(c.sleepers)), time.Now()
	took, err := c.failOver(ctx, c.teamOf(i).ours, sleepersServer, c.sleepers[i], recall(i))
	if err != nil {
		return err
	}
	table.add("a failover, to a sleeper's answer", "%.1f s", took.Seconds())
	table.add("then, to two fronts with even shares", "%.1f s", (time.Since(start) - took).Seconds())
	if err := errors.Join(c.findFronts(ctx), c.awaitAllAsleep(ctx)); err != nil {
		return err
	}
	return c.wakeSome(ctx, table, "a sleeper's wake after that, p50")
}
