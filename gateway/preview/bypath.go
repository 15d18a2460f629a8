package preview

import (
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Under localhost, a preview is also served on the main host, since browsers resolve such
// names and many other programs don't. That form is for programs alone: a browser is
// sent on to the preview's own host, and no reply there is a page, a script or a cookie.

// PathPrefix comes before a target's label on the main host.
const PathPrefix = "/preview/"

// ServedByPath reports whether a domain's previews have that form.
func ServedByPath(domain string) bool { return strings.HasSuffix("."+domain, ".localhost") }

// locateByPath also returns the URL as the guest is to see it.
func locateByPath(domain string, u *url.URL) (to Target, inGuest *url.URL, found bool) {
	rest, found := strings.CutPrefix(u.EscapedPath(), PathPrefix)
	if !found || !ServedByPath(domain) {
		return to, nil, false
	}
	first, rest, _ := strings.Cut(rest, "/")
	path, err := url.PathUnescape("/" + rest)
	to, found = parseLabel(first)
	return to, &url.URL{Path: path, RawPath: "/" + rest, RawQuery: u.RawQuery}, found && err == nil
}

// fromBrowser is true of every request that a browser sends to a loopback address, and of a page's to any.
func fromBrowser(r *http.Request) bool { return isPage(r) || r.Header.Get("Sec-Fetch-Site") != "" }

// sendToOwnHost leaves the request as it is, and checks nothing of it.
func (v *visit) sendToOwnHost(w http.ResponseWriter, r *http.Request) {
	own := url.URL{Host: v.to.Label() + "." + v.Domain, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: r.URL.RawQuery}
	if own.Scheme, _, _ = strings.Cut(v.origin, "://"); (&url.URL{Host: r.Host}).Port() != "" {
		own.Host += ":" + (&url.URL{Host: r.Host}).Port()
	}
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Cache-Control", "no-store")
	http.Redirect(w, r, own.String(), http.StatusTemporaryRedirect)
}

var (
	// plainHeaders say nothing of the host that they come from, and nor do those with plainPrefixes.
	plainHeaders  = []string{"Accept-Ranges", "Allow", "Connection", "Content-Encoding", "Content-Length", "Content-Range", "Content-Type", "Etag", "Last-Modified", "Location", "Retry-After", "Upgrade"}
	plainPrefixes = []string{"Mcp-", "Sec-Websocket-", "X-"}
	inlineTypes   = []string{"application/json", "application/jsonl", "application/problem+json", "text/event-stream", "text/plain"}
)

// confine makes a guest's reply fit for the main host.
func confine(header http.Header) {
	for name := range header {
		if !slices.Contains(plainHeaders, name) && !slices.ContainsFunc(plainPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			delete(header, name)
		}
	}
	// Of several types a browser takes the last, so the one that was checked is written again.
	mediaType, parameters, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if header.Set("Content-Type", mime.FormatMediaType(mediaType, parameters)); !slices.Contains(inlineTypes, mediaType) {
		header.Set("Content-Type", "application/octet-stream")
		header.Set("Content-Disposition", "attachment")
	}
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("Cache-Control", "no-store")
}
