package conformance

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

func (s Suite) limits(t *testing.T) {
	m, limits := s.runtime(t), runtimetest.Limits
	neighbour := boot(t, m)
	unharmed := func(t *testing.T) {
		t.Helper()
		expect(t, neighbour, "head -c 8M /dev/zero >file && (sleep 0 & sleep 0 & wait) && perl -e 'print length(q(x) x $ARGV[0])' 16000000", "16000000")
	}

	t.Run("disk", func(t *testing.T) {
		box := boot(t, m)
		defer box.Destroy()
		half := limits.DiskMB / 2
		sh(t, box, fmt.Sprintf("head -c %dM /dev/zero >~/first", half))
		refused(t, box, fmt.Sprintf("head -c %dM /dev/zero >/tmp/second", half+1), "No space left")
		unharmed(t)
		expect(t, box, "rm /tmp/second && echo room >/tmp/again && cat /tmp/again", "room")
	})

	t.Run("processes", func(t *testing.T) {
		box := boot(t, m)
		defer box.Destroy()
		// The children stay, so the sandbox is still at its limit afterwards.
		// Perl retries a refused fork every five seconds, unless it is a bare system call.
		const fork = `for (1..1000) { $pid = syscall(57); last if $pid < 0; if (!$pid) { sleep 3600; exit } $n++ } print $n`
		forked := must(strconv.Atoi(sh(t, box, "exec perl -e '"+fork+"'")))(t)
		// gVisor counts the first process towards the agent that started it.
		if forked > limits.Processes || forked < limits.Processes-4 {
			t.Errorf("it forked %d times under a limit of %d", forked, limits.Processes)
		}
		unharmed(t)
		if exit := must(box.Exec(t.Context(), sandbox.Process{Root: true, Argv: []string{"true"}}, nil, nil, nil))(t); !exit.OK() {
			t.Errorf("the agent's own process %s", exit)
		}
	})

	t.Run("memory", func(t *testing.T) {
		template := sandbox.Template{Limits: limits, Runtime: sandbox.Binary, Process: sandbox.Process{Argv: []string{
			"perl", "-e", `$| = 1; while (<STDIN>) { push @kept, "x" x 2**20 for 1..$_; print scalar(@kept), "\n" }`,
		}}}
		hog := must(m.Launch(t.Context(), tenant, template, nodes.For{}))(t)
		c := talk(hog.Stdio())
		if half := strconv.Itoa(limits.MemoryMB / 2); c.ask(t, half) != half {
			t.Fatal("it could not use half of its memory")
		}
		must(fmt.Fprintln(c, limits.MemoryMB))(t)
		if line, err := c.lines.ReadString('\n'); err == nil {
			t.Fatalf("it holds %s MB under a limit of %d", line, limits.MemoryMB)
		}
		<-hog.Done()
		if ended := hog.Ended(); !ended.OutOfMemory {
			t.Errorf("it ended with %q", ended)
		}
		if _, err := hog.Exec(t.Context(), sandbox.Process{Argv: []string{"true"}}, nil, nil, nil); !errors.Is(err, hog.Ended()) {
			t.Errorf("a call after the end gave %v", err)
		}
		unharmed(t)
	})

	t.Run("processor", func(t *testing.T) {
		limits := limits
		limits.CPUs = 0.25
		box := must(m.Boot(t.Context(), tenant, node.Boot{Limits: limits}, sandbox.Egress{}, nodes.For{}))(t)
		defer box.Destroy()
		// A busy host can only lower the share, so this is no test of speed.
		before, start := runtimetest.ProcessorTime(box.Machine()), time.Now()
		sh(t, box, `for i in 1 2; do timeout 2 sh -c 'while :; do :; done' & done; wait`)
		share := float64(runtimetest.ProcessorTime(box.Machine())-before) / float64(time.Since(start))
		if share <= 0 || share > limits.CPUs*1.3 {
			t.Errorf("it used %.2f cores under a limit of %.2f", share, limits.CPUs)
		}
	})
}
