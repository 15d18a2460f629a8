package web

import (
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/gofiber/fiber/v2"

	"bulkhead/catalog"
	"bulkhead/catalog/library"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
)

type serverReply struct {
	catalog.Server
	// URL is whichever of the other two is more likely to work for the caller.
	URL     string `json:"mcp_url"`
	HostURL string `json:"mcp_host_url"`
	PathURL string `json:"mcp_path_url"`
	// FromCatalog is set only in the reply that adds the server.
	FromCatalog string `json:"from_catalog,omitempty"`
	// SharedSandboxes counts those that a new version replaces.
	SharedSandboxes int `json:"shared_sandboxes"`
}

func (s *site) describeServer(v *visit, server catalog.Server) serverReply {
	return s.describeServerAmong(v, server, s.Sandboxes.Shared(v.tenantID()))
}

func (s *site) describeServerAmong(v *visit, server catalog.Server, shared map[string]int) serverReply {
	server.Tools = orEmpty(server.Tools)
	reply := serverReply{Server: server, URL: s.endpoint(v, server.Name).URL, SharedSandboxes: shared[server.ID]}
	reply.HostURL, reply.PathURL = s.mcpURLs(v, server.Name)
	return reply
}

// summary returns the server that the route names, without its files.
func (s *site) summary(c *fiber.Ctx) (*catalog.Server, error) {
	v := visitOf(c)
	return s.Catalog.Summary(v.Context(), v.tenantID(), c.Params("server"))
}

func (s *site) apiListServers(c *fiber.Ctx) error {
	v := visitOf(c)
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	servers, next, err := s.Catalog.List(v.Context(), v.tenantID(), c.Query("cursor"), limit)
	if err != nil {
		return err
	}
	items, shared := make([]serverReply, len(servers)), s.Sandboxes.Shared(v.tenantID())
	for i, server := range servers {
		items[i] = s.describeServerAmong(v, server, shared)
	}
	return sendList(c, items, next)
}

// addServer adds one with what the catalog knows of its package. given are the fields that its author stated.
func (s *site) addServer(v *visit, def catalog.Definition, given []string) (*catalog.Server, library.Advice, error) {
	known, err := s.Library.Known(v.Context())
	if err != nil {
		return nil, library.Advice{}, err
	}
	advice := known.Complete(&def, given)
	v.changeDetail = advice.Applied
	server, err := s.Catalog.CreateToFit(v.Context(), v.tenantID(), def, given)
	return server, advice, err
}

func (s *site) apiCreateServer(c *fiber.Ctx) error {
	v := visitOf(c)
	return s.withDefinitionBody(v, func(body []byte) error {
		def, given, err := catalog.ReadDefinition(body)
		if err != nil {
			return err
		}
		server, advice, err := s.addServer(v, def, given)
		if err != nil {
			return err
		}
		reply := s.describeServer(v, *server)
		if reply.FromCatalog = advice.Applied; advice.Warning != "" {
			reply.Warnings = append(reply.Warnings, advice.Warning)
		}
		c.Location(apiPrefix + "/servers/" + server.Name)
		return c.Status(http.StatusAccepted).JSON(reply)
	})
}

func (s *site) apiGetServer(c *fiber.Ctx) error {
	v := visitOf(c)
	files := c.Query("files", "true")
	if files != "true" && files != "false" {
		return fault.BadField("files", "files must be true or false.")
	}
	server, err := s.summary(c)
	if err == nil && files == "true" {
		server, err = s.withFiles(v, server)
	}
	if err != nil {
		return err
	}
	if v.storedCost < heavyBytes || files == "false" {
		return c.JSON(s.describeServer(v, *server))
	}
	// Large files are written as they are encoded, at the caller's pace, with no "<" made six bytes.
	v.parsed()
	return json.MarshalWrite(stream{c: c, mediaType: fiber.MIMEApplicationJSON}, s.describeServer(v, *server), jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false))
}

func (s *site) apiPatchServer(c *fiber.Ctx) error {
	v := visitOf(c)
	return s.withDefinitionBody(v, func(body []byte) error {
		server, err := s.Catalog.Patch(v.Context(), v.tenantID(), c.Params("server"), body)
		if err != nil {
			return err
		}
		return c.JSON(s.describeServer(v, *server))
	})
}

func (s *site) apiDeleteServer(c *fiber.Ctx) error {
	v := visitOf(c)
	c.Status(http.StatusNoContent)
	return s.Catalog.Delete(v.Context(), v.tenantID(), c.Params("server"))
}

func (s *site) apiRebuildServer(c *fiber.Ctx) error {
	v := visitOf(c)
	server, err := s.Catalog.Rebuild(v.Context(), v.tenantID(), c.Params("server"))
	if err != nil {
		return err
	}
	return c.Status(http.StatusAccepted).JSON(s.describeServer(v, *server))
}

func (s *site) apiServerLogs(c *fiber.Ctx) error {
	v := visitOf(c)
	offset, err := logOffset(c)
	if err != nil {
		return err
	}
	server, err := s.summary(c)
	if err != nil {
		return err
	}
	build, err := s.Catalog.BuildLog(v.Context(), v.tenantID(), server.Name, offset)
	if err != nil {
		return err
	}
	records, err := s.Sandboxes.Logs(v.Context(), v.tenantID(), server.ID)
	if err != nil {
		return err
	}
	return c.JSON(fiber.Map{"build": build, "sandboxes": orEmpty(records)})
}

func (s *site) apiDependencies(c *fiber.Ctx) error {
	v := visitOf(c)
	packages, err := s.Catalog.Packages(v.Context(), v.tenantID(), c.Params("server"))
	if err != nil {
		return err
	}
	return sendList(c, packages, "")
}

func (s *site) apiListSandboxes(c *fiber.Ctx) error {
	server, err := s.summary(c)
	if err != nil {
		return err
	}
	return sendList(c, s.Sandboxes.Live(visitOf(c).tenantID(), server.ID), "")
}

func (s *site) apiStopSandbox(c *fiber.Ctx) error {
	c.Status(http.StatusNoContent)
	return s.stopNamedSandbox(c)
}

// stopNamedSandbox stops the route's sandbox, if it belongs to the route's server.
func (s *site) stopNamedSandbox(c *fiber.Ctx) error {
	server, err := s.summary(c)
	if err != nil {
		return err
	}
	tenantID, id := visitOf(c).tenantID(), c.Params("id")
	if !slices.ContainsFunc(s.Sandboxes.Live(tenantID, server.ID), func(r sandboxes.Record) bool { return r.ID == id }) {
		return fault.New(fault.NotFound, "sandbox_not_found", "Server %q has no such sandbox running. It may have just ended.", server.Name)
	}
	return s.Sandboxes.Stop(tenantID, id)
}

func (s *site) apiListPools(c *fiber.Ctx) error {
	return sendList(c, s.Catalog.Pools(visitOf(c).tenantID()), "")
}
