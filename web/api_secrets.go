package web

import (
	"net/http"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

type secretReply struct {
	tenants.Secret
	Servers   []string `json:"servers"`
	Sandboxes int      `json:"sandboxes"`
}

func (s *site) describeSecrets(v *visit, secrets ...tenants.Secret) (described []secretReply) {
	holding := s.Sandboxes.Exposed(v.tenantID())
	for _, secret := range secrets {
		described = append(described, secretReply{secret, s.Catalog.UsersOf(v.tenantID(), secret.Name), holding[secret.Name]})
	}
	return described
}

func (s *site) apiListSecrets(c *fiber.Ctx) error {
	v := visitOf(c)
	return sendList(c, s.describeSecrets(v, s.Vault.Secrets(v.tenantID())...), "")
}

func (s *site) apiGetSecret(c *fiber.Ctx) error {
	v := visitOf(c)
	secret, err := s.Vault.Secret(v.tenantID(), c.Params("name"))
	if err != nil {
		return err
	}
	return s.sendSecret(c, secret)
}

// editable is a secret without what changes by being used.
func editable(secret tenants.Secret) tenants.Secret {
	secret.LastUsedAt = nil
	return secret
}

func (s *site) sendSecret(c *fiber.Ctx, secret tenants.Secret) error {
	c.Set("ETag", entityTag(editable(secret)))
	return c.JSON(s.describeSecrets(visitOf(c), secret)[0])
}

// keepOmitted gives spec what the stored secret has for each field that a PUT left out,
// unless the PUT makes it a secret of a kind that has no such field.
func keepOmitted(spec *tenants.SecretSpec, stored tenants.Secret, has func(string) bool) {
	if !has("expose") {
		spec.Expose = stored.Expose && len(spec.Hosts) == 0 && spec.OAuth == nil
	}
	if !has("hosts") && !spec.Expose {
		spec.Hosts = stored.Hosts
	}
	// A value with hosts and no grant is a whole brokered secret, and must not go to the old token URL.
	if !has("oauth") && !has("hosts") && !spec.Expose {
		spec.OAuth = stored.OAuth
	}
	if !has("rotate_by") {
		spec.RotateBy = stored.RotateBy
	}
}

func (s *site) apiPutSecret(c *fiber.Ctx) error {
	v := visitOf(c)
	body, err := v.bodyUpTo(mediumBodyBytes)
	if err != nil {
		return err
	}
	if !jsontext.Value(body).IsValid() { // The parser's own words quote its input.
		return fault.New(fault.Malformed, "malformed_json", "The body is not valid JSON. Check that the value's quotes, backslashes and line breaks are escaped.")
	}
	var spec tenants.SecretSpec
	err = decodeObject(body, &spec, map[string]string{
		"value": "a string", "hosts": "a list of host:port", "expose": "true or false",
		"oauth":     "an object with the strings token_url and client_id, the list scopes and the object params",
		"rotate_by": `an RFC 3339 time, such as "2030-01-31T00:00:00Z"`,
	})
	if err != nil {
		return err
	}
	defer s.edits.lock(v.tenantID())()
	var state any
	if stored, err := s.Vault.Secret(v.tenantID(), c.Params("name")); err == nil {
		keepOmitted(&spec, stored, fieldsIn(body))
		state = editable(stored)
	}
	if err := v.checkUnchanged(state); err != nil {
		return err
	}
	secret, err := s.Vault.Put(v.Context(), v.tenantID(), c.Params("name"), spec)
	if err != nil {
		return err
	}
	return s.sendSecret(c, secret)
}

func (s *site) apiDeleteSecret(c *fiber.Ctx) error {
	v := visitOf(c)
	c.Status(http.StatusNoContent)
	return s.Vault.Delete(v.Context(), v.tenantID(), c.Params("name"))
}

func (s *site) apiEgressEvents(c *fiber.Ctx) error {
	traffic, err := s.Catalog.Traffic(visitOf(c).tenantID(), c.Params("server"))
	if err != nil {
		return err
	}
	return sendList(c, traffic, "")
}
