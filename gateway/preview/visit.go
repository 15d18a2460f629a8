package preview

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

// visit is one request, and what is known of its sender.
type visit struct {
	*Handler
	to Target
	// origin is the preview's own, unless it is reached under a prefix on the main host.
	origin, prefix string

	tenantID string
	// grant is set if a key was sent. Otherwise linkID, until and linkChanged are.
	grant       *tenants.Grant
	linkID      string
	until       time.Time
	linkChanged <-chan struct{}
	// token is set if it came in the URL.
	token string
	// byCookie says that a browser sent it.
	byCookie bool
}

func (v *visit) serve(w http.ResponseWriter, r *http.Request) error {
	r = r.Clone(r.Context())
	if err := v.identify(r); err != nil {
		return err
	}
	// A browser trades the token for a cookie, so that the guest's scripts never see it.
	if v.token != "" && isPage(r) {
		http.SetCookie(w, &http.Cookie{Name: v.cookieName(), Value: v.token, Path: "/", Expires: v.until, HttpOnly: true, Secure: v.secure(), SameSite: http.SameSiteLaxMode})
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		http.Redirect(w, r, v.origin+r.URL.RequestURI(), http.StatusSeeOther)
		return nil
	}
	release, err := v.admit(v.tenantID, v.to.Sandbox)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		defer cancel()
		v.awaitLossOfAccess(ctx)
	}()
	return v.proxy(w, r.WithContext(ctx))
}

// awaitLossOfAccess returns when what opened the visit no longer would, or ctx ends.
func (v *visit) awaitLossOfAccess(ctx context.Context) {
	if v.grant != nil {
		v.grant.AwaitLoss(ctx, func(now *tenants.Grant) bool {
			return now.Has(tenants.SandboxPreview) && slices.Equal(now.Key.Servers, v.grant.Key.Servers)
		})
		return
	}
	ctx, cancel := context.WithDeadline(ctx, v.until)
	defer cancel()
	for changed, err := v.linkChanged, error(nil); err == nil; {
		select {
		case <-changed:
			_, changed, err = v.OpenLink(ctx, v.linkID)
		case <-ctx.Done():
			return
		}
	}
}

func (v *visit) openLink(ctx context.Context, token string) (err error) {
	if v.linkID, v.until, err = v.Signer.check(token, v.to); err == nil {
		v.tenantID, v.linkChanged, err = v.OpenLink(ctx, v.linkID)
	}
	return err
}

func (v *visit) secure() bool { return strings.HasPrefix(v.origin, "https:") }

func (v *visit) cookieName() string {
	if v.secure() {
		return "__Host-" + linkCookie
	}
	return linkCookie
}

const linkCookie = "bulkhead_preview"

// MayBeSigned is false of a request that only its key can open a preview to.
func MayBeSigned(r *http.Request) bool {
	return takeToken(new(*r.URL)) != "" || slices.ContainsFunc(r.Cookies(), func(c *http.Cookie) bool { return strings.HasSuffix(c.Name, linkCookie) })
}

// identify finds who sent r, and takes the token out of its URL.
func (v *visit) identify(r *http.Request) (err error) {
	if v.token = takeToken(r.URL); v.token != "" {
		return v.openLink(r.Context(), v.token)
	}
	err = fault.New(fault.Unauthenticated, "missing_key", "This preview is private. Open it from a signed link, or send an API key that may preview it.")
	// Another host may have planted a cookie of the same name.
	cookies := r.CookiesNamed(v.cookieName())
	for _, cookie := range cookies[:min(len(cookies), 16)] {
		if err = v.openLink(r.Context(), cookie.Value); err == nil {
			v.byCookie = true
			return v.checkOrigin(r)
		}
	}
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return err
	}
	if v.grant, err = v.Authenticate(r.Context(), strings.TrimSpace(bearer)); err != nil {
		return err
	}
	if v.tenantID = v.grant.Tenant.ID; !v.grant.Has(tenants.SandboxPreview) {
		return fault.New(fault.Forbidden, "scope_required", "A preview needs an admin key, or an agent key with the scope %s.", tenants.SandboxPreview)
	}
	return nil
}

// checkOrigin does what SameSite can't, since all previews are one site.
func (v *visit) checkOrigin(r *http.Request) error {
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	navigates := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	if origin != "" && !strings.EqualFold(origin, v.origin) || site != "" && site != "same-origin" && site != "none" && !navigates {
		return fault.New(fault.Forbidden, "foreign_origin", "Only this preview's own pages may use it.")
	}
	return nil
}

// takeToken removes the token from a URL, and leaves the rest of the query as it was.
// What follows a slash in the token is a path: people append those to signed URLs.
func takeToken(u *url.URL) (token string) {
	var kept []string
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		value, found := strings.CutPrefix(pair, TokenParameter+"=")
		if !found {
			kept = append(kept, pair)
			continue
		}
		var appended string
		if token, appended, found = strings.Cut(value, "/"); !found {
			continue
		}
		if rest, err := url.ParseRequestURI(strings.TrimSuffix(u.EscapedPath(), "/") + "/" + appended); err == nil {
			if u.Path, u.RawPath = rest.Path, rest.RawPath; rest.RawQuery != "" {
				kept = append(kept, rest.RawQuery)
			}
		}
	}
	u.RawQuery = strings.Join(kept, "&")
	return token
}
