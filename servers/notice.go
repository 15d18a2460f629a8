package servers

import (
	"fmt"
	"strings"

	"bulkhead/runtime/sandbox"
	"bulkhead/servers/pins"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// The kinds of Notice.
const (
	NoticeQuarantined = "quarantined"
	NoticeFailed      = "failed"
	NoticeBlocked     = "blocked"
	NoticeUnblocked   = "unblocked"
	NoticeChanged     = "definition changed"
)

// Notice is something about a server that its tenant's people should hear of.
type Notice struct {
	Kind   string
	Server string
	// Text is a sentence or two. It may quote the server, so it is shown only as text.
	Text string
	// Occasion, if set, is the same each time that one cause is told.
	Occasion string
}

func (s *Live) tell(tenantID, kind, server, format string, args ...any) {
	if s.notify != nil {
		s.notify(tenantID, Notice{Kind: kind, Server: server, Text: fmt.Sprintf(format, args...)})
	}
}

func (s *Live) egressEvent(event sandbox.EgressEvent) {
	s.traffic.Record(event)
	if event.Refusal == "" || s.onDenied == nil {
		return
	}
	if name, found := s.names.Load([2]string{event.Tenant, event.Owner}); found {
		s.onDenied(event.Tenant, name.(string), event.Sandbox, event.Target, string(event.Refusal))
	}
}

func (s *Live) tellChanged(server store.ServerRow, rows []pins.ItemRow) {
	if len(rows) == 0 {
		return
	}
	fate := "What changed is withheld until a person accepts it on the server's Review page."
	if server.Pinning == spec.PinningReport {
		fate = "Its pinning only reports, so nothing is withheld."
	}
	s.tell(server.TenantID, NoticeChanged, server.Name, "Server %q changed or added %s. %s", server.Name, nameRows(rows), fate)
}

func nameRows(rows []pins.ItemRow) string {
	const shown = 3
	var names []string
	for _, row := range rows[:min(len(rows), shown)] {
		switch row.Kind {
		case pins.KindInstructions, pins.KindProvenance:
			names = append(names, "its "+string(row.Kind))
		default:
			names = append(names, fmt.Sprintf("the %s %.64q", row.Kind, row.Name))
		}
	}
	if len(rows) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(rows)-shown))
	}
	return strings.Join(names, ", ")
}
