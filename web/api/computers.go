package api

import (
	"net/http"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/servers"
	"bulkhead/servers/inventory"
	"bulkhead/web/visit"
)

const maxReportBytes = 256 << 10

// Computers takes the reports of bulkhead import --discover.
type Computers struct{ inventory *servers.Inventory }

func (h Computers) postReport(v *visit.Visit) error {
	if v.Grant.Token != nil && !v.Grant.IsLogin() {
		return fault.New(fault.Forbidden, "key_required", "This is a token, which can only call MCP servers. A report needs a key, or bulkhead login.")
	}
	var report struct {
		Name    string               `json:"name"`
		Servers []inventory.Sighting `json:"servers"`
	}
	if err := ReadObject(v, maxReportBytes, &report, map[string]string{"name": "a string", "servers": "a list of servers, as the OpenAPI document describes them"}); err != nil {
		return err
	}
	if report.Servers == nil {
		return fault.BadField("servers", "A report needs a list of servers. An empty one deletes it.")
	}
	v.Received, v.ChangeDetail = nil, plaintext.Count(len(report.Servers), "server")+" on "+inventory.Tidy(report.Name)
	v.Status(http.StatusNoContent)
	return h.inventory.Computers.Report(v.Context(), v.TenantID(), v.Key, report.Name, report.Servers)
}
