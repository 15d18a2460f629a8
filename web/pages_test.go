package web

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"bulkhead/static"
	"bulkhead/web/auth"
	"bulkhead/web/visit"
)

func cookieOf(t *testing.T, r reply) *http.Cookie {
	t.Helper()
	cookie, err := http.ParseSetCookie(r.Header().Get("Set-Cookie"))
	must(t, err)
	return cookie
}

func TestFirstRun(t *testing.T) {
	f := newFixture(t)
	visitor := f.anonymous()
	token, err := f.Accounts.SetupToken(t.Context())
	must(t, err)
	link := "/setup?token=" + token
	visitor.get("/").leadsTo("/sign-in")
	visitor.get("/sign-in").want(200, "No account exists yet").lacks(token)
	visitor.get("/setup").want(403).lacks(token)
	visitor.post("/setup", "email", "op@example.com", "password", testPassword).want(403)
	visitor.get(link).want(200)
	visitor.post("/setup", "token", token, "email", "not an address", "password", testPassword).
		want(422, `value="not an address"`, "Enter an email address", token).lacks(testPassword)

	cookie := cookieOf(t, visitor.post("/setup", "token", token, "email", "op@example.com", "password", testPassword).leadsTo("/"))
	if !cookie.HttpOnly || cookie.Domain != "" || cookie.SameSite != http.SameSiteLaxMode {
		t.Errorf("cookie: %+v", cookie)
	}
	visitor.get(link).want(409)
	operator := visitor.with("Cookie", cookie.Name+"="+cookie.Value)
	operator.get("/").leadsTo("/new-tenant")
	operator.post("/new-tenant", "slug", "Not Valid", "name", "Kept").want(422, `value="Not Valid"`, `value="Kept"`, "lower-case")
	operator.post("/new-tenant", "slug", "acme").leadsTo("/t/acme/servers")
	operator.get("/t/acme/servers").want(200, "No servers yet", "gvisor", "It was asked for.")

	operator.post("/sign-out").leadsTo("/sign-in")
	operator.get("/t/acme/keys").leadsTo("/sign-in?next=%2Ft%2Facme%2Fkeys")
	if strings.Contains(f.logged.text.String(), token) {
		t.Error("the token is in the log")
	}
}

func TestSignIn(t *testing.T) {
	f := newFixture(t)
	laptop, _, _ := f.owner("acme")
	signIn := func(c client, password, next string) reply {
		return c.post("/sign-in", "email", "acme@example.com", "password", password, "next", next)
	}
	signIn(f.anonymous(), testPassword, "//elsewhere.example").leadsTo("/")

	overTLS := f.anonymous().with("Origin", "https://bulkhead.localhost")
	overTLS.origin = "https://bulkhead.localhost"
	cookie := cookieOf(t, signIn(overTLS, testPassword, "/t/acme/keys").leadsTo("/t/acme/keys"))
	if cookie.Name != "__Host-"+auth.SignInCookie || !cookie.Secure {
		t.Errorf("cookie under TLS: %+v", cookie)
	}
	overTLS.with("Cookie", auth.SignInCookie+"="+cookie.Value).get("/").leadsTo("/sign-in")
	phone := overTLS.with("Cookie", "a=b", cookie.Name+"="+cookie.Value)
	phone.get("/account").want(200, "This browser")
	phone.post("/account/sign-out-everywhere").leadsTo("/sign-in")
	laptop.get("/").leadsTo("/sign-in")

	for range 5 {
		signIn(f.anonymous(), "a wrong guess", "").want(422, "don&#39;t match", `value="acme@example.com"`)
	}
	if signIn(f.anonymous(), testPassword, "").want(429, "Too many").Header().Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
}

func TestEveryChangeNeedsTheExactOrigin(t *testing.T) {
	f := newFixture(t)
	browser, api, _ := f.owner("acme")
	api.addServer("one")
	fill := strings.NewReplacer(":tenant", "acme", ":server", "one")
	for _, route := range realRoutes("/") {
		method, path, _ := strings.Cut(fill.Replace(route), " ")
		// These read no cookie.
		if method == http.MethodGet || strings.HasPrefix(path, visit.APIPrefix) || strings.HasPrefix(path, "/scim/") || path == "/stripe/webhook" || strings.HasSuffix(path, "/vouch") || strings.HasPrefix(path, "/oauth/") && path != "/oauth/authorize" {
			continue
		}
		for _, origins := range [][]string{
			nil, {"null"}, {"http://127.0.0.1:8081"}, {"https://127.0.0.1:8080"}, {"http://one--acme.bulkhead.localhost:8080"}, {"http://elsewhere.example", testOrigin},
		} {
			browser.with("Origin", origins...).do(method, path, "").want(403, "Nothing was changed")
		}
	}
	browser.post("/t/acme/servers/one/delete").leadsTo("/t/acme/servers?done=deleted")
}

func TestEveryTenantPageNeedsAMember(t *testing.T) {
	f := newFixture(t)
	member, api, acme := f.owner("acme")
	stranger, _, _ := f.owner("other")
	api.addServer("one")
	f.invoice(acme, "team")
	inline := regexp.MustCompile(`<script>|<style| style=| on[a-z]+=|hx-on`)
	api.do(http.MethodPut, "/api/v1/toolsets/all", `{"tools":["*"]}`).want(200)
	fill := strings.NewReplacer(":name", "all", ":tenant", "acme", ":server", "one", ":entry", "time", ":seq", "1", ":number", "1", ":approval", f.hold(acme, "one").ID,
		"keys/:id", "keys/"+api.postKey(`{"name":"app"}`).ID, "members/:id", strings.TrimPrefix(api.memberPath("acme@example.com"), "/t/acme/team/"))
	for _, route := range realRoutes("/t/") {
		method, path, _ := strings.Cut(fill.Replace(route), " ")
		f.anonymous().do(method, path, "").want(303)
		stranger.do(method, path, "").want(404, "no tenant of that name")
		if method != http.MethodGet {
			continue
		}
		if strings.Contains(route, ":server") {
			stranger.get(strings.Replace(path, "acme", "other", 1)).want(404)
		}
		page := member.get(path)
		if strings.HasSuffix(path, "/data") && strings.Contains(route, ":server") { // It is a download, and this server has none.
			page.want(409, "has no data folder")
			continue
		}
		if strings.Contains(route, "/sandboxes/:id") { // There is none, and the browser's tests have these.
			if page.Code < 400 {
				t.Errorf("%s: %d", path, page.Code)
			}
			continue
		}
		if strings.HasSuffix(path, "/tool") { // Its query names one.
			page.want(404, "has no tool")
			continue
		}
		if page.Code >= 400 || inline.Match(page.Body.Bytes()) || page.Header().Get("Content-Security-Policy") != visit.ContentSecurityPolicy ||
			page.Header().Get("Cache-Control") != "no-store" || page.Header().Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%s: %d %v %q", path, page.Code, page.Header(), inline.Find(page.Body.Bytes()))
		}
	}
}

func TestKeyAndPoolForms(t *testing.T) {
	f := newFixture(t)
	browser, api, _ := f.owner("acme")
	api.addServer("one")
	api.addServer("two")
	browser.post("/t/acme/new-key", "name", "Kept", "days", "7", "role", "agent", "scope", "some").want(422, `value="Kept"`, "at least one server")
	page := browser.post("/t/acme/new-key", "name", "<b>Laptop</b>", "days", "7", "role", "agent", "scope", "some", "servers", "two").
		want(200, "/mcp/acme/two", "&lt;b&gt;Laptop").lacks("/mcp/acme/one")
	token := regexp.MustCompile(`bh_[0-9a-f]+`).FindString(page.Body.String())
	grant, err := f.Tenants.Authenticate(t.Context(), token)
	must(t, err)
	if !grant.MayUse("two") || grant.MayUse("one") || grant.Key.ExpiresAt == nil {
		t.Errorf("key: %+v", grant.Key)
	}
	browser.get("/t/acme/keys").want(200, "in 7 days").lacks(token)

	browser.post("/t/acme/pools/one", "pool.warm", "2", "pool.min", "17").want(422, `value="17"`, "The minimum (17)")
	browser.post("/t/acme/pools/one", "pool.warm", "2", "pool.min", "1").leadsTo("/t/acme/pools?done=resized")
	api.get("/api/v1/servers/one").want(200, `"pool":{"warm":2,"min":1}`)
}

func TestAssetsAndUnknownPaths(t *testing.T) {
	visitor := newFixture(t).anonymous()
	style := visitor.get(static.URL("app.css")).want(200).Header()
	if !strings.HasPrefix(style.Get("Content-Type"), "text/css") || !strings.Contains(style.Get("Cache-Control"), "immutable") {
		t.Errorf("headers: %v", style)
	}
	visitor.get("/static/licences/htmx.txt").want(200)
	for _, path := range []string{"/static/", "/static/static.go", "/static/../web/openapi.json", "/.well-known/openid-configuration", "//api/v1/servers"} {
		visitor.get(path).want(404, "not_found")
	}
	visitor.with("Accept", "text/html").get("/nothing").want(404, "<h1>Nothing is here</h1>")
	visitor.do("PUT", "/", "").want(405, "method_not_allowed")
}
