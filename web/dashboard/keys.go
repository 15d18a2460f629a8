package dashboard

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

const (
	keysPerPage = 20
	// maxSnippetServers bounds the servers whose snippets come with a new key.
	maxSnippetServers = 20
)

type keyPages struct {
	policy      *policy.Service
	routes      *routes.Table
	tenants     *tenants.Store
	keysAPI     api.Keys
	policyPages policyPages
}

func (h keyPages) keysPage(v *visit.Visit) error {
	keys, next, err := h.keysAPI.PageOfKeys(v, keysPerPage)
	if err != nil {
		return err
	}
	pinned, rows := h.policy.Pinned(v.TenantID()), make([]views.KeyRow, len(keys))
	for i, key := range keys {
		rows[i] = views.KeyRow{Key: key, Matches: pinned.Scope(key.Scope)}
	}
	return v.Render(views.Keys(v.Page(), rows, next))
}

func serverNames(table *routes.Table, v *visit.Visit) (names []string) {
	for _, route := range table.Routes(v.TenantID()) {
		names = append(names, route.Name)
	}
	return names
}

// readOnlyClaims are the tools that the read-only preset would give.
func (h keyPages) readOnlyClaims(v *visit.Visit) []views.ServerTools {
	return h.policyPages.toolsByServer(v, func(tool policy.Tool) bool { return tool.Confirmed || tool.Claimed && v.Frame.Manages() })
}

func (h keyPages) newKeyPage(v *visit.Visit) error {
	form := views.KeyForm{Servers: serverNames(h.routes, v), Claims: h.readOnlyClaims(v)}
	form.Values = map[string]string{"days": "90", "role": string(tenants.RoleAgent), "scope": "all", "access": "all"}
	if server := v.Query("server"); slices.Contains(form.Servers, server) {
		form.Values["scope"], form.Chosen = "some", []string{server}
	}
	return v.Render(views.NewKey(v.Frame, form))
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
		spec.Tools, spec.Prompts, spec.Resources = api.OrEmpty(forms.PatternLines(values.Get("tools"))), api.OrEmpty(forms.PatternLines(values.Get("prompts"))), api.OrEmpty(forms.PatternLines(values.Get("resources")))
		if len(spec.Tools)+len(spec.Prompts)+len(spec.Resources) == 0 {
			return spec, fault.BadField("tools", "Name at least one tool, prompt or resource.")
		}
	}
	return spec, nil
}

// makeKey creates a key and confirms the tools that were ticked for it, or does neither.
func (h keyPages) makeKey(v *visit.Visit, spec tenants.KeySpec, ticked []string) (key tenants.Key, token string, err error) {
	if spec.Creator = &v.Person.Account; !v.Frame.Manages() {
		spec.Person = &v.Person.Account
	}
	if spec.Person != nil || !spec.ReadOnly {
		return h.tenants.CreateKey(v.Context(), v.TenantID(), spec)
	}
	// The form shows every server's claims, and the person has looked at those of the key's.
	ticked = slices.DeleteFunc(slices.Clone(ticked), func(tool string) bool {
		server, _, _ := strings.Cut(tool, " ")
		return spec.Servers != nil && !slices.Contains(spec.Servers, server)
	})
	err = h.policyPages.confirmReadOnly(v, url.Values{"read-only": ticked}, func() (err error) {
		key, token, err = h.tenants.CreateKey(v.Context(), v.TenantID(), spec)
		return err
	})
	if err != nil && key.ID != "" { // The database failed between the two.
		err = errors.Join(err, h.tenants.RevokeKey(v.Context(), v.TenantID(), key.ID))
	}
	return key, token, err
}

func (h keyPages) createKey(v *visit.Visit) error {
	values, err := v.ReadFormUpTo(visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	created := views.CreatedKey{APIURL: v.Origin() + visit.APIPrefix}
	spec, err := keySpecOf(values)
	if err == nil {
		created.Key, created.Token, err = h.makeKey(v, spec, values["read-only"])
	}
	if err != nil {
		form := views.KeyForm{Form: forms.Typed(values, "name", "days", "role", "scope", "access", "tools", "prompts", "resources"), Servers: serverNames(h.routes, v), Chosen: values["servers"]}
		form.Claims, form.Ticked, form.Scopes = h.readOnlyClaims(v), values["read-only"], spec.Scopes
		v.Refuse(&form.Form, err)
		forms.BesideItsList(&form.Form)
		return v.Render(views.NewKey(v.Frame, form))
	}
	created.Matches = h.policy.Pinned(v.TenantID()).Scope(created.Key.Scope)
	servers := created.Key.Servers
	if servers == nil {
		servers = serverNames(h.routes, v)
	}
	for _, server := range servers[:min(len(servers), maxSnippetServers)] {
		created.Endpoints = append(created.Endpoints, v.Endpoint(server))
	}
	// No redirect: the token would have to be kept somewhere to survive one.
	v.Frame.Address = v.Frame.Path("/keys")
	return v.Render(views.KeyCreated(v.Frame, created))
}

func (h keyPages) revokeKey(v *visit.Visit) error {
	key, err := h.tenants.Key(v.Context(), v.TenantID(), v.Params("id"))
	if err != nil {
		return err
	}
	if key.AccountID == nil || *key.AccountID != v.Person.Account.ID {
		if err := v.Frame.Role.Require(tenants.RoleTenantAdmin); err != nil {
			return err
		}
	}
	if err := h.tenants.RevokeKey(v.Context(), v.TenantID(), v.Params("id")); err != nil {
		return err
	}
	return v.Redirect(v.Frame.Path("/keys?done=revoked"))
}
