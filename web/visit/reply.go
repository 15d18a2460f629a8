package visit

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/a-h/templ"
	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/views"
	"bulkhead/web/roles"
)

// Notices are the only words that a link can make a page say.
var Notices = map[string]string{
	"saved":      "Settings saved.",
	"resized":    "Pool resized.",
	"deleted":    "Server deleted.",
	"uploaded":   "Data folder replaced.",
	"moved":      "Data folder moved.",
	"known":      "The catalog has this package, so the server got the catalog's settings, such as its isolation and its data folder. They are under Settings.",
	"forgets":    "The catalog gives this package a data folder. This server has none, or is not pointed at it, so it forgets what it stores when its sandbox ends. You can change that under Settings.",
	"wiped":      "Data wiped.",
	"revoked":    "Key revoked. Its sessions have ended. Any data folder of its is kept, in that server's settings.",
	"key":        "Key saved. It applies from the next request, to open sessions and tokens too.",
	"cancelled":  "Key revoked.",
	"token":      "Token revoked.",
	"accepted":   "Accepted.",
	"dismissed":  "Dismissed. It comes back if the server presents it again.",
	"policy":     "Policy saved. It applies from the next call.",
	"read-only":  "Read-only tools saved.",
	"approved":   "Call approved.",
	"rejected":   "Call rejected.",
	"imported":   "Servers added. They are being built.",
	"team":       "Team saved.",
	"withdrawn":  "Invitation withdrawn.",
	"password":   "Password changed. Your other browsers are signed out.",
	"linked":     "Single sign-on is connected.",
	"suspended":  "Tenant suspended.",
	"resumed":    "Tenant resumed.",
	"draining":   "The worker is draining. Its sandboxes go to sleep, and wake on other workers.",
	"undrained":  "The worker takes sandboxes again.",
	"given-up":   "Worker given up.",
	"unplugged":  "Client disconnected.",
	"asked":      "Request sent to the operator.",
	"answered":   "Request answered.",
	"retracted":  "Server withdrawn. Tenants that have it keep it.",
	"erased":     "Tenant deleted.",
	"stopped":    "Sandbox stopped.",
	"allowed":    "Host allowed. Running sandboxes can reach it now.",
	"rules":      "Rules saved. They apply to running sandboxes too.",
	"stored":     "Secret saved.",
	"connected":  "Connected. Send your request again.",
	"unlinked":   "Disconnected. No server can use it any more.",
	"toolset":    "Toolset saved. Its clients are told.",
	"no-toolset": "Toolset deleted.",
	"forgotten":  "Secret deleted.",
	"subscribed": "Thank you. The plan applies as soon as Stripe confirms it.",
	"switched":   "Plan switched. It applies from now on.",
	"blocked":    "Package blocked. Its servers have stopped.",
	"unblocked":  "Block lifted.",
	"guardrails": "Guardrails saved. They are in force.",
	"departed":   "That browser is signed out.",
}

// Page returns the frame for a page, with the notice that a redirect asked for.
func (v *Visit) Page() views.Frame {
	frame := v.Frame
	if frame.Notice = Notices[v.URL.Query().Get("done")]; frame.Notice != "" {
		frame.Address = v.URL.EscapedPath()
	}
	return frame
}

// Render sends a page.
func (v *Visit) Render(page templ.Component) error {
	v.rendered = true
	v.Set("Content-Type", fiber.MIMETextHTMLCharsetUTF8)
	return page.Render(views.WithTabs(v.Context(), v.MayOpen), v.ctx)
}

// Redirect sends a browser to a path, also from htmx.
func (v *Visit) Redirect(path string) error {
	v.ctx.Response().ResetBody() // A button may have run a handler of the API.
	if v.FromHTMX() {
		v.Set("HX-Redirect", path)
		v.Status(http.StatusNoContent)
		return nil
	}
	return v.SeeOther(path)
}

// UpdatePage answers a script's request with nothing, and has its page bring itself up to date.
func (v *Visit) UpdatePage() error {
	v.ctx.Response().ResetBody()
	v.Set("HX-Trigger", "live:now")
	v.Status(http.StatusNoContent)
	return nil
}

// SeeOther redirects to an address that may be another site's.
func (v *Visit) SeeOther(address string) error { return v.ctx.Redirect(address, http.StatusSeeOther) }

// Answer sends what a call returned as JSON, unless the call failed.
func (v *Visit) Answer(value any, err error) error {
	if err != nil {
		return err
	}
	return v.JSON(value)
}

// Refuse prepares to show a form again, with err and all that was typed.
func (v *Visit) Refuse(form *views.Form, err error) {
	form.Err = v.Explain(err)
	status := form.Err.Kind.Status()
	if v.FromHTMX() || form.Err.Kind == fault.Unauthenticated {
		status = http.StatusUnprocessableEntity
	}
	if wait, ok := form.Err.Headers()["Retry-After"]; ok {
		v.Set("Retry-After", wait)
	}
	v.Status(status)
}

// Explain returns what the caller may know of err, and logs what they may not.
func (v *Visit) Explain(err error) *fault.Error {
	known := fault.From(err)
	if known.Kind == fault.Internal && v.Context().Err() == nil {
		v.Log.ErrorContext(v.Context(), "request failed", "method", v.Method, "path", plaintext.Head(v.URL.Path, 200), "error", err)
	}
	return known
}

var problemTitles = map[fault.Kind]string{
	fault.NotFound: "Nothing is here", fault.Forbidden: "That is not open to you", fault.Conflict: "That can't be done now", fault.Throttled: "Wait a moment",
}

// fail answers for every handler that returns an error.
func fail(v *Visit, err error) error {
	var problem fault.Problem
	if routing, ok := errors.AsType[*fiber.Error](err); ok {
		err = fault.New(fault.NotFound, "not_found", "There is nothing at this address.")
		if routing.Code != http.StatusNotFound {
			problem = fault.Problem{
				Type: "about:blank", Title: http.StatusText(http.StatusMethodNotAllowed), Status: http.StatusMethodNotAllowed,
				Code: "method_not_allowed", Detail: "This address does not take that method.",
			}
		}
	}
	known := v.Explain(err)
	if problem.Status == 0 {
		problem = known.Problem()
	}
	v.ctx.Response().ResetBody()
	v.Status(problem.Status)
	switch {
	case v.FromHTMX():
		v.Set("Content-Type", fiber.MIMETextPlainCharsetUTF8)
		return v.ctx.SendString(problem.Detail)
	case strings.Contains(v.Header.Get("Accept"), "text/html") && !strings.HasPrefix(v.URL.Path, "/api/"):
		v.refusal = problem.Detail
		return v.Render(views.Problem(v.Frame, cmp.Or(problemTitles[known.Kind], "That did not work"), problem.Detail))
	}
	for name, value := range known.Headers() {
		v.Set(name, value)
	}
	return v.JSON(problem, fault.ProblemType)
}

var serverInPath = regexp.MustCompile(`^/servers/[^/]+`)

// MayOpen reports whether a link is worth showing. It guards nothing.
func (v *Visit) MayOpen(href string) bool {
	path, ofTenant := strings.CutPrefix(href, v.Frame.Path(""))
	return !ofTenant || v.Frame.Role.AtLeast(roles.Least(http.MethodGet, serverInPath.ReplaceAllLiteralString(path, "/servers/:server")))
}

// ContentSecurityPolicy lets a page load only its own site's files.
const ContentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// LetFormsLeave is for a page whose forms lead to another site. Browsers apply form-action to each redirect after a form.
func (v *Visit) LetFormsLeave() {
	v.Set("Content-Security-Policy", strings.Replace(ContentSecurityPolicy, "form-action 'self'; ", "", 1))
}

// LetScriptsStyle is for the page with a terminal, whose library writes style sheets. It still runs no inline script.
func (v *Visit) LetScriptsStyle() {
	v.Set("Content-Security-Policy", strings.Replace(ContentSecurityPolicy, "style-src 'self'", "style-src 'self' 'unsafe-inline'", 1))
}
