package web

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/tenants"
	"bulkhead/views"
)

const (
	keysPerPage = 20
	// maxSnippetServers bounds the servers whose snippets come with a new key.
	maxSnippetServers = 20
)

func (s *site) keysPage(c *fiber.Ctx) error {
	keys, next, err := s.pageOfKeys(c, keysPerPage)
	if err != nil {
		return err
	}
	pinned, rows := s.Policy.Pinned(visitOf(c).tenantID()), make([]views.KeyRow, len(keys))
	for i, key := range keys {
		rows[i] = views.KeyRow{Key: key, Matches: pinned.Scope(key.Scope)}
	}
	return render(c, views.Keys(visitOf(c).page(), rows, next))
}

func (s *site) serverNames(v *visit) (names []string) {
	for _, pool := range s.Catalog.Pools(v.tenantID()) {
		names = append(names, pool.Server)
	}
	return names
}

// readOnlyClaims are the tools that the read-only preset would give.
func (s *site) readOnlyClaims(v *visit) []views.ServerTools {
	return s.toolsByServer(v, func(tool policy.Tool) bool { return tool.Confirmed || tool.Claimed && v.frame.Manages() })
}

func (s *site) newKeyPage(c *fiber.Ctx) error {
	v := visitOf(c)
	form := views.KeyForm{Servers: s.serverNames(v), Claims: s.readOnlyClaims(v)}
	form.Values = map[string]string{"days": "90", "role": string(tenants.RoleAgent), "scope": "all", "access": "all"}
	if server := c.Query("server"); slices.Contains(form.Servers, server) {
		form.Values["scope"], form.Chosen = "some", []string{server}
	}
	return render(c, views.NewKey(v.frame, form))
}

func keySpecOf(values url.Values) (tenants.KeySpec, error) {
	spec := tenants.KeySpec{Name: values.Get("name"), Role: tenants.KeyRole(values.Get("role"))}
	for _, scope := range values["scopes"] {
		spec.Scopes = append(spec.Scopes, tenants.Ability(scope))
	}
	if values.Get("days") != "never" {
		days, err := strconv.ParseUint(values.Get("days"), 10, 16)
		if err != nil {
			return spec, fault.BadField("days", "Choose when the key expires.")
		}
		spec.ExpiresAt = new(time.Now().AddDate(0, 0, int(days)))
	}
	// The form hides the list of servers from an admin key.
	if values.Get("scope") == "some" && spec.Role != tenants.RoleAdmin {
		if spec.Servers = values["servers"]; len(spec.Servers) == 0 {
			return spec, fault.BadField("scope", "Choose at least one server.")
		}
	}
	switch access := values.Get("access"); {
	case spec.Role == tenants.RoleAdmin:
	case access == "read-only":
		spec.ReadOnly = true
	case access == "some":
		spec.Tools, spec.Prompts, spec.Resources = orEmpty(patternLines(values.Get("tools"))), orEmpty(patternLines(values.Get("prompts"))), orEmpty(patternLines(values.Get("resources")))
		if len(spec.Tools)+len(spec.Prompts)+len(spec.Resources) == 0 {
			return spec, fault.BadField("tools", "Name at least one tool, prompt or resource.")
		}
	}
	return spec, nil
}

// makeKey creates a key and confirms the tools that were ticked for it, or does neither.
func (s *site) makeKey(v *visit, spec tenants.KeySpec, ticked []string) (key tenants.Key, token string, err error) {
	if spec.Creator = &v.person.Account; !v.frame.Manages() {
		spec.Person = &v.person.Account
	}
	if spec.Person != nil || !spec.ReadOnly {
		return s.Tenants.CreateKey(v.Context(), v.tenantID(), spec)
	}
	// The form shows every server's claims, and the person has looked at those of the key's.
	ticked = slices.DeleteFunc(slices.Clone(ticked), func(tool string) bool {
		server, _, _ := strings.Cut(tool, " ")
		return spec.Servers != nil && !slices.Contains(spec.Servers, server)
	})
	err = s.confirmReadOnly(v, url.Values{"read-only": ticked}, func() (err error) {
		key, token, err = s.Tenants.CreateKey(v.Context(), v.tenantID(), spec)
		return err
	})
	if err != nil && key.ID != "" { // The database failed between the two.
		err = errors.Join(err, s.Tenants.RevokeKey(v.Context(), v.tenantID(), key.ID))
	}
	return key, token, err
}

func (s *site) createKey(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.formUpTo(mediumBodyBytes)
	if err != nil {
		return err
	}
	created := views.CreatedKey{APIURL: s.origin(v) + apiPrefix}
	spec, err := keySpecOf(values)
	if err == nil {
		created.Key, created.Token, err = s.makeKey(v, spec, values["read-only"])
	}
	if err != nil {
		form := views.KeyForm{Form: typed(values, "name", "days", "role", "scope", "access", "tools", "prompts", "resources"), Servers: s.serverNames(v), Chosen: values["servers"]}
		form.Claims, form.Ticked, form.Scopes = s.readOnlyClaims(v), values["read-only"], spec.Scopes
		s.refuse(c, &form.Form, err)
		besideItsList(&form.Form)
		return render(c, views.NewKey(v.frame, form))
	}
	created.Matches = s.Policy.Pinned(v.tenantID()).Scope(created.Key.Scope)
	servers := created.Key.Servers
	if servers == nil {
		servers = s.serverNames(v)
	}
	for _, server := range servers[:min(len(servers), maxSnippetServers)] {
		created.Endpoints = append(created.Endpoints, s.endpoint(v, server))
	}
	// No redirect: the token would have to be kept somewhere to survive one.
	v.frame.Address = v.frame.Path("/keys")
	return render(c, views.KeyCreated(v.frame, created))
}

func (s *site) revokeKey(c *fiber.Ctx) error {
	v := visitOf(c)
	key, err := s.Tenants.Key(v.Context(), v.tenantID(), c.Params("id"))
	if err != nil {
		return err
	}
	if key.AccountID == nil || *key.AccountID != v.person.Account.ID {
		if err := v.frame.Role.Require(tenants.RoleTenantAdmin); err != nil {
			return err
		}
	}
	if err := s.Tenants.RevokeKey(v.Context(), v.tenantID(), c.Params("id")); err != nil {
		return err
	}
	return redirect(c, v.frame.Path("/keys?done=revoked"))
}
