package auth

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"bulkhead/gateway/transport"
	"bulkhead/internal/fault"
	"bulkhead/internal/netguard"
	"bulkhead/policy"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
	"bulkhead/toolsets"
	"bulkhead/views"
	"bulkhead/web/forms"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

const (
	maxResourceBytes = 2048
	fetchTimeout     = 10 * time.Second
)

var s256Challenge = regexp.MustCompile(`^[\w-]{43}$`)

var errNoResource = errOAuth("invalid_target", "The client named no MCP URL as its resource, and none was chosen.")

type consentPages struct {
	clients  *tenants.Clients
	issuer   *tenants.Issuer
	policy   *policy.Service
	routes   *routes.Table
	toolsets *toolsets.Service
	people   People
}

// authorization checks a client's request, which is the query of both the page and its
// form. A fault in it is shown and not sent back, since anyone can register a
// redirect URI, and Bulkhead would then lead there with no click.
func (h consentPages) authorization(v *visit.Visit) (asked views.Consent, err error) {
	query := v.URL.Query()
	asked.Person, asked.Action = v.Person.Account, v.URL.RequestURI()
	if err := checkSingle(query); err != nil {
		return asked, err
	}
	if asked.Client, err = h.clients.Find(v.Context(), query.Get("client_id")); err != nil {
		return asked, err
	}
	asked.RedirectURI, asked.Challenge = query.Get("redirect_uri"), query.Get("code_challenge")
	if asked.RedirectURI == "" && len(asked.Client.RedirectURIs) == 1 {
		asked.RedirectURI = asked.Client.RedirectURIs[0]
	}
	named := namedResources(v, query)
	resource, to, ours := transport.LocateOne(v.Domain, named)
	switch asked.Resource = resource; {
	case !asked.Client.Redirects(asked.RedirectURI):
		return asked, errOAuth("invalid_request", "The client asks to be answered at %.200q, which is not among its redirect URIs.", asked.RedirectURI)
	case query.Get("response_type") != "code":
		return asked, errOAuth("unsupported_response_type", "The client must ask for the response_type code.")
	case query.Get("code_challenge_method") != "S256" || !s256Challenge.MatchString(asked.Challenge):
		return asked, errOAuth("invalid_request", "The client must use PKCE, with the method S256.")
	case asked.Client.ID == tenants.LoginClientID:
		return loginAuthorization(v, asked)
	case len(named) == 0:
		return asked, errNoResource
	case !ours || !isPlainResource(asked.Resource):
		return asked, errOAuth("invalid_target", "The resource must be one of this Bulkhead's MCP URLs, such as %s/mcp/TENANT/SERVER, and only one.", v.Origin())
	}
	asked.TenantSlug, asked.Server, asked.Named = to.Tenant, to.Audience(), tenants.Scope{Toolset: to.Toolset}
	if err := enter(v, to.Tenant); err != nil {
		return asked, err
	}
	if err := v.Frame.Role.Require(tenants.RoleMember); err != nil {
		return asked, err
	}
	var set *toolsets.Toolset
	switch {
	case to.Server != "":
		asked.Named.Servers = []string{to.Server}
		_, err = h.routes.Route(v.TenantID(), to.Server)
	case to.Toolset != "":
		set, err = h.toolsets.Toolset(v.TenantID(), to.Toolset)
	default:
		asked.Toolsets = h.toolsets.Toolsets(v.TenantID())
	}
	if err != nil {
		return asked, err
	}
	for _, route := range h.routes.Routes(v.TenantID()) {
		if cmp.Or(to.Server, route.Name) == route.Name && (set == nil || set.Reaches(route.Name)) {
			// A name that would be read as a pattern can't be picked by itself.
			tools := slices.DeleteFunc(h.policy.Tools(route), func(tool policy.Tool) bool {
				return !tenants.Tools.NamesOne(route.Name+"__"+tool.Name) || route.Disables(tool.Name) || set != nil && !set.Has(route.Name, tool.Name)
			})
			asked.Offered = append(asked.Offered, views.ServerTools{Server: route.Name, Tools: tools})
		}
	}
	return asked, nil
}

func renderConsent(v *visit.Visit, asked views.Consent) error {
	v.LetFormsLeave()
	frame := v.Frame
	asked.TenantName, frame.Tenant, frame.Role = frame.Tenant.Title(), tenants.Tenant{}, ""
	if asked.Client.ID == tenants.LoginClientID {
		return v.Render(views.LoginPage(frame, asked))
	}
	return v.Render(views.ConsentPage(frame, asked))
}

func (h consentPages) consentPage(v *visit.Visit) error {
	asked, err := h.authorization(v)
	if errors.Is(err, errNoTenant) {
		return askForTenant(v)
	}
	if errors.Is(err, errNoResource) {
		return h.askForResource(v, asked.Client)
	}
	if err != nil {
		return h.people.orConfirmGroups(v, asked.TenantSlug, err)
	}
	asked.Form.Values = map[string]string{"scope": "all", "access": "all"}
	return renderConsent(v, asked)
}

// chosenScope reads the form. A choice of tools leaves out prompts and resources, which it doesn't show.
func chosenScope(values url.Values, asked views.Consent) (scope tenants.Scope, err error) {
	if scope = asked.Named; asked.Server == "" {
		scope.Toolset = values.Get("toolset")
	}
	if asked.Server == "" && values.Get("scope") != "all" {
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

func (h consentPages) consent(v *visit.Visit) error {
	values, err := v.ReadFormUpTo(visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	asked, err := h.authorization(v)
	if err != nil {
		return err
	}
	answer := url.Values{"iss": {v.Origin()}}
	if state := v.URL.Query().Get("state"); state != "" {
		answer.Set("state", state)
	}
	if values.Get("decision") == "allow" {
		code := ""
		if asked.Client.ID == tenants.LoginClientID {
			chooseLogin(values, &asked)
		} else {
			asked.Scope, err = chosenScope(values, asked)
		}
		if err == nil {
			code, err = h.issuer.Connect(v.Context(), v.TenantID(), asked.Consent)
		}
		if err != nil {
			asked.Form, asked.Ticked = forms.Typed(values, "scope", "access", "toolset"), slices.Concat(values["servers"], values["tools"])
			v.Refuse(&asked.Form, err)
			return renderConsent(v, asked)
		}
		answer.Set("code", code)
		v.ChangeDetail = fmt.Sprintf("They connected %q (%s) to %s.", asked.Client.Name, cmp.Or(asked.Client.Host, "unverified"), asked.Resource)
		if asked.Client.ID == tenants.LoginClientID {
			v.ChangeDetail = "They signed in the command line, to " + map[bool]string{true: "manage the tenant.", false: "call servers."}[asked.Server == tenants.LoginManages]
		}
	} else {
		answer.Set("error", "access_denied")
		v.ChangesNothing = true
	}
	separator := "?"
	if strings.Contains(asked.RedirectURI, "?") {
		separator = "&"
	}
	return v.SeeOther(asked.RedirectURI + separator + answer.Encode())
}

func newClients(cfg site.Config) *tenants.Clients {
	if cfg.NoClientDocuments {
		return tenants.NewClients(cfg.Issuer, nil)
	}
	return tenants.NewClients(cfg.Issuer, &http.Client{
		Transport: cmp.Or(cfg.Dialer, &netguard.Dialer{}).Transport(), Timeout: fetchTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
}
