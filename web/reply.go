package web

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/a-h/templ"
	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/views"
)

// notices are the only words that a link can make a page say.
var notices = map[string]string{
	"saved":      "Settings saved.",
	"resized":    "Pool resized.",
	"deleted":    "Server deleted.",
	"uploaded":   "Data folder replaced.",
	"moved":      "Data folder moved.",
	"known":      "The catalog has this package, so the server got the catalog's settings, such as its isolation and its data folder. They are under Settings.",
	"forgets":    "The catalog gives this package a data folder. This server has none, or is not pointed at it, so it forgets what it stores when its sandbox ends. You can change that under Settings.",
	"wiped":      "Data wiped.",
	"revoked":    "Key revoked. Its sessions have ended. Any data folder of its is kept, in that server's settings.",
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
	"unplugged":  "Client disconnected.",
	"erased":     "Tenant deleted.",
	"stopped":    "Sandbox stopped.",
	"allowed":    "Host allowed. Running sandboxes can reach it now.",
	"rules":      "Rules saved. They apply to running sandboxes too.",
	"stored":     "Secret saved.",
	"forgotten":  "Secret deleted.",
	"subscribed": "Thank you. The plan applies as soon as Stripe confirms it.",
	"switched":   "Plan switched. It applies from now on.",
	"blocked":    "Package blocked. Its servers have stopped.",
	"unblocked":  "Block lifted.",
	"guardrails": "Guardrails saved. They are in force.",
	"departed":   "That browser is signed out.",
}

// page returns the frame for a page, with the notice that a redirect asked for.
func (v *visit) page() views.Frame {
	frame := v.frame
	if frame.Notice = notices[v.URL.Query().Get("done")]; frame.Notice != "" {
		frame.Address = v.URL.EscapedPath()
	}
	return frame
}

func render(c *fiber.Ctx, page templ.Component) error {
	c.Set("Content-Type", fiber.MIMETextHTMLCharsetUTF8)
	return page.Render(views.WithTabs(visitOf(c).Context(), visitOf(c).mayOpen), c)
}

func redirect(c *fiber.Ctx, path string) error {
	if visitOf(c).fromHTMX() {
		c.Set("HX-Redirect", path)
		c.Status(http.StatusNoContent)
		return nil
	}
	return c.Redirect(path, http.StatusSeeOther)
}

// typed returns the named inputs of a form, to be shown again.
func typed(values url.Values, names ...string) views.Form {
	form := views.Form{Values: map[string]string{}}
	if values.Has(views.SeenInput) {
		form.Values[views.SeenInput] = values.Get(views.SeenInput)
	}
	for _, name := range names {
		form.Values[name] = values.Get(name)
	}
	return form
}

// refuse prepares to show a form again, with err and all that was typed.
func (s *site) refuse(c *fiber.Ctx, form *views.Form, err error) {
	form.Err = s.explain(c, err)
	status := form.Err.Kind.Status()
	if visitOf(c).fromHTMX() || form.Err.Kind == fault.Unauthenticated {
		status = http.StatusUnprocessableEntity
	}
	if wait, ok := form.Err.Headers()["Retry-After"]; ok {
		c.Set("Retry-After", wait)
	}
	c.Status(status)
}

// explain returns what the caller may know of err, and logs what they may not.
func (s *site) explain(c *fiber.Ctx, err error) *fault.Error {
	v, known := visitOf(c), fault.From(err)
	if known.Kind == fault.Internal && v.Context().Err() == nil {
		s.Log.ErrorContext(v.Context(), "request failed", "method", v.Method, "path", plaintext.Head(v.URL.Path, 200), "error", err)
	}
	return known
}

// fail answers for every handler that returns an error.
func (s *site) fail(c *fiber.Ctx, err error) error {
	v := visitOf(c)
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
	known := s.explain(c, err)
	if problem.Status == 0 {
		problem = known.Problem()
	}
	c.Response().ResetBody()
	c.Status(problem.Status)
	switch {
	case v.fromHTMX():
		if v.Method == http.MethodGet && known.Kind == fault.NotFound {
			c.Set("HX-Refresh", "true") // What the page was watching is gone.
		}
		c.Set("Content-Type", fiber.MIMETextPlainCharsetUTF8)
		return c.SendString(problem.Detail)
	case strings.Contains(v.Header.Get("Accept"), "text/html") && !strings.HasPrefix(v.URL.Path, "/api/"):
		return render(c, views.Problem(v.frame, problem.Title, problem.Detail))
	}
	for name, value := range known.Headers() {
		c.Set(name, value)
	}
	return c.JSON(problem, fault.ProblemType)
}
