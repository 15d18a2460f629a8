package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"bulkhead/e2e/instance"
	"bulkhead/internal/diskuse"
)

// A sleeper has made this many calls.
const callsBeforeSleep = 20

// asleep measures what a sleeping session adds to the disk, and what storing it so costs in time.
func (b *bench) asleep(ctx context.Context) error {
	both, err := b.startBoth(ctx)
	if err != nil {
		return err
	}
	for i, load := range []func() (subject, error){b.everything, b.python} {
		s, err := load()
		if err != nil {
			return err
		}
		name := fmt.Sprint("sleepy-", i)
		rows := []string{"\tthe first\teach further one\tpacking\tunpacking\ta wake and a call, p50"}
		var each [2]float64
		for j, o := range both {
			found, err := b.sleepersOf(ctx, o, name, s)
			if err != nil {
				return fmt.Errorf("%s: %w", bothNames[j], err)
			}
			each[j] = found.each
			rows = append(rows, fmt.Sprintf("%s\t%.2f MB\t%.2f MB\t%.0f ms\t%.0f ms\t%.0f ms", bothNames[j], found.first, found.each, found.pack, found.unpack, found.wakes.ms(50)))
		}
		b.report.table(fmt.Sprintf("What a session that has made %d calls adds to the disk as it sleeps: %s", callsBeforeSleep, s.name), rows...)
		b.report.atMost("A sleeping session on disk against "+baseline+", "+s.name, each[0]/each[1], 0.25)
	}
	return nil
}

// sleepCost has sizes in MB, and mean times in milliseconds.
type sleepCost struct {
	first, each, pack, unpack float64
	wakes                     times
}

func (b *bench) sleepersOf(ctx context.Context, o *ours, name string, s subject) (cost sleepCost, err error) {
	def := object{"name": name, "source": packageOf(s), "isolation": "session", "pool": object{"warm": 0}, "timeouts": object{"sleep_seconds": 1}}
	if _, err := o.add(ctx, name, def); err != nil {
		return cost, err
	}
	before, err := readSteps(ctx, o.running)
	if err != nil {
		return cost, err
	}
	c := overHTTP(name, o.MCPURL(name), o.agentKey)
	settle := func() error {
		return instance.Until(ctx, func() (bool, error) {
			pool, err := o.Pool(ctx, name)
			return pool.Starting+pool.InUse == 0, err
		})
	}
	sessions, sizes := make([]session, 1+min(b.rounds, 8)), []float64{storedMB(o)}
	for i := range sessions {
		sessions[i], err = c.open(ctx)
		for call := 0; call < callsBeforeSleep && err == nil; call++ {
			err = s.call(ctx, sessions[i])
		}
		if err := errors.Join(err, settle()); err != nil {
			return cost, err
		}
		sizes = append(sizes, storedMB(o))
	}
	if states, _ := filepath.Glob(filepath.Join(o.running.DataDir, "sleeping/*/*/state")); len(states) != len(sessions) {
		return cost, fmt.Errorf("%d sessions have %d states", len(sessions), len(states))
	}
	cost.first, cost.each = sizes[1]-sizes[0], (sizes[len(sessions)]-sizes[1])/float64(len(sessions)-1)
	for _, in := range sessions {
		time.Sleep(b.pause)
		began := time.Now()
		err := s.call(ctx, in)
		cost.wakes = append(cost.wakes, time.Since(began))
		if err := errors.Join(err, in.Close(ctx), settle()); err != nil {
			return cost, err
		}
	}
	after, err := readSteps(ctx, o.running)
	mean := func(step string) float64 {
		return (after[step].total - before[step].total) / float64(after[step].times-before[step].times)
	}
	cost.pack, cost.unpack = mean("sleep.pack"), mean("wake.unpack")
	return cost, err
}

// storedMB is what sandboxes' files take in the data folder, each counted once.
func storedMB(o *ours) (mb float64) {
	var counter diskuse.Counter
	counter.Add(filepath.Join(o.running.DataDir, "machines")) // It has the programs that states link to.
	for _, folder := range []string{"images", "snapshots", "sleeping"} {
		mb += float64(counter.Add(filepath.Join(o.running.DataDir, folder))) / 1e6
	}
	return mb
}
