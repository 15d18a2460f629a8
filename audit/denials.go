package audit

import (
	"sync"
	"time"
)

const (
	denialWindow = time.Minute
	// maxDistinctDenials bounds the records that one server causes in a window.
	maxDistinctDenials = 100
)

// Denial is a connection or a name that a server was refused.
type Denial struct{ TenantID, Server, Sandbox, Destination, Reason string }

// denials sums up repeats, since a server can cause thousands in a second.
type denials struct {
	mu      sync.Mutex
	windows map[Denial]*window // by tenant and server alone
}

type window struct {
	began time.Time
	// repeats counts what came after the first of each denial.
	repeats map[Denial]int64
	others  int64
}

// Denied records a denial. The first of its kind in a minute is written at once,
// and the rest as one record when that minute is over.
func (t *Trail) Denied(d Denial) {
	server := Denial{TenantID: d.TenantID, Server: d.Server}
	t.denials.mu.Lock()
	defer t.denials.mu.Unlock()
	w := t.denials.windows[server]
	if w == nil {
		w = &window{began: t.config.Now(), repeats: map[Denial]int64{}}
		if t.denials.windows == nil {
			t.denials.windows = map[Denial]*window{}
		}
		t.denials.windows[server] = w
	}
	switch _, seen := w.repeats[d]; {
	case seen:
		w.repeats[d]++
	case len(w.repeats) >= maxDistinctDenials:
		w.others++
	default:
		w.repeats[d] = 0
		t.recordDenial(d, 0)
	}
}

// sumUpDenials ends the windows that began before a time, or with no time all.
func (t *Trail) sumUpDenials(before time.Time) {
	t.denials.mu.Lock()
	defer t.denials.mu.Unlock()
	for server, w := range t.denials.windows {
		if !before.IsZero() && w.began.After(before) {
			continue
		}
		delete(t.denials.windows, server)
		for d, repeats := range w.repeats {
			if repeats > 0 {
				t.recordDenial(d, repeats)
			}
		}
		if w.others > 0 {
			server.Reason = "More destinations than are recorded one by one."
			t.recordDenial(server, w.others)
		}
	}
}

func (t *Trail) recordDenial(d Denial, repeats int64) {
	err := t.Record(Record{
		TenantID: d.TenantID, Kind: Egress, ActorType: ByServer, Actor: d.Server, Server: d.Server, Sandbox: d.Sandbox,
		Tool: d.Destination, Decision: Deny, Outcome: Refused, Detail: d.Reason, Repeats: repeats,
	})
	if err != nil {
		t.config.Log.Error("An egress denial was not added to the audit trail", "error", err)
	}
}
