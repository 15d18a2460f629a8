package web

import (
	"net/http"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/tenants"
)

type tokenReply struct {
	ID        string    `json:"id"`
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
}

// apiCreateToken is the one route that an agent key may use.
func (s *site) apiCreateToken(c *fiber.Ctx) error {
	v := visitOf(c)
	grant, err := s.authenticate(v)
	if err != nil {
		return err
	}
	v.frame.Tenant, v.key = grant.Tenant, grant.Key
	body, err := v.smallBody()
	if err != nil {
		return err
	}
	request := struct {
		tenants.Scope
		TTL int32 `json:"ttl_seconds"`
	}{TTL: int32(tenants.DefaultTokenLifetime.Seconds())}
	if len(body) > 0 {
		if err := decodeObject(body, &request, withScopeFields(map[string]string{"ttl_seconds": "a whole number of seconds, from 60 to 3600"})); err != nil {
			return err
		}
	}
	token, signed, err := s.Issuer.Exchange(grant, request.Scope, time.Duration(request.TTL)*time.Second)
	if err != nil {
		return err
	}
	return c.Status(http.StatusCreated).JSON(tokenReply{token.ID, signed, token.ExpiresAt})
}
