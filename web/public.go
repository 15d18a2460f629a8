package web

import (
	"context"
	_ "embed"
	"path"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/static"
)

//go:embed openapi.json
var openAPI []byte

const readyTimeout = 5 * time.Second

func (s *site) health(c *fiber.Ctx) error {
	return c.JSON(fiber.Map{"status": "ok", "driver": s.Driver})
}

func (s *site) readiness(c *fiber.Ctx) error {
	ctx, cancel := context.WithTimeout(visitOf(c).Context(), readyTimeout)
	defer cancel()
	err := s.Ready(ctx)
	if err == nil {
		return s.health(c)
	}
	if fault.Is(err, fault.Internal) {
		s.Log.Warn("not ready", "error", err)
		return fault.New(fault.Unavailable, "not_ready", "Bulkhead can't serve right now. The operator's log has the cause.")
	}
	return fault.New(fault.Unavailable, "not_ready", "%s", fault.From(err).Message)
}

func serveOpenAPI(c *fiber.Ctx) error { return c.Type("json").Send(openAPI) }

func serveAsset(c *fiber.Ctx) error {
	name := c.Params("*")
	content, err := static.Files.ReadFile(name)
	if err != nil {
		return fiber.ErrNotFound
	}
	if c.Query("v") == static.Version() {
		c.Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	return c.Type(path.Ext(name)).Send(content)
}
