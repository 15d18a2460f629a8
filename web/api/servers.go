package api

import (
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/gofiber/fiber/v2"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
	"bulkhead/servers"
	"bulkhead/servers/spec"
	"bulkhead/servers/traffic"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// ServerReply is a server with its URLs.
type ServerReply struct {
	servers.Server
	// URL is whichever of the other two is more likely to work for the caller.
	URL     string `json:"mcp_url"`
	HostURL string `json:"mcp_host_url"`
	PathURL string `json:"mcp_path_url"`
	// FromCatalog is set only in the reply that adds the server.
	FromCatalog string `json:"from_catalog,omitempty"`
	// SharedSandboxes counts those that a new version replaces.
	SharedSandboxes int `json:"shared_sandboxes"`
}

// Servers serves a tenant's servers, with their logs, sandboxes and pools.
type Servers struct {
	builds    *servers.Builds
	catalog   *catalog.Catalog
	editor    *servers.Editor
	live      *servers.Live
	reader    *servers.Reader
	sandboxes *sandboxes.Registry
	traffic   *traffic.Totals
}

// NewServers takes its services from cfg.
func NewServers(cfg site.Config) Servers {
	return Servers{cfg.Servers.Builds, cfg.Catalog, cfg.Servers.Editor, cfg.Servers.Live, cfg.Servers.Reader, cfg.Sandboxes, cfg.Servers.Traffic}
}

func (h Servers) describeServer(v *visit.Visit, server servers.Server) ServerReply {
	return h.describeServerAmong(v, server, h.sandboxes.Shared(v.TenantID()))
}

func (h Servers) describeServerAmong(v *visit.Visit, server servers.Server, shared map[string]int) ServerReply {
	server.Tools = OrEmpty(server.Tools)
	reply := ServerReply{Server: server, URL: v.Endpoint(server.Name).URL, SharedSandboxes: shared[server.ID]}
	reply.HostURL, reply.PathURL = v.MCPURLs(server.Name)
	return reply
}

func (h Servers) listServers(v *visit.Visit) error {
	limit, err := pageSize(v)
	if err != nil {
		return err
	}
	servers, next, err := h.reader.List(v.Context(), v.TenantID(), v.Query("cursor"), limit)
	if err != nil {
		return err
	}
	items, shared := make([]ServerReply, len(servers)), h.sandboxes.Shared(v.TenantID())
	for i, server := range servers {
		items[i] = h.describeServerAmong(v, server, shared)
	}
	return sendList(v, items, next)
}

// AddServer adds one with what the catalog knows of its package. given are the fields that its author stated.
func (h Servers) AddServer(v *visit.Visit, def spec.Definition, given []string) (*servers.Server, catalog.Advice, error) {
	known, err := h.catalog.Known(v.Context())
	if err != nil {
		return nil, catalog.Advice{}, err
	}
	advice := known.Complete(&def, given)
	v.ChangeDetail = advice.Applied
	server, err := h.editor.CreateToFit(v.Context(), v.TenantID(), def, given)
	return server, advice, err
}

func (h Servers) createServer(v *visit.Visit) error {
	return v.WithDefinitionBody(func(body []byte) error {
		def, given, err := spec.ReadDefinition(body)
		if err != nil {
			return err
		}
		server, advice, err := h.AddServer(v, def, given)
		if err != nil {
			return err
		}
		reply := h.describeServer(v, *server)
		if reply.FromCatalog = advice.Applied; advice.Warning != "" {
			reply.Warnings = append(reply.Warnings, advice.Warning)
		}
		v.Location(visit.APIPrefix + "/servers/" + server.Name)
		return v.Status(http.StatusAccepted).JSON(reply)
	})
}

func (h Servers) getServer(v *visit.Visit) error {
	files := v.Query("files", "true")
	if files != "true" && files != "false" {
		return fault.BadField("files", "files must be true or false.")
	}
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err == nil && files == "true" {
		server, err = h.WithFiles(v, server)
	}
	if err != nil {
		return err
	}
	if v.StoredCost < visit.HeavyBytes || files == "false" {
		return v.JSON(h.describeServer(v, *server))
	}
	// Large files are written as they are encoded, at the caller's pace, with no "<" made six bytes.
	v.Parsed()
	return json.MarshalWrite(visit.Stream{Visit: v, MediaType: fiber.MIMEApplicationJSON}, h.describeServer(v, *server), jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false))
}

func (h Servers) patchServer(v *visit.Visit) error {
	return v.WithDefinitionBody(func(body []byte) error {
		server, err := h.editor.Patch(v.Context(), v.TenantID(), v.Params("server"), body)
		if err != nil {
			return err
		}
		return v.JSON(h.describeServer(v, *server))
	})
}

func (h Servers) deleteServer(v *visit.Visit) error {
	v.Status(http.StatusNoContent)
	return h.editor.Delete(v.Context(), v.TenantID(), v.Params("server"))
}

func (h Servers) rebuildServer(v *visit.Visit) error {
	server, err := h.editor.Rebuild(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	return v.Status(http.StatusAccepted).JSON(h.describeServer(v, *server))
}

func (h Servers) serverLogs(v *visit.Visit) error {
	offset, err := LogOffset(v)
	if err != nil {
		return err
	}
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	build, err := h.builds.Log(v.Context(), v.TenantID(), server.Name, offset)
	if err != nil {
		return err
	}
	records, err := h.sandboxes.Logs(v.Context(), v.TenantID(), server.ID)
	if err != nil {
		return err
	}
	return v.JSON(fiber.Map{"build": build, "sandboxes": OrEmpty(records)})
}

func (h Servers) dependencies(v *visit.Visit) error {
	return v.Answer(whole(h.reader.Packages(v.Context(), v.TenantID(), v.Params("server"))))
}

func (h Servers) listSandboxes(v *visit.Visit) error {
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	live, err := h.sandboxes.Live(v.Context(), v.TenantID(), server.ID)
	if err != nil {
		return err
	}
	return sendList(v, live, "")
}

func (h Servers) stopSandbox(v *visit.Visit) error {
	v.Status(http.StatusNoContent)
	return h.StopNamedSandbox(v)
}

// StopNamedSandbox stops the route's sandbox, if it belongs to the route's server.
func (h Servers) StopNamedSandbox(v *visit.Visit) error {
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	tenantID, id := v.TenantID(), v.Params("id")
	if record, found := h.sandboxes.Find(tenantID, id); !found || record.ServerID != server.ID {
		return fault.New(fault.NotFound, "sandbox_not_found", "Server %q has no such sandbox running. It may have just ended.", server.Name)
	}
	return h.sandboxes.Stop(v.Context(), tenantID, id)
}

func (h Servers) listPools(v *visit.Visit) error {
	return sendList(v, h.live.Pools(v.TenantID()), "")
}

// WithFiles returns a server with its files, for a handler that LoadsFiles wraps.
func (h Servers) WithFiles(v *visit.Visit, summary *servers.Server) (*servers.Server, error) {
	if !summary.HasFiles() {
		return summary, nil
	}
	if err := v.BeginLargeReply(); err != nil {
		return nil, err
	}
	return h.reader.Get(v.Context(), v.TenantID(), summary.Name)
}

// LoadsFiles wraps a handler that reads its server's files, so that they count as its body does.
func (h Servers) LoadsFiles(handler visit.Handler) visit.Handler {
	return func(v *visit.Visit) error {
		size, err := h.reader.StoredBytes(v.Context(), v.TenantID(), v.Params("server"))
		if err != nil {
			return err
		}
		v.StoredCost = visit.ParsingCost(int(size))
		return handler(v)
	}
}

func (h Servers) egressEvents(v *visit.Visit) error {
	return v.Answer(whole(h.traffic.Of(v.TenantID(), v.Params("server"))))
}
