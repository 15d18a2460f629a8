// Command bulkhead-bench times a new MCP session to its first tool result, in
// Bulkhead and in supergateway, which starts the same server with no sandbox.
// It then prints each step of a cold boot and of a restore, a copy's memory, and the
// times of the sandbox API.
// It exits with status 1 if a reply is wrong or a target is missed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"bulkhead/e2e/instance"
	"bulkhead/internal/undo"
)

// revision is fixed so that no contender pays for a client's probing.
const revision = "2025-11-25"

// contender is one way to reach the server.
type contender struct {
	name, url, key string
	// target is the most that its median may be, as a share of the peer's.
	target float64
	// prepare waits until it is ready for a session. verify checks, after the
	// sessions, that they took the path being measured.
	prepare func(context.Context) error
	verify  func(ctx context.Context, sessions int) error
	times   []time.Duration
}

type options struct {
	root, driver string
	rounds       int
	pause        time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.root, "root", ".", "the checkout, with bin/ built and e2e/clients installed")
	flag.StringVar(&o.driver, "driver", "gvisor", "the sandbox driver")
	flag.IntVar(&o.rounds, "rounds", 20, "timed sessions for each contender")
	flag.DurationVar(&o.pause, "pause", 400*time.Millisecond, "how long a session stays open, and the quiet time after it")
	limit := flag.Duration("timeout", 20*time.Minute*patience(), "the limit on the whole run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(ctx, *limit)
	err := run(ctx, o)
	cancel()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bulkhead-bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) (err error) {
	if o.rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	var cleanup undo.Stack
	defer func() { err = errors.Join(err, cleanup.Run()) }()
	server, err := chooseSubject(o.root)
	if err != nil {
		return err
	}
	peer, err := startSupergateway(ctx, o.root, server, &cleanup)
	if err != nil {
		return err
	}
	ours, running, err := startBulkhead(ctx, o, server, &cleanup)
	if err != nil {
		return err
	}
	contenders := append([]*contender{peer}, ours...)

	fmt.Fprintf(os.Stderr, "Timing %d rounds\n", o.rounds)
	// Round 0 fills the host's caches and is not counted. The order rotates, so
	// that nobody always follows the same neighbour.
	for round := range o.rounds + 1 {
		for i := range contenders {
			c := contenders[(round+i)%len(contenders)]
			if err := settle(ctx, contenders, o.pause); err != nil {
				return err
			}
			took, err := c.firstResult(ctx, fmt.Sprintf("round %d of %s", round, c.name), o.pause)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			if round > 0 {
				c.times = append(c.times, took)
			}
		}
	}
	for _, c := range ours {
		if err := c.verify(ctx, o.rounds+1); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	fmt.Printf("New session to first tool result: %s, driver %s, %d CPUs, %d rounds\n\n", server.name, o.driver, runtime.NumCPU(), o.rounds)
	if emulated() {
		fmt.Print("EMULATED host: these are not the times of any real one, and no target applies.\n\n")
	}
	missed := report(os.Stdout, peer, ours)
	return errors.Join(missed, reportSteps(ctx, os.Stdout, running), reportMemory(ctx, os.Stdout, running, ours[0]), reportMachines(ctx, os.Stdout, running, o))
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

// settle waits until no contender has work in the background.
func settle(ctx context.Context, contenders []*contender, pause time.Duration) error {
	for _, c := range contenders {
		if c.prepare != nil {
			if err := c.prepare(ctx); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	time.Sleep(pause)
	return ctx.Err()
}

// firstResult times the handshake and one call, and checks the call's result.
func (c *contender) firstResult(ctx context.Context, message string, stay time.Duration) (took time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute*patience())
	defer cancel()
	start := time.Now()
	session, err := instance.Connect(ctx, c.url, c.key, revision, nil)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, session.Close()) }()
	reply, err := instance.Call(ctx, session, "echo", map[string]any{"message": message})
	took = time.Since(start)
	if err == nil && reply != "Echo: "+message {
		err = fmt.Errorf("echo of %q answered %q", message, reply)
	}
	time.Sleep(stay)
	return took, err
}

// percentile returns the nearest rank, in milliseconds.
func (c *contender) percentile(p int) float64 {
	sorted := slices.Sorted(slices.Values(c.times))
	return sorted[(p*len(sorted)+99)/100-1].Seconds() * 1000
}

// report prints the table, and returns an error for each missed target.
func report(to io.Writer, peer *contender, ours []*contender) (missed error) {
	rows := fmt.Sprintf("\tmedian\tp90\tratio\ttarget\n%s\t%.1f ms\t%.1f ms\t\t\n", peer.name, peer.percentile(50), peer.percentile(90))
	for _, c := range ours {
		ratio, verdict := c.percentile(50)/peer.percentile(50), fmt.Sprintf("%g× met", c.target)
		switch {
		case c.target == 0 || emulated():
			verdict = "none"
		case ratio > c.target:
			verdict = fmt.Sprintf("%g× MISSED", c.target)
			missed = errors.Join(missed, fmt.Errorf("%s took %.3f× the time of %s, and the target is %g×", c.name, ratio, peer.name, c.target))
		}
		rows += fmt.Sprintf("%s\t%.1f ms\t%.1f ms\t%.3f×\t%s\n", c.name, c.percentile(50), c.percentile(90), ratio, verdict)
	}
	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	_, err := io.WriteString(table, rows)
	return errors.Join(err, table.Flush(), missed)
}
