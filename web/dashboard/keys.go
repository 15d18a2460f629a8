package dashboard

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/audit"
	"bulkhead/mcp"
	"bulkhead/policy"
	"bulkhead/secrets"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
	"bulkhead/toolsets"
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
	audit       *audit.Trail
	policy      *policy.Service
	routes      *routes.Table
	tenants     *tenants.Store
	toolsets    *toolsets.Service
	vault       *secrets.Vault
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
	signingKey, err := api.SigningKey(v, h.vault)
	if err != nil {
		return err
	}
	return v.Render(views.Keys(v.Page(), rows, next, signingKey))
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

// keyForm adds what there is to choose from.
func (h keyPages) keyForm(v *visit.Visit, typed views.Form) views.KeyForm {
	return views.KeyForm{
		Form: typed, Servers: serverNames(h.routes, v), Toolsets: h.toolsets.Toolsets(v.TenantID()),
		Tools: h.policyPages.toolsByServer(v, func(policy.Tool) bool { return true }),
	}
}

func (h keyPages) newKeyPage(v *visit.Visit) error {
	form := h.keyForm(v, views.Form{})
	form.Claims = h.readOnlyClaims(v)
	form.Values = map[string]string{"days": "90", "role": string(tenants.RoleAgent), "scope": "all", "access": "all", "acts_for": "any", "toolset": v.Query("toolset")}
	if server := v.Query("server"); slices.Contains(form.Servers, server) {
		form.Values["scope"], form.Values["servers"] = "some", server
	}
	return v.Render(views.NewKey(v.Frame, form))
}

// makeKey creates a key and confirms the tools that were ticked for it, or does neither.
func (h keyPages) makeKey(v *visit.Visit, spec tenants.KeySpec, ticked []string) (key tenants.Key, token string, err error) {
	if !v.Frame.Manages() || !spec.ReadOnly || spec.Tools != nil {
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
	values, err := readKeyForm(v)
	if err != nil {
		return err
	}
	spec := tenants.KeySpec{Role: tenants.KeyRole(values.Get("role")), Creator: &v.Person.Account}
	if spec.Role == views.PersonalRole {
		// The form hides what a personal key can't have.
		spec.Role, spec.Person = tenants.RoleAgent, &v.Person.Account
		values.Del("scopes")
	} else if !v.Frame.Manages() {
		spec.Person = &v.Person.Account
	}
	var key tenants.Key
	var token string
	if err = applyKeyForm(&spec, values, nil); err == nil {
		key, token, err = h.makeKey(v, spec, values["read-only"])
	}
	if err != nil {
		form := h.refusedKeyForm(v, values, err)
		form.Claims, form.Ticked = h.readOnlyClaims(v), values["read-only"]
		return v.Render(views.NewKey(v.Frame, form))
	}
	return h.showToken(v, key, token, values.Has("quick"))
}

func (h keyPages) refusedKeyForm(v *visit.Visit, values url.Values, err error) views.KeyForm {
	form := h.keyForm(v, forms.Typed(values, keyInputs...))
	v.Refuse(&form.Form, err)
	forms.BesideItsList(&form.Form)
	return form
}

func (h keyPages) showToken(v *visit.Visit, key tenants.Key, token string, quick bool) error {
	created := views.CreatedKey{Quick: quick, Key: key, Token: token, Matches: h.policy.Pinned(v.TenantID()).Scope(key.Scope), APIURL: v.Origin() + visit.APIPrefix}
	servers := key.Servers
	if key.Toolset != "" {
		servers, created.Endpoints = nil, []views.Endpoint{v.ToolsetEndpoint(key.Toolset)}
	} else if servers == nil && quick {
		created.Endpoints = []views.Endpoint{v.TenantEndpoint()}
	} else if servers == nil {
		servers = serverNames(h.routes, v)
	}
	for _, server := range servers[:min(len(servers), maxSnippetServers)] {
		created.Endpoints = append(created.Endpoints, v.Endpoint(server))
	}
	// No redirect: the token would have to be kept somewhere to survive one.
	v.Frame.Address = v.Frame.Path("/keys")
	return v.Render(views.KeyCreated(v.Frame, created))
}

// firstCall answers the poll of a new key's page with its newest tool call, if it has made one.
func (h keyPages) firstCall(v *visit.Visit, key tenants.Key) error {
	var newest *audit.Record
	if key.LastUsedAt != nil {
		calls, err := h.audit.Search(v.Context(), v.TenantID(), audit.Query{Kind: audit.Call, Method: mcp.CallTool, Key: key.ID, Since: key.CreatedAt, Limit: 1})
		if err != nil {
			return err
		}
		if len(calls) > 0 {
			newest = &calls[0]
		}
	}
	return v.Render(views.FirstCall(v.Frame, key, newest))
}

// withKey finds the key that the route names, and keeps anyone below an admin to their own.
func (h keyPages) withKey(handle func(*visit.Visit, tenants.Key) error) visit.Handler {
	return func(v *visit.Visit) error {
		key, err := h.tenants.Key(v.Context(), v.TenantID(), v.Params("id"))
		if err == nil && (key.AccountID == nil || *key.AccountID != v.Person.Account.ID) {
			err = v.Frame.Role.Require(tenants.RoleTenantAdmin)
		}
		if err != nil {
			return err
		}
		return handle(v, key)
	}
}

func (h keyPages) keyPage(v *visit.Visit, key tenants.Key) (err error) {
	page := views.KeyPage{Key: key, Matches: h.policy.Pinned(v.TenantID()).Scope(key.Scope), Subject: v.Query("subject")}
	if page.Tokens, page.Next, err = h.keysAPI.PageOfTokens(v, key.ID, keysPerPage); err != nil {
		return err
	}
	return v.Render(views.Key(v.Page(), page))
}

func (h keyPages) renderKeyEditor(v *visit.Visit, key tenants.Key, form views.KeyForm) error {
	form.Key, form.Claims = &key, h.policyPages.toolsByServer(v, func(tool policy.Tool) bool { return tool.Confirmed })
	// A key may name a server that is not there now.
	form.Servers = slices.Compact(slices.Sorted(slices.Values(slices.Concat(serverNames(h.routes, v), key.Servers))))
	return v.Render(views.EditKey(v.Frame, form))
}

func (h keyPages) editKeyPage(v *visit.Visit, key tenants.Key) error {
	return h.renderKeyEditor(v, key, h.keyForm(v, forms.Edit(keyValues(key))))
}

func (h keyPages) editKey(v *visit.Visit, key tenants.Key) error {
	values, err := readKeyForm(v)
	if err != nil {
		return err
	}
	_, err = h.tenants.EditKey(v.Context(), v.TenantID(), key.ID, func(latest tenants.Key, spec *tenants.KeySpec) error {
		stored := keyValues(latest)
		if err := forms.Merge(values, stored); err != nil {
			return err
		}
		return applyKeyForm(spec, values, stored)
	})
	if err != nil {
		return h.renderKeyEditor(v, key, h.refusedKeyForm(v, values, err))
	}
	return v.Redirect(v.Frame.Path("/keys/" + key.ID + "?done=key"))
}

func rotateKeyPage(v *visit.Visit, key tenants.Key) error {
	return v.Render(views.RotateKey(v.Frame, key, views.Form{}))
}

func (h keyPages) rotateKey(v *visit.Visit, key tenants.Key) error {
	values, err := v.ReadForm()
	if err != nil {
		return err
	}
	seconds, err := strconv.ParseInt(values.Get("overlap_seconds"), 10, 32)
	if err != nil {
		seconds = -1 // The check of its range speaks.
	}
	rotated, token, err := h.tenants.RotateKey(v.Context(), v.TenantID(), key.ID, time.Duration(seconds)*time.Second, &v.Person.Account)
	if err != nil {
		form := forms.Typed(values, "overlap_seconds")
		v.Refuse(&form, err)
		return v.Render(views.RotateKey(v.Frame, key, form))
	}
	return h.showToken(v, rotated, token, false)
}

func (h keyPages) revokeToken(v *visit.Visit, key tenants.Key) error {
	if err := h.keysAPI.RevokeToken(v, key.ID, v.Params("token_id")); err != nil {
		return err
	}
	return v.Redirect(v.Frame.Path("/keys/" + key.ID + "?done=token"))
}

func (h keyPages) revokeKey(v *visit.Visit, key tenants.Key) error {
	if err := h.tenants.RevokeKey(v.Context(), v.TenantID(), key.ID); err != nil {
		return err
	}
	return v.Redirect(v.Frame.Path("/keys?done=revoked"))
}
