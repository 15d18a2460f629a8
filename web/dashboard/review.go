package dashboard

import (
	"strconv"

	"bulkhead/sandboxes"
	"bulkhead/servers"
	"bulkhead/servers/spec"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/visit"
)

type reviewPages struct {
	reader      *servers.Reader
	reviews     *servers.Reviews
	sandboxes   *sandboxes.Registry
	versionsAPI api.Versions
}

func (h reviewPages) reviewPage(v *visit.Visit) error {
	changes, err := h.reviews.Changes(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	return v.Render(views.Review(v.Page(), *server, changes, h.sandboxes.Shared(v.TenantID())[server.ID]))
}

func (h reviewPages) acceptChanges(v *visit.Visit) error {
	name := v.Params("server")
	values, err := v.ReadForm()
	if err != nil {
		return err
	}
	if err := h.reviews.Accept(v.Context(), v.TenantID(), name, v.Person.Account.Email, values["digest"]); err != nil {
		return err
	}
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	if server.Status == spec.Building { // Its first page has the log.
		return v.Redirect(v.Frame.ServerPath(name, "?done=accepted"))
	}
	return v.Redirect(v.Frame.ServerPath(name, "/review?done=accepted"))
}

func (h reviewPages) dismissChanges(v *visit.Visit) error {
	name := v.Params("server")
	values, err := v.ReadForm()
	if err != nil {
		return err
	}
	if err := h.reviews.Dismiss(v.Context(), v.TenantID(), name, values["digest"]); err != nil {
		return err
	}
	return v.Redirect(v.Frame.ServerPath(name, "/review?done=dismissed"))
}

func (h reviewPages) versionsPage(v *visit.Visit) error {
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	versions, err := h.reader.Versions(v.Context(), v.TenantID(), server.Name)
	if err != nil {
		return err
	}
	diff, err := h.versionsAPI.Diff(v, versions, v.Query("version", strconv.Itoa(server.Version)))
	if err != nil {
		return err
	}
	return v.Render(views.Versions(v.Page(), *server, versions, diff, h.sandboxes.Shared(v.TenantID())[server.ID]))
}

func (h reviewPages) rollback(v *visit.Visit) error {
	server, err := h.versionsAPI.RolledBack(v)
	if err != nil {
		return err
	}
	return v.Redirect(v.Frame.ServerPath(server.Name, ""))
}
