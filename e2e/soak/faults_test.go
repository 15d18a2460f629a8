package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/inorder"
	"bulkhead/runtime/runtimetest"
	"bulkhead/sandboxes"
	"bulkhead/servers/spec"
)

// fault does harm under load, and returns once the cause is gone.
type fault struct {
	name   string
	kills  victim
	inject func(*rig)
}

// victim is the process whose death cuts short the calls in flight.
type victim int

const (
	nobody victim = iota
	bulkhead
	aSandbox
)

var faults = []fault{
	{"kill mid-build", bulkhead, func(r *rig) { r.killDuringBuild(r.building) }},
	{"kill mid-bake", bulkhead, func(r *rig) {
		r.killDuringBuild(func(*team) bool { return count(r.running.DataDir+"/snapshots/baking-*") > 0 })
	}},
	{"kill mid-restore", bulkhead, (*rig).killDuringRestore},
	{"kill mid-sleep", bulkhead, (*rig).killDuringSleep},
	{"a killed sandbox", aSandbox, (*rig).killSandbox},
	{"a killed front", bulkhead, func(r *rig) { r.keepingSandboxes(instance.Front, syscall.SIGKILL) }},
	{"a replaced front", nobody, func(r *rig) { r.keepingSandboxes(instance.Front, syscall.SIGUSR2) }},
	{"a killed egress process", nobody, func(r *rig) { r.keepingSandboxes(instance.Egress, syscall.SIGKILL) }},
	{"a killed worker", aSandbox, func(r *rig) { r.Must(r.running.Restart(r.Context(), instance.Worker, syscall.SIGKILL)) }},
	{"a PostgreSQL restart", nobody, (*rig).stopPostgres},
	{"a full disk", nobody, (*rig).fillDisk},
	{"a corrupted snapshot", nobody, (*rig).corruptSnapshot},
	{"clients that stall or vanish", nobody, (*rig).abandon},
	{"a failed wake", nobody, (*rig).failWake},
	{"a flood", nobody, (*rig).flood},
	{"memory pressure", nobody, (*rig).squeeze},
}

// watchFor polls tightly, since the moments that it is after last milliseconds.
func (r *rig) watchFor(what string, seen func() bool) {
	for ctx := r.Context(); !seen(); time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			r.Must(errors.New("never saw " + what))
		}
	}
}

func (r *rig) building(tm *team) bool {
	return harness.Logs(r.T, tm.Tenant, "new").Build.Text != ""
}

func (r *rig) killDuringBuild(reached func(*team) bool) {
	tm := r.anyTeam()
	harness.Do(r.T, tm.Tenant, http.MethodPost, "/servers", r.definition(tm, "new", spec.IsolationSession), nil)
	r.watchFor("the build", func() bool { return reached(tm) })
	r.moment(150 * time.Millisecond)
	r.restart()
	harness.Await(r.T, tm.Tenant, "new", spec.Ready)
	if got := harness.CallGo(r.T, tm.MCPURL("new"), tm.Key, "echo", map[string]any{"id": "built"}); got != "built" {
		r.T.Errorf("the resumed build answers %q", got)
	}
	harness.Do(r.T, tm.Tenant, http.MethodDelete, "/servers/new", nil, nil)
}

func (r *rig) killDuringRestore() {
	tm, ctx := r.teams[0], r.Context()
	var opening sync.WaitGroup
	for range 2 {
		opening.Go(func() {
			if session, err := instance.Open(ctx, tm.MCPURL("work"), tm.Key); err == nil {
				_, _ = session.Ask(ctx, "witness/anything", "{}") // Only a sandbox can answer it, and it is not billed.
			}
		})
	}
	// A machine has a spec from the start of its restore, and a pid from the end.
	r.watchFor("a restore", func() bool { return count(r.self.RunDir()+"/m/*/config.json") > count(r.self.RunDir()+"/m/*/pid") })
	r.moment(30 * time.Millisecond)
	r.restart()
	opening.Wait()
}

func (r *rig) killDuringSleep() {
	states := r.running.DataDir + "/sleeping/*/*"
	before := count(states)
	victim := r.remembering(r.teams[0], "drowsy")
	r.watchFor("a sleep", func() bool { return count(states) > before })
	r.moment(100 * time.Millisecond)
	r.restart()
	got, err := victim.Call(r.Context(), "recall", "{}")
	if failure, clean := errors.AsType[*instance.Failure](err); got != "drowsy" && (!clean || failure.Status != http.StatusNotFound) {
		r.T.Errorf("a session that was falling asleep neither woke nor is gone: %q, %v", got, err)
	}
	_ = victim.Close(r.Context())
}

// keepingSandboxes ends a role, which must cost no session the memory of its awake sandbox.
func (r *rig) keepingSandboxes(role string, signal syscall.Signal) {
	tm, text := r.anyTeam(), fmt.Sprint("round ", r.Round)
	session, err := instance.Open(r.Context(), tm.MCPURL("work"), tm.Key)
	r.Must(err)
	_, err = session.Call(r.Context(), "remember", `{"text":"`+text+`"}`)
	r.Must(err)
	r.moment(20 * time.Millisecond)
	r.Must(r.running.Restart(r.Context(), role, signal))
	if got, err := session.Call(r.Context(), "recall", "{}"); got != text {
		r.T.Errorf("after the %s's end, a session recalls %q: %v", role, got, err)
	}
	r.Must(session.Close(r.Context()))
}

func (r *rig) killSandbox() {
	var live struct{ Items []sandboxes.Record }
	harness.Do(r.T, r.anyTeam().Tenant, http.MethodGet, "/servers/work/sandboxes", nil, &live)
	pids := runtimetest.ProcessesOf(live.Items[r.random.IntN(len(live.Items))].ID)
	if len(pids) == 0 {
		r.Must(errors.New("a sandbox at work has no processes"))
	}
	for _, text := range pids {
		pid, _ := strconv.Atoi(text)
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have gone with the one before.
	}
}

func (r *rig) stopPostgres() {
	lock, err := os.ReadFile(filepath.Join(r.running.DataDir, "postgres/postmaster.pid"))
	r.Must(err)
	first, _, _ := strings.Cut(string(lock), "\n")
	pid, err := strconv.Atoi(first)
	r.Must(err)
	// A fast shutdown, an immediate one, and a crash.
	r.Must(syscall.Kill(pid, []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGKILL}[r.random.IntN(3)]))
	r.Eventually(func() error {
		if now, _ := os.ReadFile(filepath.Join(r.running.DataDir, "postgres/postmaster.pid")); len(now) == 0 || strings.HasPrefix(string(now), first+"\n") {
			return errors.New("PostgreSQL has not been started again")
		}
		return r.teams[0].Do(r.Context(), http.MethodGet, "/keys", nil, nil)
	})
}

func (r *rig) fillDisk() {
	victim := r.remembering(r.teams[0], "no room")
	filler, err := os.Create(filepath.Join(r.disk, "filler"))
	r.Must(err)
	// What Bulkhead frees meanwhile is taken too, until after the victim's time to sleep.
	var size int64
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		for step := int64(1 << 30); step >= 4096; {
			if syscall.Fallocate(int(filler.Fd()), 0, size, step) == nil {
				size += step
			} else {
				step /= 8
			}
		}
	}
	r.Must(errors.Join(filler.Close(), os.Remove(filler.Name())))
	r.Eventually(func() error {
		got, err := victim.Call(r.Context(), "recall", "{}")
		if err == nil && got != "no room" {
			r.T.Errorf("a session that could not sleep recalls %q", got)
		}
		return errors.Join(err, r.teams[0].Do(r.Context(), http.MethodGet, "/keys", nil, nil))
	})
	r.Must(victim.Close(r.Context()))
}

// corruptSnapshot damages every baked snapshot: it cuts a file short, or changes a few bytes.
func (r *rig) corruptSnapshot() {
	tm := r.anyTeam()
	files, _ := filepath.Glob(r.running.DataDir + "/snapshots/*/pages.img")
	damaged := 0
	for _, path := range files {
		if strings.HasPrefix(filepath.Base(filepath.Dir(path)), "baking-") {
			continue
		}
		content, err := os.ReadFile(path)
		r.Must(err)
		if len(content) == 0 { // Repeated cuts leave nothing of a snapshot that no one restores.
			continue
		}
		damaged++
		if at := r.random.IntN(len(content)); r.random.IntN(2) == 0 {
			content = content[:at]
		} else {
			content[at] ^= 0xff
		}
		r.Must(errors.Join(os.Remove(path), os.WriteFile(path, content, 0o600)))
	}
	if damaged == 0 {
		r.Must(errors.New("there is no snapshot to corrupt"))
	}
	r.Must(r.remembering(r.teams[0], "rebaked").Close(r.Context()))
	if got := harness.CallGo(r.T, tm.MCPURL("work"), tm.Key, "echo", map[string]any{"id": "rebaked"}); got != "rebaked" {
		r.T.Errorf("after a corrupted snapshot, the server answers %q", got)
	}
}

// abandon has clients stop in the middle of a header, of a body and of a large reply, leave a
// stream open, and hang up on calls. It then resets all their connections.
func (r *rig) abandon() {
	tm := r.anyTeam()
	ctx, vanish := context.WithCancel(r.Context())
	defer vanish()
	session, err := instance.Open(ctx, tm.MCPURL("work"), tm.Key)
	r.Must(err)
	address := strings.TrimPrefix(r.running.URL, "http://")
	head := fmt.Sprintf("POST /mcp/%s/work HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\nContent-Length: 99999\r\n", tm.Slug, address, tm.Key)
	for i := range 40 {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		r.Must(err)
		_, err = io.WriteString(conn, head+[]string{"", "\r\n{"}[i%2])
		r.Must(errors.Join(err, conn.(*net.TCPConn).SetLinger(0)))
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	for method, body := range inorder.Map(map[string]string{http.MethodGet: "", http.MethodPost: instance.Request(900, "tools/call", instance.ToolParams("big", "{}"))}) {
		response, err := session.Send(ctx, method, body)
		r.Must(err)
		defer func() { _ = response.Body.Close() }()
	}
	for i := range 20 {
		short, cancel := context.WithTimeout(ctx, time.Duration(r.random.IntN(5000))*time.Microsecond)
		_, _ = session.Call(short, "work", fmt.Sprintf(`{"id":"%d-left-%d"}`, r.Round, i))
		cancel()
	}
}

// failWake damages a sleeping sandbox, so that a call passes policy and reaches no server.
func (r *rig) failWake() {
	tm, pattern := r.teams[0], r.running.DataDir+"/sleeping/*/*/state"
	others, _ := filepath.Glob(pattern)
	victim := r.remembering(tm, "doomed")
	r.Eventually(func() error {
		var live struct{ Items []struct{ State string } }
		harness.Do(r.T, tm.Tenant, http.MethodGet, "/servers/sleepy/sandboxes", nil, &live)
		if states := fmt.Sprint(live.Items); states != "[{asleep} {asleep}]" {
			return errors.New("the sleeper and the victim are " + states)
		}
		return nil
	})
	all, _ := filepath.Glob(pattern)
	for _, path := range all {
		if !slices.Contains(others, path) {
			r.Must(os.Truncate(path, 100))
		}
	}
	if got, err := victim.Call(r.Context(), "recall", "{}"); err == nil {
		r.T.Errorf("a damaged sandbox woke, and recalls %q", got)
	}
	_ = victim.Close(r.Context()) // It may have ended with its sandbox.
}

func (r *rig) flood() {
	tm := r.anyTeam()
	session, err := instance.Open(r.Context(), tm.MCPURL("work"), tm.Key)
	r.Must(err)
	for _, kind := range []string{"stdout", "stderr", "notifications"} {
		if got, err := session.Call(r.Context(), "flood", `{"kind":"`+kind+`","ms":300}`); got != "done" {
			r.T.Errorf("a call that floods %s got %q, %v", kind, got, err)
		}
	}
	r.Must(session.Close(r.Context()))
}
