package auth

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"bulkhead/internal/fault"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/visit"
)

const (
	// subjectCookie holds the token with which a browser proved itself a subject's.
	subjectCookie = "bulkhead_subject"
	// tripCookie holds a visit to a secret's provider, after whom it is for and a bar.
	tripCookie = "bulkhead_consent"
	// maxCookieBytes leaves room for a name and attributes in the 4,096 that browsers store.
	maxCookieBytes = 3900
)

// connectPages are where a user gives a secret their own value. A link to them holds no secret: a
// person has to be signed in, and a subject's browser has to bring one of their tokens. So
// nobody can have another person's consent land in their own account by passing a link on.
type connectPages struct {
	issuer  *tenants.Issuer
	live    *servers.Live
	tenants *tenants.Store
	vault   *secrets.Vault
	people  People
}

// connecting is a visit by a user who may connect its secret.
type connecting struct {
	*visit.Visit
	user  tenants.User
	shown views.Connection
	// trip is what the vault gave the browser when it set out.
	trip string
}

// asUser finds who is behind a request, which its link or its trip says whom to expect.
func (h connectPages) asUser(handle func(*connecting) error) visit.Handler {
	return func(v *visit.Visit) (err error) {
		c, expected := &connecting{Visit: v}, v.URL.Query().Get("for")
		if strings.HasSuffix(v.Route().Path, "/callback") {
			expected, c.trip, _ = strings.Cut(cookieValue(v, tripCookie), "|")
			expected, _ = url.QueryUnescape(expected)
		}
		var ok bool
		if c.user, ok = tenants.ParseUser(expected); !ok || secrets.CheckName("", v.Params("secret")) != nil || tenants.CheckSlug("", v.Params("tenant")) != nil {
			return fault.New(fault.NotFound, "not_found", "This link is not whole. Copy it again.")
		}
		c.shown.Path = secrets.ConnectPath(v.Params("tenant"), v.Params("secret"))
		if c.user.Subject != "" {
			ok, err = h.admitSubject(c)
		} else {
			ok, err = h.admitPerson(c)
		}
		if !ok {
			return err
		}
		if c.shown.Connection, err = h.vault.Connection(v.TenantID(), v.Params("secret"), c.user); err != nil {
			return err
		}
		if c.shown.Servers = h.live.UsersOf(v.TenantID(), c.shown.Secret.Name); !c.shown.Secret.PerPerson {
			if err := v.Frame.Role.Require(tenants.RoleTenantAdmin); err != nil {
				return err
			}
		}
		return handle(c)
	}
}

// admitPerson reports false once it has answered, or has an error.
func (h connectPages) admitPerson(c *connecting) (bool, error) {
	if err := h.people.Identify(c.Visit); err != nil {
		return false, sendToSignIn(c.Visit, err)
	}
	if err := enter(c.Visit, c.Params("tenant")); err != nil {
		return false, h.people.orConfirmGroups(c.Visit, c.Params("tenant"), err)
	}
	if id := c.user.PersonID; id != "" && id != c.Person.Account.ID {
		return false, fault.New(fault.Forbidden, "wrong_account", "This link is for someone else, and you are signed in as %s. Your own connections are under My connections.", c.Person.Account.Email)
	}
	c.user.PersonID, c.shown.As = c.Person.Account.ID, c.Person.Account.Email
	err := c.Frame.Role.Require(tenants.RoleMember)
	return err == nil, err
}

// admitSubject is admitPerson for a subject, who is asked for proof if their browser has none.
func (h connectPages) admitSubject(c *connecting) (bool, error) {
	grant, err := h.subjectOf(c.Visit, cookieValue(c.Visit, subjectCookie))
	if fault.Is(err, fault.Unauthenticated) || err == nil && grant.User() != c.user {
		return false, h.askForProof(c.Visit, c.user, views.Form{})
	}
	if err != nil {
		return false, err
	}
	c.Key, c.Grant, c.shown.As, c.shown.Query = grant.Key, grant, c.user.Subject+" of "+grant.Key.Name, "?"+url.Values{"for": {c.user.String()}, "key": {grant.Key.ID}}.Encode()
	c.ChangeDetail = fmt.Sprintf("It was the subject %q, in their browser.", c.user.Subject)
	err = c.Enter(grant.Tenant)
	return err == nil, err
}

// subjectOf returns the grant of a token that has a subject of the route's tenant, or an Unauthenticated fault.
func (h connectPages) subjectOf(v *visit.Visit, token string) (*tenants.Grant, error) {
	grant, err := h.issuer.Authenticate(v.Context(), token)
	if token == "" || errors.Is(err, tenants.ErrElsewhere) || err == nil && (grant.User().Subject == "" || grant.Tenant.Slug != v.Params("tenant")) {
		return nil, fault.New(fault.Unauthenticated, "invalid_token", "This is not a token that the application made for one of its users.")
	}
	return grant, err
}

// askForProof says the same of a tenant or a key that doesn't exist.
func (h connectPages) askForProof(v *visit.Visit, user tenants.User, form views.Form) error {
	proof := views.Proof{Form: form, Secret: v.Params("secret"), User: user, Action: secrets.ConnectPath(v.Params("tenant"), v.Params("secret")) + "/vouch"}
	if tenant, err := h.tenants.TenantBySlug(v.Context(), v.Params("tenant")); err == nil {
		key, _ := h.tenants.Key(v.Context(), tenant.ID, v.Query("key")) // Its token still proves a subject.
		if page, err := url.Parse(key.ConnectURL); err == nil && page.Host != "" {
			query := page.Query()
			query.Set("secret", proof.Secret)
			page.RawQuery, proof.Application = query.Encode(), page
		}
	}
	v.ChangesNothing = true
	return v.Render(views.AskForProof(v.Frame, proof))
}

// vouch takes a subject's token from their browser, if that was typed here or comes from the page of the token's own application.
func (h connectPages) vouch(v *visit.Visit, values url.Values) error {
	token := strings.TrimSpace(values.Get("token"))
	expected, _ := tenants.ParseUser(values.Get("for"))
	grant, err := h.subjectOf(v, token)
	switch {
	case err != nil:
	case !expected.IsZero() && grant.User() != expected:
		err = fault.New(fault.Unauthenticated, "invalid_token", "This link is for another user than that token.")
	case len(token) > maxCookieBytes:
		err = fault.New(fault.Invalid, "token_too_large", "A browser can keep a token of up to %d bytes. Make one with no lists.", maxCookieBytes)
	case v.Header.Get("Origin") != v.Origin() && !isOriginOf(grant.Key.ConnectURL, v.Header.Get("Origin")):
		err = fault.New(fault.Forbidden, "wrong_origin", "This did not come from the application's own page. An admin names that in its key's connect_url.")
	}
	if err != nil && !expected.IsZero() {
		var form views.Form
		v.Refuse(&form, err)
		return h.askForProof(v, expected, form)
	}
	if err != nil {
		return err
	}
	setCookie(v, subjectCookie, token, secrets.ConsentPatience)
	return v.SeeOther(secrets.ConnectPath(grant.Tenant.Slug, v.Params("secret")) + "?" + url.Values{"for": {grant.User().String()}, "key": {grant.Key.ID}}.Encode())
}

func isOriginOf(page, origin string) bool {
	u, err := url.Parse(page)
	return err == nil && u.Host != "" && strings.EqualFold(origin, u.Scheme+"://"+strings.TrimSuffix(u.Host, map[string]string{"https": ":443", "http": ":80"}[u.Scheme]))
}

func (h connectPages) page(c *connecting) error {
	if c.shown.Secret.OAuth.IsConsent() {
		c.LetFormsLeave()
	}
	frame := c.Page()
	frame.Address = "" // A subject's page needs its query.
	c.shown.TenantName, frame.Tenant, frame.Role = frame.Tenant.Title(), tenants.Tenant{}, ""
	return c.Render(views.ConnectPage(frame, c.shown))
}

// connect stores a typed value, or sets out for the provider.
func (h connectPages) connect(c *connecting) error {
	values, err := c.ReadForm()
	if err != nil {
		return err
	}
	hosts := strings.Fields(values.Get("hosts"))
	switch {
	case !slices.Equal(hosts, c.shown.Secret.Hosts):
		err = secrets.ErrHostsChanged
	case c.shown.Secret.OAuth.IsConsent():
		var address, trip string
		if address, trip, err = h.vault.StartConsent(c.Context(), c.TenantID(), c.shown.Secret.Name, c.user, secrets.SiteOf(c.Origin(), c.Frame.Tenant.Slug, c.shown.Secret.Name)); err == nil {
			setCookie(c.Visit, tripCookie, url.QueryEscape(c.user.String())+"|"+trip, secrets.ConsentPatience)
			c.ChangesNothing = true
			return c.SeeOther(address)
		}
	default:
		err = h.vault.Connect(c.Context(), c.TenantID(), c.shown.Secret.Name, c.user, strings.TrimSpace(values.Get("value")), hosts)
	}
	return h.conclude(c, err, "connected")
}

func (h connectPages) finish(c *connecting) error {
	setCookie(c.Visit, tripCookie, "", -time.Second)
	c.ReadsData = true // It goes on record, though it is a GET.
	return h.conclude(c, h.vault.FinishConsent(c.Context(), c.TenantID(), c.shown.Secret.Name, c.user, c.trip, c.URL.Query()), "connected")
}

func (h connectPages) disconnect(c *connecting) error {
	return h.conclude(c, h.vault.Disconnect(c.Context(), c.TenantID(), c.shown.Secret.Name, c.shown.User), "unlinked")
}

// conclude shows a failure beside the form, or leads to where the connection is shown.
func (h connectPages) conclude(c *connecting, err error, notice string) error {
	switch {
	case err != nil:
		c.Refuse(&c.shown.Form, err)
		return h.page(c)
	case c.user.Subject != "":
		return c.Redirect(c.shown.Path + c.shown.Query + "&done=" + notice)
	case c.shown.Secret.PerPerson:
		return c.Redirect(c.Frame.Path("/connections?done=" + notice))
	}
	return c.Redirect(c.Frame.Path("/secrets?done=" + notice))
}

// clientMetadata is a secret's client ID metadata document. It says the same of one that doesn't exist.
func clientMetadata(v *visit.Visit) error {
	if err := cmp.Or(tenants.CheckSlug("tenant", v.Params("tenant")), secrets.CheckName("secret", v.Params("secret"))); err != nil {
		return err
	}
	site := secrets.SiteOf(v.Origin(), v.Params("tenant"), v.Params("secret"))
	return v.JSON(struct {
		ID string `json:"client_id"`
		*oauthex.ClientRegistrationMetadata
	}{site.MetadataURL, site.Metadata()})
}
