package catalog

import (
	"fmt"

	"bulkhead/runtime/sandbox"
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

func (s *Service) tell(tenantID, kind, server, format string, args ...any) {
	if s.config.Notify != nil {
		s.config.Notify(tenantID, Notice{Kind: kind, Server: server, Text: fmt.Sprintf(format, args...)})
	}
}

func (s *Service) egressEvent(event sandbox.EgressEvent) {
	s.traffic.record(event)
	if event.Refusal == "" || s.config.OnDenied == nil {
		return
	}
	if name, found := s.names.Load(serverKey{event.Tenant, event.Owner}); found {
		s.config.OnDenied(event.Tenant, name.(string), event.Sandbox, event.Target, string(event.Refusal))
	}
}
