package dashboard

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"bulkhead/guardrail"
	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/servers/routes"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

// policyFormBytes holds the largest document, however it is escaped.
const policyFormBytes = 4 * policy.MaxDocumentBytes

type policyPages struct {
	guardrails *guardrail.Keeper
	policy     *policy.Service
	routes     *routes.Table
	policyAPI  api.Policy
}

func (h policyPages) policyPage(list policyList) visit.Handler {
	return func(v *visit.Visit) error {
		current := h.policy.Current(v.TenantID()).Version
		values := url.Values{"base_version": {strconv.Itoa(current.Version)}, "approval_seconds": {strconv.Itoa(current.ApprovalSeconds)}}
		values.Set("self_approval", forms.Checkbox(current.AllowsSelfApproval()))
		values.Set("first_row", v.Query("first_row"))
		form := list.form(list.rowsOf(current.Document), values)
		form.Builder = h.readBuilder(v, values)
		return h.renderPolicy(v, v.Page(), form, current.Document)
	}
}

// renderPolicy shows a list with what each of its rows matches. rows has that list as the form does.
func (h policyPages) renderPolicy(v *visit.Visit, frame views.Frame, form views.PolicyForm, rows policy.Document) error {
	form.Matches = h.policy.Pinned(v.TenantID()).List(rows, form.List)
	return v.Render(views.Policy(frame, form))
}

// readDraft returns a list as its form has it.
func readDraft(v *visit.Visit, list policyList) (values url.Values, rows []row, edit policy.Document, err error) {
	if values, err = v.ReadFormUpTo(policyFormBytes); err != nil {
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
func (h policyPages) draftPolicy(list policyList) visit.Handler {
	return func(v *visit.Visit) error {
		v.ChangesNothing = true
		values, rows, edit, err := readDraft(v, list)
		if err != nil {
			return err
		}
		verb, number, _ := strings.Cut(values.Get("do"), " ")
		i, _ := strconv.Atoi(number)
		rows, focus := list.rearrange(rows, verb, i)
		builder := h.readBuilder(v, values)
		if verb == "built" && builder.CEL != "" {
			rows, focus, builder = append(rows, builtRow(builder, rows)), len(rows), h.readBuilder(v, nil)
		}
		h.tryBuilt(v, &builder, rows)
		form := list.form(rows, values)
		switch form.Focus, form.Unsaved, form.Builder = focus, true, builder; verb {
		case "add", "template", "built":
			form.Show(focus)
		case "swap":
			form.Show(i)
		case "show":
			form.Show(i)
			saved := h.policy.Current(v.TenantID()).Document
			form.Unsaved = !slices.EqualFunc(rows, list.rowsOf(saved), maps.Equal) ||
				list.name == views.RuleList && (edit.ApprovalSeconds != saved.ApprovalSeconds || edit.AllowsSelfApproval() != saved.AllowsSelfApproval())
		case "replay":
			if replay, err := h.policy.Replay(v.Context(), v.TenantID(), edit); err != nil {
				v.Refuse(&form.Form, err)
				list.showError(&form)
			} else {
				form.Replay = &replay
			}
		}
		v.Frame.Address = v.Frame.Path(views.PolicyPaths[list.name])
		return h.renderPolicy(v, v.Frame, form, list.document(rows))
	}
}

func (h policyPages) savePolicy(list policyList) visit.Handler {
	return func(v *visit.Visit) error {
		values, rows, edit, err := readDraft(v, list)
		if err != nil {
			return err
		}
		base, _ := strconv.Atoi(values.Get("base_version")) // Without it, only a first version is saved.
		saved, err := h.policy.Save(v.Context(), v.TenantID(), edit, base, v.Person.Account.Email)
		if err == nil {
			api.NotePolicy(v, saved)
			return v.Redirect(v.Frame.Path(views.PolicyPaths[list.name] + "?done=policy"))
		}
		form := list.form(rows, values)
		if form.Unsaved, form.Builder = true, h.readBuilder(v, values); fault.Is(err, fault.Conflict) {
			current := h.policy.Current(v.TenantID())
			form.Values["base_version"] = strconv.Itoa(current.Version.Version)
			err = fault.New(fault.Conflict, "policy_changed", "Nothing was saved, because %s changed the policy while you were editing. See that under Versions, or save again to replace it.", current.Author)
		}
		v.Refuse(&form.Form, err)
		forms.BesideItsList(&form.Form)
		list.showError(&form)
		return h.renderPolicy(v, v.Frame, form, edit)
	}
}

func (h policyPages) policyVersionsPage(v *visit.Visit) error {
	versions, next, err := h.policyAPI.PageOfPolicies(v, 20)
	if err != nil {
		return err
	}
	return v.Render(views.PolicyVersions(v.Page(), versions, h.policy.Current(v.TenantID()).Version.Version, next))
}

func (h policyPages) restorePolicy(v *visit.Visit) error {
	old, err := h.policyAPI.PolicyVersion(v)
	if err != nil {
		return err
	}
	saved, err := h.policy.Save(v.Context(), v.TenantID(), old.Document, v.QueryInt("base_version", policy.AnyVersion), v.Person.Account.Email)
	if err != nil {
		return err
	}
	api.NotePolicy(v, saved)
	return v.Redirect(v.Frame.Path("/policy/versions?done=policy"))
}

// toolsByServer returns the tools that keep takes, of the servers that have any.
func (h policyPages) toolsByServer(v *visit.Visit, keep func(policy.Tool) bool) (servers []views.ServerTools) {
	for _, route := range h.routes.Routes(v.TenantID()) {
		if tools := slices.DeleteFunc(h.policy.Tools(route), func(tool policy.Tool) bool { return !keep(tool) }); len(tools) > 0 {
			servers = append(servers, views.ServerTools{Server: route.Name, Tools: tools})
		}
	}
	return servers
}

func (h policyPages) readOnlyPage(v *visit.Visit) error {
	return v.Render(views.ReadOnlyTools(v.Page(), h.toolsByServer(v, func(policy.Tool) bool { return true })))
}

// confirmReadOnly takes a form's word on each tool whose box was changed. "confirmed" lists
// those that were ticked when it opened, and "read-only" those that are now. Both hold a
// server's name and a tool's digest. first is as for SetReadOnly.
func (h policyPages) confirmReadOnly(v *visit.Visit, values url.Values, first func() error) error {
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
	if err := h.policy.SetReadOnly(v.Context(), v.TenantID(), verdicts, v.Person.Account.Email, first); err != nil {
		return err
	}
	for _, route := range h.routes.Routes(v.TenantID()) {
		if verdicts[route.Name] == nil {
			continue
		}
		var confirmed []string
		for _, tool := range h.policy.Tools(route) {
			if tool.Confirmed {
				confirmed = append(confirmed, tool.Name)
			}
		}
		v.ChangeDetail = strings.TrimSpace(fmt.Sprintf("%s The read-only tools of %s are %q.", v.ChangeDetail, route.Name, confirmed))
	}
	return nil
}

func (h policyPages) saveReadOnly(v *visit.Visit) error {
	values, err := v.ReadFormUpTo(visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	if err := h.confirmReadOnly(v, values, nil); err != nil {
		return err
	}
	return v.Redirect(v.Frame.Path("/policy/read-only?done=read-only"))
}

func (h policyPages) tenantGuardrailsPage(v *visit.Visit) error {
	state, err := h.guardrails.Read(v.Context())
	if err != nil {
		return err
	}
	return v.Render(views.TenantGuardrails(v.Page(), state.For(v.TenantID())))
}
