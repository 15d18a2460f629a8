package auth

import (
	"net/http"
	"strings"
	"time"

	"bulkhead/gateway/preview"
	"bulkhead/web/visit"
)

const (
	// SignInCookie holds a person's sign-in.
	SignInCookie = "bulkhead_sign_in"
	// tenantCookie remembers which tenant to open first. It grants nothing.
	tenantCookie = "bulkhead_tenant"
)

// cookieName adds the prefix with which browsers stop a preview's script from planting
// the cookie. Where they don't honour it, previews run no scripts.
func cookieName(v *visit.Visit, name string) string {
	if preview.GuardsCookies(v.Host, v.Secure()) {
		return "__Host-" + name
	}
	return name
}

func cookieValue(v *visit.Visit, name string) string {
	cookie, err := v.Cookie(cookieName(v, name))
	if err != nil {
		return ""
	}
	return cookie.Value
}

// setCookie sets a host-only cookie. A negative lifetime removes it.
func setCookie(v *visit.Visit, name, value string, lifetime time.Duration) {
	cookie := http.Cookie{
		Name: cookieName(v, name), Value: value, Path: "/", MaxAge: int(lifetime.Seconds()),
		HttpOnly: true, Secure: preview.GuardsCookies(v.Host, v.Secure()), SameSite: http.SameSiteLaxMode,
	}
	// When previews fill a domain's share of cookies, Chromium drops those of high priority last.
	v.Writer.Header().Add("Set-Cookie", cookie.String()+"; Priority=High")
}

// localPath returns next if a browser would read it as a path of this site, or else "/".
func localPath(next string) string {
	odd := func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' }
	if !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.ContainsFunc(next, odd) || len(next) > 8192 {
		return "/"
	}
	return next
}
