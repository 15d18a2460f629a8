package dashboard

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"

	"bulkhead/sandboxes/ondemand"
	"bulkhead/sandboxes/templates"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

// machinePages make one sandbox, and show it with its terminal and its files.
type machinePages struct {
	onDemand  *ondemand.Service
	templates *templates.Service
}

func (h machinePages) renderForm(v *visit.Visit, form views.Form) error {
	snapshots, err := h.onDemand.Snapshots(v.Context(), api.Caller(v))
	if err != nil {
		return err
	}
	own, err := h.templates.List(v.Context(), v.TenantID())
	if err != nil {
		return err
	}
	return v.Render(views.NewSandbox(v.Frame, form, own, snapshots))
}

func (h machinePages) newSandboxPage(v *visit.Visit) error {
	return h.renderForm(v, views.Form{Values: map[string]string{"ttl_seconds": "3600", "snapshot": v.Query("snapshot")}})
}

func (h machinePages) createSandbox(v *visit.Visit, values url.Values) error {
	wanted := ondemand.Spec{Snapshot: values.Get("snapshot"), TTLSeconds: new(positive(values.Get("ttl_seconds"))), Egress: ondemand.Egress{Allow: forms.SplitRules(values.Get("allow"))}}
	if name, isTemplate := strings.CutPrefix(wanted.Snapshot, views.TemplateChoice); isTemplate {
		wanted.Snapshot, wanted.Template = "", name
	}
	if values.Get("packages") != "" {
		wanted.Egress.Allow = append(wanted.Egress.Allow, ondemand.Packages)
	}
	made, err := h.onDemand.Create(v.Context(), api.Caller(v), "", wanted)
	if err != nil {
		form := forms.Typed(values, "snapshot", "ttl_seconds", "allow", "packages")
		v.Refuse(&form, err)
		forms.BesideItsList(&form)
		return h.renderForm(v, form)
	}
	v.ChangeDetail = made.ID
	return v.Redirect(v.Frame.Path("/sandboxes/" + made.ID))
}

func (h machinePages) machinePage(v *visit.Visit) (err error) {
	page := views.MachinePage{Folder: path.Join("/", cmp.Or(v.Query("path"), ondemand.WorkDir))}
	if page.Sandbox, err = h.onDemand.Get(v.Context(), api.Caller(v), v.Params("id")); err != nil {
		return err
	}
	if page.State == ondemand.Running {
		page.Ports = h.onDemand.Ports(v.Context(), api.Caller(v), page.ID)
		if page.Files, err = h.onDemand.PeekFiles(v.Context(), api.Caller(v), page.ID, page.Folder); err != nil {
			page.FilesError = v.Explain(err).Message
		}
		v.LetScriptsStyle()
	}
	return v.Render(views.Machine(v.Page(), page))
}

// allowHost adds a host that the sandbox was refused to its rules.
func (h machinePages) allowHost(v *visit.Visit, values url.Values) error {
	defer v.LockEdits()()
	machine, err := h.onDemand.Get(v.Context(), api.Caller(v), v.Params("id"))
	if err == nil {
		egress := machine.Egress
		egress.Allow = append(slices.Clone(egress.Allow), values.Get("target"))
		_, err = h.onDemand.SetEgress(v.Context(), api.Caller(v), machine.ID, egress)
	}
	return err
}
