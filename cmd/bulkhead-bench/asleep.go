package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"bulkhead/e2e/instance"
	"bulkhead/internal/diskuse"
)

const (
	// A sleeper has made this many calls.
	callsBeforeSleep = 20
	sleepyServer     = "sleepy"
)

func (b *bench) asleepNode(ctx context.Context) error   { return b.asleep(ctx, b.everything) }
func (b *bench) asleepPython(ctx context.Context) error { return b.asleep(ctx, b.python) }

// asleep measures what a sleeping session adds to the disk, and what storing it so costs in time.
func (b *bench) asleep(ctx context.Context, load func() (subject, error)) error {
	s, err := load()
	if err != nil {
		return err
	}
	both, err := b.startBoth(ctx)
	if err != nil {
		return err
	}
	sides := [2]*sleepingSide{{ours: both[0]}, {ours: both[1]}}
	var building errgroup.Group
	for _, side := range sides {
		building.Go(func() error {
			def := object{"name": sleepyServer, "source": packageOf(s), "isolation": "session", "pool": object{"warm": 0}, "timeouts": object{"sleep_seconds": 1}}
			_, err := side.add(ctx, sleepyServer, def)
			side.sizes = []float64{side.storedMB()}
			return err
		})
	}
	if err := building.Wait(); err != nil {
		return err
	}
	sessions := 1 + min(b.rounds, 8)
	for _, step := range []func(*sleepingSide, context.Context, subject) error{(*sleepingSide).addSleeper, (*sleepingSide).wakeOne} {
		for turn := range 2 * sessions {
			j := (turn + turn/2) % 2
			time.Sleep(b.pause)
			if err := step(sides[j], ctx, s); err != nil {
				return fmt.Errorf("%s: %w", bothNames[j], err)
			}
		}
	}
	rows := []string{"\tthe first\teach further one\tpacking, mean\tunpacking, mean\ta wake and a call, p50"}
	var each [2]float64
	for j, side := range sides {
		steps, err := readSteps(ctx, side.running)
		if err != nil {
			return err
		}
		mean := func(step string) float64 { return steps[step].total / float64(steps[step].times) }
		each[j] = (side.sizes[sessions] - side.sizes[1]) / float64(sessions-1)
		rows = append(rows, fmt.Sprintf("%s\t%.2f MB\t%.2f MB\t%.0f ms\t%.0f ms\t%.0f ms", bothNames[j], side.sizes[1]-side.sizes[0], each[j], mean("sleep.pack"), mean("wake.unpack"), side.wakes.ms(50)))
	}
	b.report.table(fmt.Sprintf("What a session that has made %d calls adds to the disk as it sleeps: %s", callsBeforeSleep, s.name), rows...)
	b.report.atMost("A sleeping session on disk against "+baseline+", "+s.name, each[0]/each[1], 0.25)
	return nil
}

// sleepingSide is one Bulkhead's part in that.
type sleepingSide struct {
	*ours
	sessions []session
	// sizes are those of its disk, with no sleeper and then after each.
	sizes []float64
	wakes times
}

func (side *sleepingSide) addSleeper(ctx context.Context, s subject) error {
	in, err := instance.Open(ctx, side.MCPURL(sleepyServer), side.agentKey)
	for call := 0; call < callsBeforeSleep && err == nil; call++ {
		err = s.call(ctx, in)
	}
	if err := errors.Join(err, side.awaitNoneAwake(ctx)); err != nil {
		return err
	}
	side.sessions, side.sizes = append(side.sessions, in), append(side.sizes, side.storedMB())
	if states, _ := filepath.Glob(filepath.Join(side.running.DataDir, "sleeping/*/*/state")); len(states) != len(side.sessions) {
		return fmt.Errorf("%d sessions have %d states", len(side.sessions), len(states))
	}
	return nil
}

func (side *sleepingSide) wakeOne(ctx context.Context, s subject) error {
	in, began := side.sessions[len(side.wakes)], time.Now()
	err := s.call(ctx, in)
	side.wakes = append(side.wakes, time.Since(began))
	return errors.Join(err, in.Close(ctx), side.awaitNoneAwake(ctx))
}

func (side *sleepingSide) awaitNoneAwake(ctx context.Context) error {
	return instance.Until(ctx, func() (bool, error) {
		pool, err := side.Pool(ctx, sleepyServer)
		return pool.Starting+pool.InUse == 0, err
	})
}

// storedMB is what sandboxes' files take in the data folder, each counted once.
func (side *sleepingSide) storedMB() (mb float64) {
	var counter diskuse.Counter
	counter.Add(filepath.Join(side.running.DataDir, "machines")) // It has the programs that states link to.
	for _, folder := range []string{"images", "snapshots", "sleeping"} {
		mb += float64(counter.Add(filepath.Join(side.running.DataDir, folder))) / 1e6
	}
	return mb
}
