// Package drill keeps a cluster under load from the official MCP clients while a test injects faults. After each
// it checks that no answered call was lost, run twice or billed twice, that the audit chains verify, that
// sessions kept their memory, and that a data folder never went back in time.
package drill

import (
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

	harness.Rounds
	command func(args ...string) (string, error)
	// harm is this round's, and earlierHarm that of the round before.
	harm, earlierHarm Harm
	load              *load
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
	d := &Drill{Rounds: harness.Rounds{T: t}, command: command}
	for _, isolation := range []string{spec.IsolationSession, spec.IsolationKey} {
		slug := "by-" + isolation
		printed, err := command("admin", "create-tenant", slug)
		d.Must(err)
		tenant, err := instance.ParseTenant(url, printed)
		d.Must(err)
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

func (d *Drill) remembering(tm *Team, server, text string) *instance.Light {
	d.T.Helper()
	session, err := instance.Open(d.Context(), tm.MCPURL(server), tm.Key)
	d.Must(err)
	_, err = session.Call(d.Context(), "remember", `{"text":"`+text+`"}`)
	d.Must(err)
	return session
}

// Run injects one fault under load. inject returns once the cause is gone.
func (d *Drill) Run(name string, harm Harm, inject func()) {
	d.T.Helper()
	if !regexp.MustCompile(*picked).MatchString(name) {
		return
	}
	d.Round, d.earlierHarm, d.harm = d.Round+1, d.harm, harm
	began := time.Now()
	awake := []*instance.Light{d.remembering(d.Teams[0], "work", name), d.remembering(d.Teams[0], "work", name)}
	d.awaitSleep()
	d.load = d.startLoad()
	d.awaitAnswers(d.load.clients)
	inject()
	d.awaitAnswers(d.load.clients)
	failures, pause := d.load.stop()
	if harm == Nothing && len(failures) > 0 {
		d.T.Errorf("%d calls failed, the first with: %v", len(failures), failures[0])
	}
	for _, session := range awake {
		got, err := session.Call(d.Context(), "recall", "{}")
		if _, told := errors.AsType[*instance.Failure](err); got != name && (harm < AwakeSandboxes || !told) {
			d.T.Errorf("a session that was awake recalls %q: %v", got, err)
		}
		_ = session.Close(d.Context()) // It may have ended.
	}
	d.WakeSleepers()
	// These take turns, so one that is known by its name hears of a loss in the round after it.
	other := []harness.Client{harness.CallTypeScript, harness.CallPython}[d.Round%2]
	if got := other(d.T, d.Teams[1].MCPURL("work"), d.Teams[1].Key, "echo", map[string]any{"id": "hello"}); withoutNotice(got, max(harm, d.earlierHarm)) != "hello" {
		d.T.Errorf("another client got %q", got)
	}
	d.checkBooks(harm)
	if d.T.Failed() {
		d.T.Fatalf("round %d: %s", d.Round, name)
	}
	d.T.Logf("%s: %d calls failed, the longest pause was %.1f s, %d answered calls so far, %.0f s", name, len(failures), pause.Seconds(), d.Teams[0].books.Checked()+d.Teams[1].books.Checked(), time.Since(began).Seconds())
}

// withoutNotice takes from a reply the words that tell of a lost sandbox, if the fault may have cost one.
func withoutNotice(reply string, harm Harm) string {
	if own, notice, _ := strings.Cut(reply, "Bulkhead gave this call to a new sandbox"); harm == AwakeSandboxes && strings.Contains(notice, "worker that ran it was lost") {
		return own
	}
	return reply
}

// AwaitService is for a fault that still lasts. It returns when all clients get answers but that of the data folder, whose worker may be away.
func (d *Drill) AwaitService() {
	d.T.Helper()
	d.awaitAnswers(d.load.clients[1:])
}

// WakeSleepers checks what they remember, and has them remember something else.
func (d *Drill) WakeSleepers() {
	d.T.Helper()
	for _, tm := range d.Teams {
		if got, err := tm.sleeper.Call(d.Context(), "recall", "{}"); got != tm.noted || err != nil {
			d.Must(errors.Join(fmt.Errorf("a sleeping session recalls %q, want %q", got, tm.noted), err))
		}
		tm.noted += "z"
		_, err := tm.sleeper.Call(d.Context(), "remember", `{"text":"`+tm.noted+`"}`)
		d.Must(err)
	}
}

func (d *Drill) awaitSleep() {
	d.T.Helper()
	for _, tm := range d.Teams {
		d.Eventually(func() error {
			var live struct{ Items []sandboxes.Record }
			if err := tm.Do(d.Context(), http.MethodGet, "/servers/sleepy/sandboxes", nil, &live); err != nil || len(live.Items) != 1 || live.Items[0].State != sandboxes.Asleep {
				return errors.Join(err, fmt.Errorf("the sleeper's server has %+v", live.Items))
			}
			return nil
		})
	}
}

func (d *Drill) checkBooks(harm Harm) {
	d.T.Helper()
	// A fault cuts short one call of each client at most.
	slack := map[Harm]witness.Slack{Calls: {Unbilled: mostClients}, AwakeSandboxes: {Unbilled: mostClients, Unheard: mostClients}}[harm]
	for _, tm := range d.Teams {
		d.Eventually(func() error { return tm.books.CheckTrail(d.Context()) })
		d.Eventually(func() error { return tm.books.CheckBill(d.Context(), slack) })
	}
	if !d.IsAuditDue() {
		return
	}
	if printed, err := d.command("audit", "verify"); err != nil || strings.Count(printed, ": ok") != len(d.Teams) {
		d.T.Errorf("audit verify: %v\n%s", err, printed)
	}
}
