// Command bulkhead-bench measures Bulkhead, with every check on, beside gateways that run
// the same server with no sandbox. docs/internals/performance.md has the method.
// It exits with status 1 if a reply is wrong or a target is missed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"bulkhead/internal/undo"
)

type options struct {
	root, driver string
	rounds       int
	// These size the large simulated cluster.
	sleepers, opened int
	pause            time.Duration
}

// bench is one section's run. Its cleanup ends all that the section started.
type bench struct {
	options
	report  *report
	cleanup undo.Stack
}

var sections = []struct {
	name string
	run  func(*bench, context.Context) error
	// emulable says that it ends in reasonable time on an emulated host.
	emulable bool
}{
	{"starts", (*bench).starts, true}, {"draws", (*bench).draws, false}, {"calls", (*bench).calls, false}, {"large", (*bench).large, false}, {"flood", (*bench).flood, false},
	{"machines", (*bench).machines, true}, {"wasm", (*bench).wasm, false}, {"idle", (*bench).idle, false}, {"scale", (*bench).scale, false},
	{"lists", (*bench).lists, false}, {"sleepers", (*bench).manySleepers, false},
	{"density", (*bench).density, false},
	{"asleep-node", (*bench).asleepNode, false}, {"asleep-python", (*bench).asleepPython, false}, {"upload", (*bench).upload, false}, {"second-node", (*bench).secondNode, false}, {"second-python", (*bench).secondPython, false},
	{"cluster", (*bench).cluster, false}, {"simulated", (*bench).simulated, false},
}

func main() {
	var o options
	flag.StringVar(&o.root, "root", ".", "the checkout, as make bench leaves it")
	flag.StringVar(&o.driver, "driver", "gvisor", "the sandbox driver")
	flag.IntVar(&o.rounds, "rounds", 20, "turns that each contender gets")
	flag.IntVar(&o.sleepers, "sleepers", 100_000, "the sleeping sessions of the large simulated cluster")
	flag.IntVar(&o.opened, "opened", 10_000, "how many of those are opened through the fronts; the rest are seeded")
	flag.DurationVar(&o.pause, "pause", 400*time.Millisecond, "the quiet time before a new session")
	var names []string
	for _, section := range sections {
		names = append(names, section.name)
	}
	only := flag.String("only", ".", "a regular expression that picks among "+strings.Join(names, ", "))
	chart := flag.String("chart", "", "a file to write the ratios to, as SVG")
	limit := flag.Duration("timeout", time.Hour*patience(), "the limit on the whole run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(ctx, *limit)
	err := run(ctx, o, *only, *chart)
	cancel()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bulkhead-bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, only, chart string) error {
	picked, err := regexp.Compile(only)
	if err == nil {
		o.root, err = filepath.Abs(o.root)
	}
	if err != nil {
		return err
	}
	if o.rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	r := &report{to: os.Stdout, noTargets: emulated()}
	r.say("Driver %s, %d CPUs, %d rounds", o.driver, runtime.NumCPU(), o.rounds)
	if emulated() {
		r.say("EMULATED host: these are not the times of any real one, and no target applies.")
	}
	for _, section := range sections {
		if picked.MatchString(section.name) && (section.emulable || !emulated()) && ctx.Err() == nil {
			b := &bench{options: o, report: r}
			if failed := errors.Join(section.run(b, ctx), b.cleanup.Run()); failed != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", section.name, failed))
			}
		}
	}
	if chart != "" {
		err = errors.Join(err, os.WriteFile(chart, drawChart(r.verdicts), 0o644))
	}
	return errors.Join(err, r.summary())
}

// emulated reports whether this runs under scripts/on-kvm-host's emulator.
func emulated() bool { return os.Getenv("BULKHEAD_EMULATED") != "" }

// patience multiplies every time limit.
func patience() time.Duration {
	if emulated() {
		return 10
	}
	return 1
}

// interleave gives each contender a turn in each round, in an order that rotates so that nobody
// always follows the same neighbour. Round 0 fills the caches, and is not counted.
func interleave(rounds int, contenders []*contender, turn func(c *contender) error) error {
	for round := range rounds + 1 {
		for i := range contenders {
			c := contenders[(round+i)%len(contenders)]
			if err := turn(c); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			if round == 0 {
				c.times = nil
			}
		}
	}
	return nil
}
