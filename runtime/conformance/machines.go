package conformance

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/host"
	"bulkhead/runtime/network"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
)

// rig drives a driver directly, for the rules that no pool exercises.
type rig struct {
	instance host.Instance
	site     *driverkit.Site
	driver   sandbox.Driver
	network  *network.Tenant
	spec     sandbox.Spec
	made     int
}

type running struct {
	sandbox.Machine
	*guest.Client
}

func (s Suite) rig(t *testing.T) *rig {
	instance, images := runtimetest.NewInstance(t)
	r := &rig{instance: instance, spec: sandbox.Spec{System: images.System, Layers: []string{images.Base}, Limits: runtimetest.Limits}}
	r.site = must(driverkit.Open(instance))(t)
	r.driver = must(s.Open(t, r.site))(t)
	r.network = must(network.NewTenant(&network.Addresses{FirstUID: r.driver.Info().FirstUID}))(t)
	t.Cleanup(func() {
		check(t, r.driver.Close())
		check(t, r.site.Close())
		check(t, r.network.Close())
		if left := runtimetest.Leftovers(instance); len(left) > 0 {
			t.Errorf("left on the host: %v", left)
		}
	})
	return r
}

// start boots a machine, or restores the snapshot if one is named.
func (r *rig) start(t *testing.T, snapshot string) running {
	t.Helper()
	link := must(r.network.NewLink(r.driver.Info().Link))(t)
	t.Cleanup(func() { check(t, link.Close()) })
	r.made++
	machine := must(r.driver.New(t.Context(), "m"+strconv.Itoa(r.made), link.Link))(t)
	t.Cleanup(func() { check(t, machine.Destroy()) })
	m := running{machine, guest.NewClient(machine.Dial)}
	if snapshot == "" {
		check(t, m.Boot(t.Context(), r.spec))
		check(t, m.Setup(t.Context(), r.spec))
	} else {
		check(t, m.Restore(t.Context(), r.spec, snapshot))
	}
	check(t, m.Refresh(t.Context(), link.Link))
	return m
}

// runningSnapshot is what sleep and fork rely on.
func (s Suite) runningSnapshot(t *testing.T) {
	r := s.rig(t)
	m := r.start(t, "")
	check(t, m.Start(t.Context(), sandbox.Process{Argv: []string{"sh", "-c", `n=0; while read -r line; do n=$((n+1)); echo "$n $line"; done`}}, guest.StartOptions{}))
	server := guest.NewServer(m.Client, m.Stdio)
	check(t, server.Attach(t.Context()))
	c := talk(server.Stdio())

	const cycles = 5
	for cycle := 1; cycle <= cycles; cycle++ {
		sh(t, m, fmt.Sprintf("echo %d >>log", cycle))
		if got, want := c.ask(t, "answered"), fmt.Sprint(2*cycle-1, " answered"); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		must(fmt.Fprintln(c, "in flight"))(t)
		dir := filepath.Join(r.instance.DataDir, "snapshot"+strconv.Itoa(cycle))
		check(t, os.Mkdir(dir, 0o700))
		check(t, server.Detach(t.Context()))
		check(t, m.Quiesce(t.Context()))
		check(t, m.Snapshot(t.Context(), dir))

		// The source runs on, and what it does next stays out of the snapshot.
		inFlight := fmt.Sprint(2*cycle, " in flight\n")
		check(t, server.Attach(t.Context()))
		if got := must(c.lines.ReadString('\n'))(t); got != inFlight {
			t.Fatalf("the source sent %q, want %q", got, inFlight)
		}
		sh(t, m, "echo source >>log")
		check(t, m.Destroy())
		<-m.Done()

		// A host that has never met the copy gets the unread answer, once.
		m = r.start(t, dir)
		server = guest.NewServer(m.Client, m.Stdio)
		check(t, server.Attach(t.Context()))
		c = talk(server.Stdio())
		if got := must(c.lines.ReadString('\n'))(t); got != inFlight {
			t.Fatalf("the copy sent %q, want %q", got, inFlight)
		}
	}
	expect(t, m, "echo $(cat log)", "1 2 3 4 5")
}

// stdioAcrossDetaches lets go of a server while bytes are on their way in both directions.
func (s Suite) stdioAcrossDetaches(t *testing.T) {
	m := s.rig(t).start(t, "")
	// It is more than the pipes and the sockets hold, and leaves a process behind that has them open.
	sent := make([]byte, 4<<20+17)
	must(rand.NewChaCha8([32]byte{}).Read(sent))(t)
	check(t, m.Start(t.Context(), sandbox.Process{Argv: []string{"sh", "-c", fmt.Sprint("sleep 3600 & head -c ", len(sent))}}, guest.StartOptions{}))
	server := guest.NewServer(m.Client, m.Stdio)
	check(t, server.Attach(t.Context()))
	wrote := make(chan error, 1)
	go func() {
		_, err := server.Stdio().Write(sent)
		wrote <- err
	}()
	var got bytes.Buffer
	for _, size := range []int64{0, 1, 0, 4097, 1 << 20, 0, 1 << 20, 1 << 20} {
		must(io.CopyN(&got, server.Stdio(), size))(t)
		check(t, server.Detach(t.Context()))
		check(t, server.Attach(t.Context()))
	}
	must(io.Copy(&got, server.Stdio()))(t)
	if check(t, <-wrote); !bytes.Equal(got.Bytes(), sent) {
		t.Errorf("sent %d bytes, and got %d back, or others", len(sent), got.Len())
	}
	<-server.Exited()
}

// freeze is what admission by real use relies on.
func (s Suite) freeze(t *testing.T) {
	const takenMB = 64
	m := s.rig(t).start(t, "")
	before := m.UsedMB()
	script := fmt.Sprintf(`$| = 1; while (<STDIN>) { push @kept, "x" x 2**20 for 1..%d; print scalar(@kept), "\n" }`, takenMB)
	check(t, m.Start(t.Context(), sandbox.Process{Argv: []string{"perl", "-e", script}}, guest.StartOptions{}))
	server := guest.NewServer(m.Client, m.Stdio)
	check(t, server.Attach(t.Context()))
	c := talk(server.Stdio())
	c.ask(t, "grow")
	grown := m.UsedMB()
	if grown < before+takenMB*3/4 || grown > before+2*takenMB {
		t.Errorf("it took %d MB, and went from %d to %d", takenMB, before, grown)
	}

	check(t, m.Freeze(true))
	must(fmt.Fprintln(c, "grow"))(t)
	time.Sleep(time.Second) // Nothing tells that it has not run.
	if now := m.UsedMB(); now > grown+takenMB/4 {
		t.Errorf("while frozen, it went from %d MB to %d", grown, now)
	}
	check(t, m.Freeze(false))
	if got := must(c.lines.ReadString('\n'))(t); got != fmt.Sprintln(2*takenMB) {
		t.Errorf("after the thaw it has %q", got)
	}

	check(t, m.Freeze(true))
	check(t, m.Destroy())
}

// reclaim is invariant 11.
func (s Suite) reclaim(t *testing.T) {
	crashed, other := s.rig(t), s.rig(t)
	orphan, bystander := crashed.start(t, ""), other.start(t, "")
	if len(runtimetest.Processes(crashed.instance)) == 0 {
		t.Fatal("the sandbox's processes are not in its instance's cgroup")
	}
	check(t, orphan.Freeze(true)) // It was waiting for memory.
	reopened := must(driverkit.Open(crashed.instance))(t)
	<-orphan.Done()
	if left := runtimetest.Processes(crashed.instance); len(left) > 0 {
		t.Errorf("opening the site left the processes %v", left)
	}
	check(t, reopened.Close())
	if left := runtimetest.Leftovers(crashed.instance); len(left) > 0 {
		t.Errorf("left on the host: %v", left)
	}
	expect(t, bystander, "echo alive", "alive")
}
