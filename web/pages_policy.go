package web

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/views"
)

// policyFormBytes holds the largest document, however it is escaped.
const policyFormBytes = 4 * policy.MaxDocumentBytes

func (s *site) policyPage(list policyList) fiber.Handler {
	return func(c *fiber.Ctx) error {
		v := visitOf(c)
		current := s.Policy.Current(v.tenantID()).Version
		values := url.Values{"base_version": {strconv.Itoa(current.Version)}, "approval_seconds": {strconv.Itoa(current.ApprovalSeconds)}}
		values.Set("self_approval", checkbox(current.AllowsSelfApproval()))
		return s.renderPolicy(c, v.page(), list.form(list.rowsOf(current.Document), values), current.Document)
	}
}

// renderPolicy shows a list with what each of its rows matches. rows has that list as the form does.
func (s *site) renderPolicy(c *fiber.Ctx, frame views.Frame, form views.PolicyForm, rows policy.Document) error {
	form.Matches = s.Policy.Pinned(visitOf(c).tenantID()).List(rows, form.List)
	return render(c, views.Policy(frame, form))
}

// readDraft returns a list as its form has it.
func readDraft(v *visit, list policyList) (values url.Values, rows []row, edit policy.Document, err error) {
	if values, err = v.formUpTo(policyFormBytes); err != nil {
		return nil, nil, edit, err
	}
	rows = list.read(values)
	edit = list.document(rows)
	if list.name == views.RuleList {
		edit.ApprovalSeconds, edit.SelfApproval = positive(values.Get("approval_seconds")), new(values.Get("self_approval") != "")
	}
	return values, rows, edit, nil
}

// draftPolicy serves the buttons that change nothing but the form.
func (s *site) draftPolicy(list policyList) fiber.Handler {
	return func(c *fiber.Ctx) error {
		v := visitOf(c)
		v.changesNothing = true
		values, rows, edit, err := readDraft(v, list)
		if err != nil {
			return err
		}
		verb, number, _ := strings.Cut(values.Get("do"), " ")
		i, _ := strconv.Atoi(number)
		rows, focus := list.rearrange(rows, verb, i)
		form := list.form(rows, values)
		switch form.Focus, form.Unsaved = focus, true; verb {
		case "add", "template":
			form.Show(focus)
		case "swap":
			form.Show(i)
		case "show":
			form.Show(i)
			saved := s.Policy.Current(v.tenantID()).Document
			form.Unsaved = !slices.EqualFunc(rows, list.rowsOf(saved), maps.Equal) ||
				list.name == views.RuleList && (edit.ApprovalSeconds != saved.ApprovalSeconds || edit.AllowsSelfApproval() != saved.AllowsSelfApproval())
		case "replay":
			if replay, err := s.Policy.Replay(v.Context(), v.tenantID(), edit); err != nil {
				s.refuse(c, &form.Form, err)
				list.showError(&form)
			} else {
				form.Replay = &replay
			}
		}
		v.frame.Address = v.frame.Path(views.PolicyPaths[list.name])
		return s.renderPolicy(c, v.frame, form, list.document(rows))
	}
}

func (s *site) savePolicy(list policyList) fiber.Handler {
	return func(c *fiber.Ctx) error {
		v := visitOf(c)
		values, rows, edit, err := readDraft(v, list)
		if err != nil {
			return err
		}
		base, _ := strconv.Atoi(values.Get("base_version")) // Without it, only a first version is saved.
		saved, err := s.Policy.Save(v.Context(), v.tenantID(), edit, base, v.person.Account.Email)
		if err == nil {
			v.notePolicy(saved)
			return redirect(c, v.frame.Path(views.PolicyPaths[list.name]+"?done=policy"))
		}
		form := list.form(rows, values)
		if form.Unsaved = true; fault.Is(err, fault.Conflict) {
			current := s.Policy.Current(v.tenantID())
			form.Values["base_version"] = strconv.Itoa(current.Version.Version)
			err = fault.New(fault.Conflict, "policy_changed", "Nothing was saved, because %s changed the policy while you were editing. See that under Versions, or save again to replace it.", current.Author)
		}
		s.refuse(c, &form.Form, err)
		besideItsList(&form.Form)
		list.showError(&form)
		return s.renderPolicy(c, v.frame, form, edit)
	}
}

func (s *site) policyVersionsPage(c *fiber.Ctx) error {
	v := visitOf(c)
	versions, next, err := s.pageOfPolicies(c, 20)
	if err != nil {
		return err
	}
	return render(c, views.PolicyVersions(v.page(), versions, s.Policy.Current(v.tenantID()).Version.Version, next))
}

func (s *site) restorePolicy(c *fiber.Ctx) error {
	v := visitOf(c)
	old, err := s.policyVersion(c)
	if err != nil {
		return err
	}
	saved, err := s.Policy.Save(v.Context(), v.tenantID(), old.Document, c.QueryInt("base_version", policy.AnyVersion), v.person.Account.Email)
	if err != nil {
		return err
	}
	v.notePolicy(saved)
	return redirect(c, v.frame.Path("/policy/versions?done=policy"))
}

// toolsByServer returns the tools that keep takes, of the servers that have any.
func (s *site) toolsByServer(v *visit, keep func(policy.Tool) bool) (servers []views.ServerTools) {
	for _, route := range s.Catalog.Routes(v.tenantID()) {
		if tools := slices.DeleteFunc(s.Policy.Tools(route), func(tool policy.Tool) bool { return !keep(tool) }); len(tools) > 0 {
			servers = append(servers, views.ServerTools{Server: route.Name, Tools: tools})
		}
	}
	return servers
}

func (s *site) readOnlyPage(c *fiber.Ctx) error {
	v := visitOf(c)
	return render(c, views.ReadOnlyTools(v.page(), s.toolsByServer(v, func(policy.Tool) bool { return true })))
}

// confirmReadOnly takes a form's word on each tool whose box was changed. "confirmed" lists
// those that were ticked when it opened, and "read-only" those that are now. Both hold a
// server's name and a tool's digest. first is as for SetReadOnly.
func (s *site) confirmReadOnly(v *visit, values url.Values, first func() error) error {
	verdicts, listed := policy.Verdicts{}, map[[2]string]bool{}
	for _, name := range []string{"confirmed", "read-only"} {
		for _, value := range values[name] {
			listed[[2]string{name, value}] = true
		}
	}
	for entry := range listed {
		if ticked := listed[[2]string{"read-only", entry[1]}]; ticked != listed[[2]string{"confirmed", entry[1]}] {
			server, digest, _ := strings.Cut(entry[1], " ")
			if verdicts[server] == nil {
				verdicts[server] = map[string]bool{}
			}
			verdicts[server][digest] = ticked
		}
	}
	if err := s.Policy.SetReadOnly(v.Context(), v.tenantID(), verdicts, v.person.Account.Email, first); err != nil {
		return err
	}
	for _, route := range s.Catalog.Routes(v.tenantID()) {
		if verdicts[route.Name] == nil {
			continue
		}
		var confirmed []string
		for _, tool := range s.Policy.Tools(route) {
			if tool.Confirmed {
				confirmed = append(confirmed, tool.Name)
			}
		}
		v.changeDetail = strings.TrimSpace(fmt.Sprintf("%s The read-only tools of %s are %q.", v.changeDetail, route.Name, confirmed))
	}
	return nil
}

func (s *site) saveReadOnly(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.formUpTo(mediumBodyBytes)
	if err != nil {
		return err
	}
	if err := s.confirmReadOnly(v, values, nil); err != nil {
		return err
	}
	return redirect(c, v.frame.Path("/policy/read-only?done=read-only"))
}
