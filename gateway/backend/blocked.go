package backend

import (
	"strings"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/runtime/sandbox"
)

// A server can report a blocked host only as some network error, or not at all while it retries.
// So Bulkhead names the host, both to a call that waits and in a call's failure.

const (
	// blockedGrace spares the calls that end soon anyway, such as those whose server was refused its telemetry.
	blockedGrace  = time.Second
	maxNamedHosts = 5
	// blockedProgress is above what a call reports while it waits for approval, and below what a server would.
	blockedProgress = "1e-3"
)

// blockedNote is "" unless the job's sandbox was refused a host during it.
func (j *job) blockedNote() string {
	j.relay.jobs.mu.Lock()
	l, crowded := j.link, j.crowded
	j.relay.jobs.mu.Unlock()
	// In a crowd, the host may be another caller's business.
	if l == nil || crowded || j.method != mcp.CallTool {
		return ""
	}
	denials := l.conn.DeniedSince(j.began)
	var reasons []sandbox.Refusal
	hosts := map[sandbox.Refusal][]string{}
	for _, d := range denials[:min(len(denials), maxNamedHosts)] {
		if hosts[d.Reason] = append(hosts[d.Reason], d.Target); len(hosts[d.Reason]) == 1 {
			reasons = append(reasons, d.Reason)
		}
	}
	var sentences []string
	for _, reason := range reasons {
		sentences = append(sentences, "Bulkhead blocked this server from reaching "+strings.Join(hosts[reason], ", ")+".", reason.Explain())
	}
	return strings.Join(sentences, " ")
}

// NoteBlockedHosts adds to a tool's failure the hosts that its sandbox was refused meanwhile.
func (r *Request) NoteBlockedHosts(reply *jsonrpc.Message) *jsonrpc.Message {
	j := r.sentAs()
	if j == nil || reply == nil {
		return reply
	}
	// Looking for a note comes first, since it is nearly always cheaper than reading the result.
	if note := j.blockedNote(); note != "" && (reply.Error != nil || mcp.IsToolError(reply.Result)) {
		return reply.WithNote(note)
	}
	return reply
}

// refused hears that the sandbox was refused a host. It doesn't block.
func (l *link) refused() {
	if !l.telling.Swap(true) {
		time.AfterFunc(blockedGrace, func() {
			l.telling.Store(false)
			l.sandbox.relay.tellBlocked(l)
		})
	}
}

// tellBlocked sends each waiting call a warning and, if its client asked for that, progress.
// They take the way of the server's own, so that levels and data rules apply.
func (rl *relay) tellBlocked(l *link) {
	rl.jobs.mu.Lock()
	waiting := append([]*job(nil), rl.jobs.open...)
	rl.jobs.mu.Unlock()
	for _, j := range waiting {
		note, r := j.blockedNote(), j.current()
		rl.jobs.mu.Lock()
		news, first := note != j.told, j.told == "" && !j.progressed
		j.told = note
		rl.jobs.mu.Unlock()
		if r == nil || note == "" || !news {
			continue
		}
		rl.receive(l, jsonrpc.NewNotification(mcp.Log, rawjson.Set(rawjson.Value(`{"level":"warning","logger":"bulkhead"}`), rawjson.Quote(note), "data")))
		// Progress must increase, so there is none of Bulkhead's after any other.
		if token := r.work.Params.Get("_meta", "progressToken"); token != nil && first {
			params := rawjson.Object{}.Set(token, "progressToken").Set(rawjson.Value(blockedProgress), "progress").Set(rawjson.Quote(note), "message")
			if m, refusal := rl.screen(true, jsonrpc.NewNotification(mcp.Progress, params.Value())); refusal == nil {
				r.Caller.Deliver("", m)
			}
		}
	}
}
