// Package drill keeps a cluster under load from the official MCP clients while a test injects faults. After each
// it checks that no answered call was lost, run twice or billed twice, that the audit chains verify, that
// sessions kept their memory, and that a data folder never went back in time.
package drill

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/witness"
	"bulkhead/sandboxes"
	"bulkhead/servers/spec"
)

var picked = flag.String("faults", ".", "a regular expression that picks the faults")

// patience bounds each wait, so that a fault that is never got over fails soon.
const patience = 90 * time.Second

// Harm is the most that a fault may cost.
type Harm int

// Each includes those before it.
const (
	// Nothing is for what is done in good order: no call fails.
	Nothing Harm = iota
	// Calls may fail while it lasts.
	Calls
	// AwakeSandboxes may end, and their callers are told.
	AwakeSandboxes
)

// Drill is some tenants of one cluster, and what their clients know.
type Drill struct {
	Teams []*Team

	t       *testing.T
	command func(args ...string) (string, error)
	round   int
	harm    Harm
	load    *load
	// counted is the data folder's highest count so far.
	counted int
}

// Team is a tenant, with a session that sleeps through every fault.
type Team struct {
	*instance.Tenant
	books   *witness.Books
	sleeper *instance.Light
	// noted is what the sleeper remembers.
	noted string
}

// New adds the tenants and their servers. command runs bulkhead as the operator, and url is where the fronts are.
func New(t *testing.T, w *witness.Witness, url string, command func(args ...string) (string, error)) *Drill {
	d := &Drill{t: t, command: command}
	for _, isolation := range []string{spec.IsolationSession, spec.IsolationKey} {
		slug := "by-" + isolation
		printed, err := command("admin", "create-tenant", slug)
		d.must(err)
		tenant, err := instance.ParseTenant(url, printed)
		d.must(err)
		tm := &Team{Tenant: tenant, books: w.Books(tenant)}
		d.Teams = append(d.Teams, tm)
		sleepy := w.Definition(slug, "sleepy", spec.IsolationSession)
		sleepy.Timeouts.SleepSeconds = 1
		harness.Add(t, tenant, sleepy)
		harness.Add(t, tenant, w.Definition(slug, "work", isolation))
		tm.sleeper = d.remembering(tm, "sleepy", "")
	}
	notes := w.Definition(d.Teams[1].Slug, "notes", spec.IsolationTenant)
	notes.Data = &spec.Data{SizeMB: 16}
	harness.Add(t, d.Teams[1].Tenant, notes)
	return d
}

func (d *Drill) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatalf("round %d: %v", d.round, err)
	}
}

func (d *Drill) ctx() context.Context {
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	d.t.Cleanup(cancel)
	return ctx
}

func (d *Drill) eventually(check func() error) {
	d.t.Helper()
	var last error
	if instance.Until(d.ctx(), func() (bool, error) { last = check(); return last == nil, nil }) != nil {
		d.must(last)
	}
}

func (d *Drill) remembering(tm *Team, server, text string) *instance.Light {
	d.t.Helper()
	session, err := instance.Open(d.ctx(), tm.MCPURL(server), tm.Key)
	d.must(err)
	_, err = session.Call(d.ctx(), "remember", `{"text":"`+text+`"}`)
	d.must(err)
	return session
}

// Run injects one fault under load. inject returns once the cause is gone.
func (d *Drill) Run(name string, harm Harm, inject func()) {
	d.t.Helper()
	if !regexp.MustCompile(*picked).MatchString(name) {
		return
	}
	d.round, d.harm = d.round+1, harm
	began := time.Now()
	awake := []*instance.Light{d.remembering(d.Teams[0], "work", name), d.remembering(d.Teams[0], "work", name)}
	d.awaitSleep()
	d.load = d.startLoad()
	d.awaitAnswers(d.load.clients)
	inject()
	d.awaitAnswers(d.load.clients)
	failures, pause := d.load.stop()
	if harm == Nothing && len(failures) > 0 {
		d.t.Errorf("%d calls failed, the first with: %v", len(failures), failures[0])
	}
	for _, session := range awake {
		got, err := session.Call(d.ctx(), "recall", "{}")
		if _, told := errors.AsType[*instance.Failure](err); got != name && (harm < AwakeSandboxes || !told) {
			d.t.Errorf("a session that was awake recalls %q: %v", got, err)
		}
		_ = session.Close(d.ctx()) // It may have ended.
	}
	d.WakeSleepers()
	other := []harness.Client{harness.CallTypeScript, harness.CallPython}[d.round%2]
	if got := other(d.t, d.Teams[1].MCPURL("work"), d.Teams[1].Key, "echo", map[string]any{"id": "hello"}); d.withoutNotice(got) != "hello" {
		d.t.Errorf("another client got %q", got)
	}
	d.checkBooks(harm)
	if d.t.Failed() {
		d.t.Fatalf("round %d: %s", d.round, name)
	}
	d.t.Logf("%s: %d calls failed, the longest pause was %.1f s, %d answered calls so far, %.0f s", name, len(failures), pause.Seconds(), d.Teams[0].books.Checked()+d.Teams[1].books.Checked(), time.Since(began).Seconds())
}

// withoutNotice takes from a reply the words that tell of a lost sandbox, if the fault may have cost one.
func (d *Drill) withoutNotice(reply string) string {
	if own, notice, _ := strings.Cut(reply, "Bulkhead gave this call to a new sandbox"); d.harm == AwakeSandboxes && strings.Contains(notice, "worker that ran it was lost") {
		return own
	}
	return reply
}

// AwaitService is for a fault that still lasts. It returns when all clients get answers but that of the data folder, whose worker may be away.
func (d *Drill) AwaitService() {
	d.t.Helper()
	d.awaitAnswers(d.load.clients[1:])
}

// WakeSleepers checks what they remember, and has them remember something else.
func (d *Drill) WakeSleepers() {
	d.t.Helper()
	for _, tm := range d.Teams {
		if got, err := tm.sleeper.Call(d.ctx(), "recall", "{}"); got != tm.noted || err != nil {
			d.must(errors.Join(fmt.Errorf("a sleeping session recalls %q, want %q", got, tm.noted), err))
		}
		tm.noted += "z"
		_, err := tm.sleeper.Call(d.ctx(), "remember", `{"text":"`+tm.noted+`"}`)
		d.must(err)
	}
}

func (d *Drill) awaitSleep() {
	d.t.Helper()
	for _, tm := range d.Teams {
		d.eventually(func() error {
			var live struct{ Items []sandboxes.Record }
			if err := tm.Do(d.ctx(), http.MethodGet, "/servers/sleepy/sandboxes", nil, &live); err != nil || len(live.Items) != 1 || live.Items[0].State != sandboxes.Asleep {
				return errors.Join(err, fmt.Errorf("the sleeper's server has %+v", live.Items))
			}
			return nil
		})
	}
}

func (d *Drill) checkBooks(harm Harm) {
	d.t.Helper()
	// A fault cuts short one call of each client at most.
	slack := map[Harm]witness.Slack{Calls: {Unbilled: mostClients}, AwakeSandboxes: {Unbilled: mostClients, Unheard: mostClients}}[harm]
	for _, tm := range d.Teams {
		d.eventually(func() error { return tm.books.CheckTrail(d.ctx()) })
		d.eventually(func() error { return tm.books.CheckBill(d.ctx(), slack) })
	}
	if printed, err := d.command("audit", "verify"); err != nil || strings.Count(printed, ": ok") != len(d.Teams) {
		d.t.Errorf("audit verify: %v\n%s", err, printed)
	}
}
