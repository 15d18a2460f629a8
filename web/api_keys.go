package web

import (
	"net/http"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/policy"
	"bulkhead/tenants"
)

type keyReply struct {
	ID string `json:"id"`
	// Token is set only in the reply that creates the key.
	Token  string          `json:"key,omitempty"`
	Name   string          `json:"name"`
	Role   tenants.KeyRole `json:"role"`
	Prefix string          `json:"prefix"`
	tenants.Scope
	// Owner is the address of a personal key's person.
	Owner string `json:"owner,omitempty"`
	// Creator is that of the person who made any other key.
	Creator    string            `json:"created_by,omitempty"`
	Scopes     []tenants.Ability `json:"scopes"`
	CreatedAt  time.Time         `json:"created_at"`
	ExpiresAt  *time.Time        `json:"expires_at"`
	LastUsedAt *time.Time        `json:"last_used_at"`
	// Matches is left out of a list.
	Matches *policy.Match `json:"matches,omitempty"`
}

func describeKey(key tenants.Key) keyReply {
	utc := func(t *time.Time) *time.Time {
		if t == nil {
			return nil
		}
		return new(t.UTC())
	}
	return keyReply{
		ID: key.ID, Name: key.Name, Role: key.Role, Prefix: key.Prefix, Scope: key.Scope, Owner: key.Owner, Creator: key.Creator, Scopes: orEmpty(key.Scopes),
		CreatedAt: key.CreatedAt.UTC(), ExpiresAt: utc(key.ExpiresAt), LastUsedAt: utc(key.LastUsedAt),
	}
}

func parseKeySpec(body []byte) (tenants.KeySpec, error) {
	var request struct {
		Name string          `json:"name"`
		Role tenants.KeyRole `json:"role"`
		tenants.Scope
		Scopes    []tenants.Ability `json:"scopes"`
		ExpiresAt *time.Time        `json:"expires_at"`
	}
	err := decodeObject(body, &request, withScopeFields(map[string]string{
		"name": "a string", "scopes": "a list of strings", "role": `"agent" or "admin"`, "expires_at": `an RFC 3339 time, such as "2030-01-31T00:00:00Z"`,
	}))
	return tenants.KeySpec{
		Name: request.Name, Role: request.Role, ExpiresAt: request.ExpiresAt, Scopes: request.Scopes,
		Servers: request.Servers, Tools: request.Tools, Prompts: request.Prompts, Resources: request.Resources, ReadOnly: request.ReadOnly,
	}, err
}

// withScopeFields adds what each field of a tenants.Scope must be.
func withScopeFields(wants map[string]string) map[string]string {
	wants["servers"], wants["read_only"] = "a list of server names", "true or false"
	wants["tools"], wants["prompts"], wants["resources"] = "a list of patterns", "a list of patterns", "a list of patterns"
	return wants
}

// pageOfKeys returns the keys after the request's cursor, and the next cursor.
func (s *site) pageOfKeys(c *fiber.Ctx, limit int) (keys []tenants.Key, next string, err error) {
	v := visitOf(c)
	if v.key.ID != "" || v.frame.Manages() {
		keys, err = s.Tenants.Keys(v.Context(), v.tenantID(), c.Query("cursor"), limit+1)
	} else {
		keys, err = s.Tenants.PersonalKeys(v.Context(), v.tenantID(), v.person.Account.ID, c.Query("cursor"), limit+1)
	}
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
	// Otherwise a key could make one whose calls its own person may approve.
	if id, address := v.key.Person(); id != nil {
		spec.Creator = &tenants.Account{ID: *id, Email: address}
	}
	key, token, err := s.Tenants.CreateKey(v.Context(), v.tenantID(), spec)
	if err != nil {
		return err
	}
	reply := describeKey(key)
	reply.Token, reply.Matches = token, new(s.Policy.Pinned(v.tenantID()).Scope(key.Scope))
	c.Location(apiPrefix + "/keys/" + key.ID)
	return c.Status(http.StatusCreated).JSON(reply)
}

func (s *site) apiGetKey(c *fiber.Ctx) error {
	v := visitOf(c)
	key, err := s.Tenants.Key(v.Context(), v.tenantID(), c.Params("id"))
	if err != nil {
		return err
	}
	reply := describeKey(key)
	reply.Matches = new(s.Policy.Pinned(v.tenantID()).Scope(key.Scope))
	return c.JSON(reply)
}

func (s *site) apiRevokeKey(c *fiber.Ctx) error {
	v := visitOf(c)
	c.Status(http.StatusNoContent)
	return s.Tenants.RevokeKey(v.Context(), v.tenantID(), c.Params("id"))
}
