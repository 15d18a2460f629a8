package dashboard

import (
	"net/http"
	"strconv"

	"bulkhead/sandboxes"
	"bulkhead/servers"
	"bulkhead/servers/build"
	"bulkhead/servers/traffic"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/visit"
)

type serverPages struct {
	builds     *servers.Builds
	editor     *servers.Editor
	reader     *servers.Reader
	sandboxes  *sandboxes.Registry
	traffic    *traffic.Totals
	serversAPI api.Servers
}

func (h serverPages) serversPage(v *visit.Visit) error {
	list := views.ServerList{URL: v.TenantEndpoint().URL, Live: map[string]int{}}
	var err error
	if list.Servers, list.Next, err = h.reader.List(v.Context(), v.TenantID(), v.Query("cursor"), 100); err != nil {
		return err
	}
	live, err := h.sandboxes.Live(v.Context(), v.TenantID(), "")
	if err != nil {
		return err
	}
	for _, record := range live {
		list.Live[record.ServerID]++
	}
	return v.Render(views.Servers(v.Page(), list))
}

// serverAndLog reads the status first. If the build ends in between, the page
// still polls, and its first poll updates it.
func (h serverPages) serverAndLog(v *visit.Visit) (*servers.Server, build.LogChunk, error) {
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return nil, build.LogChunk{}, err
	}
	log, err := h.builds.Log(v.Context(), v.TenantID(), server.Name, 0)
	return server, log, err
}

func (h serverPages) serverPage(v *visit.Visit) error {
	server, log, err := h.serverAndLog(v)
	if err != nil {
		return err
	}
	traffic, err := h.traffic.Of(v.TenantID(), server.Name)
	if err != nil {
		return err
	}
	live, err := h.sandboxes.Live(v.Context(), v.TenantID(), server.ID)
	if err != nil {
		return err
	}
	return v.Render(views.Server(v.Page(), views.Overview{
		Traffic: traffic,
		Server:  *server, Log: log, Endpoint: v.Endpoint(server.Name), Live: len(live),
	}))
}

func (h serverPages) buildPage(v *visit.Visit) error {
	server, log, err := h.serverAndLog(v)
	if err != nil {
		return err
	}
	packages, err := h.reader.Packages(v.Context(), v.TenantID(), server.Name)
	if err != nil {
		return err
	}
	return v.Render(views.Build(v.Page(), *server, log, packages))
}

// moreBuildLog answers a page's poll with what the build has written since.
func (h serverPages) moreBuildLog(v *visit.Visit) error {
	offset, err := api.LogOffset(v)
	if err != nil {
		return err
	}
	log, err := h.builds.Log(v.Context(), v.TenantID(), v.Params("server"), offset)
	switch {
	case err != nil:
		return err
	case log.Done || strconv.FormatInt(log.Build, 10) != v.Query("build"):
		return v.UpdatePage()
	case log.Text != "":
		return v.Render(views.LogMore(v.Frame.ServerPath(v.Params("server"), ""), log))
	}
	v.Status(http.StatusNoContent)
	return nil
}

func (h serverPages) rebuildServer(v *visit.Visit) error {
	server, err := h.editor.Rebuild(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	return v.Redirect(v.Frame.ServerPath(server.Name, ""))
}

func (h serverPages) deleteServer(v *visit.Visit) error {
	if err := h.editor.Delete(v.Context(), v.TenantID(), v.Params("server")); err != nil {
		return err
	}
	return v.Redirect(v.Frame.Path("/servers?done=deleted"))
}

func (h serverPages) sandboxesPage(v *visit.Visit) error {
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	logs, err := h.sandboxes.Logs(v.Context(), v.TenantID(), server.ID)
	if err != nil {
		return err
	}
	live, err := h.sandboxes.Live(v.Context(), v.TenantID(), server.ID)
	if err != nil {
		return err
	}
	return v.Render(views.Sandboxes(v.Page(), *server, live, logs))
}

func (h serverPages) stopSandbox(v *visit.Visit) error {
	if err := h.serversAPI.StopNamedSandbox(v); err != nil {
		return err
	}
	return v.Redirect(v.Frame.ServerPath(v.Params("server"), "/sandboxes?done=stopped"))
}
