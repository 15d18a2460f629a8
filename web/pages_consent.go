package web

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/gateway/transport"
	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/tenants"
	"bulkhead/views"
)

const (
	maxResourceBytes = 2048
	fetchTimeout     = 10 * time.Second
)

var s256Challenge = regexp.MustCompile(`^[\w-]{43}$`)

// authorization checks a client's request, which is the query of both the page and its
// form. A fault in it is shown and not sent back, since anyone can register a
// redirect URI, and Bulkhead would then lead there with no click.
func (s *site) authorization(v *visit) (asked views.Consent, err error) {
	query := v.URL.Query()
	asked.Person, asked.Action = v.person.Account, v.URL.RequestURI()
	if err := checkSingle(query); err != nil {
		return asked, err
	}
	if asked.Client, err = s.Issuer.Client(v.Context(), s.fetcher, query.Get("client_id")); err != nil {
		return asked, err
	}
	asked.RedirectURI, asked.Challenge, asked.Resource = query.Get("redirect_uri"), query.Get("code_challenge"), query.Get("resource")
	if asked.RedirectURI == "" && len(asked.Client.RedirectURIs) == 1 {
		asked.RedirectURI = asked.Client.RedirectURIs[0]
	}
	slug, server, ours := transport.Locate(s.Domain, asked.Resource)
	switch {
	case !asked.Client.Redirects(asked.RedirectURI):
		return asked, errOAuth("invalid_request", "The client asks to be answered at %.200q, which is not among its redirect URIs.", asked.RedirectURI)
	case query.Get("response_type") != "code":
		return asked, errOAuth("unsupported_response_type", "The client must ask for the response_type code.")
	case query.Get("code_challenge_method") != "S256" || !s256Challenge.MatchString(asked.Challenge):
		return asked, errOAuth("invalid_request", "The client must use PKCE, with the method S256.")
	case !ours || len(asked.Resource) > maxResourceBytes || strings.ContainsFunc(asked.Resource, func(r rune) bool { return r <= ' ' || r > '~' }):
		return asked, errOAuth("invalid_target", "The client must give one of this Bulkhead's MCP URLs as its resource. One that is too old for that can use an API key.")
	}
	asked.TenantSlug = slug
	if err := v.enter(slug); err != nil {
		return asked, err
	}
	if err := v.frame.Role.Require(tenants.RoleMember); err != nil {
		return asked, err
	}
	if asked.Server = server; server != "" {
		if _, err := s.Catalog.Route(v.tenantID(), server); err != nil {
			return asked, err
		}
	}
	for _, route := range s.Catalog.Routes(v.tenantID()) {
		if server == "" || route.Name == server {
			// A name that would be read as a pattern can't be picked by itself.
			tools := slices.DeleteFunc(s.Policy.Tools(route), func(tool policy.Tool) bool {
				return strings.Contains(tool.Name, "*") || tenants.Tools.CheckPatterns("", []string{route.Name + "__" + tool.Name}) != nil
			})
			asked.Offered = append(asked.Offered, views.ServerTools{Server: route.Name, Tools: tools})
		}
	}
	return asked, nil
}

func renderConsent(c *fiber.Ctx, asked views.Consent) error {
	// Browsers apply form-action to each redirect after the form, and the client's are its own.
	c.Set("Content-Security-Policy", strings.Replace(contentSecurityPolicy, "form-action 'self'; ", "", 1))
	frame := visitOf(c).frame
	asked.TenantName, frame.Tenant, frame.Role = frame.Tenant.Name, tenants.Tenant{}, ""
	return render(c, views.ConsentPage(frame, asked))
}

func (s *site) consentPage(c *fiber.Ctx) error {
	asked, err := s.authorization(visitOf(c))
	if err != nil {
		return s.orConfirmGroups(c, asked.TenantSlug, err)
	}
	asked.Form.Values = map[string]string{"scope": "all", "access": "all"}
	return renderConsent(c, asked)
}

// chosenScope reads the form. A choice of tools leaves out prompts and resources, which it doesn't show.
func chosenScope(values url.Values, server string) (scope tenants.Scope, err error) {
	if server != "" {
		scope.Servers = []string{server}
	} else if values.Get("scope") != "all" {
		if scope.Servers = values["servers"]; len(scope.Servers) == 0 {
			return scope, fault.BadField("servers", "Choose at least one server.")
		}
	}
	switch values.Get("access") {
	case "all":
	case "read-only":
		scope.ReadOnly = true
	default:
		if scope.Tools, scope.Prompts, scope.Resources = values["tools"], []string{}, []string{}; len(scope.Tools) == 0 {
			return scope, fault.BadField("tools", "Choose at least one tool.")
		}
	}
	return scope, nil
}

func (s *site) consent(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.formUpTo(mediumBodyBytes)
	if err != nil {
		return err
	}
	asked, err := s.authorization(v)
	if err != nil {
		return err
	}
	answer := url.Values{"iss": {s.origin(v)}}
	if state := v.URL.Query().Get("state"); state != "" {
		answer.Set("state", state)
	}
	if values.Get("decision") == "allow" {
		code := ""
		if asked.Scope, err = chosenScope(values, asked.Server); err == nil {
			code, err = s.Issuer.Connect(v.Context(), v.tenantID(), asked.Consent)
		}
		if err != nil {
			asked.Form, asked.Ticked = typed(values, "scope", "access"), slices.Concat(values["servers"], values["tools"])
			s.refuse(c, &asked.Form, err)
			return renderConsent(c, asked)
		}
		answer.Set("code", code)
		v.changeDetail = fmt.Sprintf("They connected %q (%s) to %s.", asked.Client.Name, cmp.Or(asked.Client.Host, "unverified"), asked.Resource)
	} else {
		answer.Set("error", "access_denied")
		v.changesNothing = true
	}
	separator := "?"
	if strings.Contains(asked.RedirectURI, "?") {
		separator = "&"
	}
	return c.Redirect(asked.RedirectURI+separator+answer.Encode(), http.StatusSeeOther)
}

func (s *site) disconnect(c *fiber.Ctx) error {
	v := visitOf(c)
	connections, err := s.Tenants.Connections(v.Context(), v.person.Account.ID)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(connections, func(own tenants.Connection) bool { return own.ID == c.Params("id") })
	if i < 0 {
		return fault.New(fault.NotFound, "connection_not_found", "You have no such client. It may have been disconnected.")
	}
	v.frame.Tenant.ID = connections[i].TenantID // For its audit trail.
	if err := s.Tenants.RevokeKey(v.Context(), v.tenantID(), connections[i].ID); err != nil {
		return err
	}
	return redirect(c, "/account?done=unplugged")
}
