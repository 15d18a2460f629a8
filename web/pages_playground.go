package web

import (
	"slices"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/tenants"
	"bulkhead/views"
)

// The playground's script is an MCP client like any other. It calls the gateway with a
// key of its person's own, so policy, approvals and the audit trail all apply.
const (
	playgroundKeyName  = "Playground"
	playgroundKeyLasts = time.Hour
)

func (s *site) playgroundPage(c *fiber.Ctx) error {
	server, err := s.summary(c)
	if err != nil {
		return err
	}
	chosen := 0
	if name := c.Query("tool"); name != "" {
		if chosen = slices.IndexFunc(server.Tools, func(tool catalog.Tool) bool { return tool.Name == name }); chosen < 0 {
			return fault.New(fault.NotFound, "tool_not_found", "The server has no tool named %.200q.", name)
		}
	}
	return render(c, views.Playground(visitOf(c).page(), *server, chosen))
}

func (s *site) playgroundKey(c *fiber.Ctx) error {
	v := visitOf(c)
	server, err := s.summary(c)
	if err != nil {
		return err
	}
	keys, err := s.Tenants.PersonalKeys(v.Context(), v.tenantID(), v.person.Account.ID, "", tenants.MaxPersonalKeys)
	for _, key := range keys {
		if err == nil && key.Name == playgroundKeyName && key.Expired(time.Now()) {
			err = s.Tenants.RevokeKey(v.Context(), v.tenantID(), key.ID)
		}
	}
	if err != nil {
		return err
	}
	_, token, err := s.Tenants.CreateKey(v.Context(), v.tenantID(), tenants.KeySpec{
		Name: playgroundKeyName, Servers: []string{server.Name}, Person: &v.person.Account, ExpiresAt: new(time.Now().Add(playgroundKeyLasts)),
	})
	if err != nil {
		return err
	}
	return c.JSON(fiber.Map{"key": token})
}
