package web

import (
	"net/http"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

type keyReply struct {
	ID string `json:"id"`
	// Token is set only in the reply that creates the key.
	Token      string          `json:"key,omitempty"`
	Name       string          `json:"name"`
	Role       tenants.KeyRole `json:"role"`
	Prefix     string          `json:"prefix"`
	Servers    []string        `json:"servers"`
	CreatedAt  time.Time       `json:"created_at"`
	ExpiresAt  *time.Time      `json:"expires_at"`
	LastUsedAt *time.Time      `json:"last_used_at"`
}

func describeKey(key tenants.Key) keyReply {
	utc := func(t *time.Time) *time.Time {
		if t == nil {
			return nil
		}
		return new(t.UTC())
	}
	return keyReply{
		ID: key.ID, Name: key.Name, Role: key.Role, Prefix: key.Prefix, Servers: key.Servers,
		CreatedAt: key.CreatedAt.UTC(), ExpiresAt: utc(key.ExpiresAt), LastUsedAt: utc(key.LastUsedAt),
	}
}

func parseKeySpec(body []byte) (tenants.KeySpec, error) {
	var request struct {
		Name      string          `json:"name"`
		Role      tenants.KeyRole `json:"role"`
		Servers   []string        `json:"servers"`
		Tools     jsontext.Value  `json:"tools"`
		ExpiresAt *time.Time      `json:"expires_at"`
	}
	err := decodeObject(body, &request, map[string]string{
		"name": "a string", "role": `"agent" or "admin"`, "servers": "a list of server names",
		"expires_at": `an RFC 3339 time, such as "2030-01-31T00:00:00Z"`,
	})
	if err != nil {
		return tenants.KeySpec{}, err
	}
	if len(request.Tools) > 0 && request.Tools.Kind() != 'n' {
		// Ignoring it would hand out a wider key than was asked for.
		refusal := fault.BadField("tools", `Limiting a key to some tools is not supported by this version of Bulkhead. Limit it with "servers".`)
		refusal.Code = "unsupported"
		return tenants.KeySpec{}, refusal
	}
	return tenants.KeySpec{Name: request.Name, Role: request.Role, Servers: request.Servers, ExpiresAt: request.ExpiresAt}, nil
}

// pageOfKeys returns the keys after the request's cursor, and the next cursor.
func (s *site) pageOfKeys(c *fiber.Ctx, limit int) (keys []tenants.Key, next string, err error) {
	v := visitOf(c)
	keys, err = s.Tenants.Keys(v.Context(), v.tenantID(), c.Query("cursor"), limit+1)
	if len(keys) > limit {
		keys, next = keys[:limit], keys[limit-1].ID
	}
	return keys, next, err
}

func (s *site) apiListKeys(c *fiber.Ctx) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	keys, next, err := s.pageOfKeys(c, limit)
	if err != nil {
		return err
	}
	items := make([]keyReply, len(keys))
	for i, key := range keys {
		items[i] = describeKey(key)
	}
	return sendList(c, items, next)
}

func (s *site) apiCreateKey(c *fiber.Ctx) error {
	v := visitOf(c)
	body, err := v.smallBody()
	if err != nil {
		return err
	}
	spec, err := parseKeySpec(body)
	if err != nil {
		return err
	}
	key, token, err := s.Tenants.CreateKey(v.Context(), v.tenantID(), spec)
	if err != nil {
		return err
	}
	reply := describeKey(key)
	reply.Token = token
	c.Location(apiPrefix + "/keys/" + key.ID)
	return c.Status(http.StatusCreated).JSON(reply)
}

func (s *site) apiGetKey(c *fiber.Ctx) error {
	v := visitOf(c)
	key, err := s.Tenants.Key(v.Context(), v.tenantID(), c.Params("id"))
	if err != nil {
		return err
	}
	return c.JSON(describeKey(key))
}

func (s *site) apiRevokeKey(c *fiber.Ctx) error {
	v := visitOf(c)
	c.Status(http.StatusNoContent)
	return s.Tenants.RevokeKey(v.Context(), v.tenantID(), c.Params("id"))
}
