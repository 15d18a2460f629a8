package dashboard

import (
	"sync"
	"time"

	"bulkhead/gateway/preview"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/visit"
)

// maxShownSandboxes bounds the guests that one page asks for their ports.
const maxShownSandboxes = 100

type sandboxPages struct {
	onDemand    *ondemand.Service
	sandboxes   *sandboxes.Registry
	tenants     *tenants.Store
	previewsAPI api.Previews
}

func (h sandboxPages) sandboxesPage(v *visit.Visit) (err error) {
	all := h.onDemand.List(api.Caller(v))
	page := views.APISandboxesPage{Sandboxes: make([]views.APISandbox, min(len(all), maxShownSandboxes)), Total: len(all), URL: v.Origin()}
	if page.Snapshots, err = h.onDemand.Snapshots(v.Context(), api.Caller(v)); err != nil {
		return err
	}
	if page.Links, err = h.shownLinks(v, all); err != nil {
		return err
	}
	var asking sync.WaitGroup
	for i := range page.Sandboxes {
		asking.Go(func() {
			page.Sandboxes[i] = views.APISandbox{Sandbox: all[i], Ports: h.onDemand.Ports(v.Context(), api.Caller(v), all[i].ID)}
		})
	}
	asking.Wait()
	return v.Render(views.APISandboxes(v.Page(), page))
}

// onPage lets a button of that page, or of one sandbox's, do what a route of the API does.
func onPage(action visit.Handler) visit.Handler {
	return func(v *visit.Visit) error {
		if err := action(v); err != nil {
			return err
		}
		if v.FromHTMX() {
			return v.UpdatePage()
		}
		return v.Redirect(v.Frame.Path("/sandboxes"))
	}
}

func (h sandboxPages) addAnHour(v *visit.Visit) error {
	machine, err := h.onDemand.Get(v.Context(), api.Caller(v), v.Params("id"))
	if err == nil {
		_, err = h.onDemand.Extend(v.Context(), api.Caller(v), machine.ID, int(min(max(time.Until(machine.ExpiresAt), 0)+time.Hour, ondemand.MaxTTL).Seconds()))
	}
	return err
}

// shownLinks returns the newest links to the tenant's sandboxes of either kind.
func (h sandboxPages) shownLinks(v *visit.Visit, onDemand []ondemand.Sandbox) ([]tenants.PreviewLink, error) {
	var filter tenants.LinkFilter
	for _, machine := range onDemand {
		filter.Sandboxes = append(filter.Sandboxes, machine.ID)
	}
	live, err := h.sandboxes.Live(v.Context(), v.TenantID(), "")
	if err != nil {
		return nil, err
	}
	for _, hosted := range live {
		filter.Sandboxes = append(filter.Sandboxes, hosted.ID)
	}
	return h.tenants.Links(v.Context(), v.TenantID(), filter, "", views.MaxShownLinks)
}

// openPreview shows a link, since the dashboard's forms may lead nowhere else.
func (h sandboxPages) openPreview(v *visit.Visit) error {
	port, _ := v.ParamsInt("port") // 0 is refused.
	reply, err := h.previewsAPI.SignPreview(v, v.Params("id"), api.PreviewRequest{Port: port})
	if err != nil {
		return err
	}
	v.Frame.Address = v.Frame.Path("/sandboxes")
	return v.Render(views.PreviewLink(v.Frame, views.Preview{ID: reply.ID, Scripts: preview.GuardsCookies("preview."+v.Domain, v.Secure()), Sandbox: v.Params("id"), Port: port, URL: reply.URL, PrivateURL: reply.PrivateURL, ExpiresAt: reply.ExpiresAt}))
}
