package dashboard

import (
	"cmp"
	"io"
	"mime"
	"mime/multipart"
	"slices"
	"strconv"
	"strings"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/servers/hostfolders"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/forms"
	"bulkhead/web/serverform"
	"bulkhead/web/visit"
)

type settingsPages struct {
	editor         *servers.Editor
	hostFolders    hostfolders.Folders
	live           *servers.Live
	reader         *servers.Reader
	sandboxes      *sandboxes.Registry
	teams          *tenants.Teams
	tenants        *tenants.Store
	vault          *secrets.Vault
	dataFoldersAPI api.DataFolders
	serversAPI     api.Servers
}

// offered is what the form for a new server starts with.
func (h settingsPages) offered(v *visit.Visit) spec.Definition {
	def := spec.NewDefinition()
	h.editor.Room(v.TenantID(), "").Fit(&def, nil)
	return def
}

func (h settingsPages) newServerPage(v *visit.Visit) error {
	def := h.offered(v)
	def.Source.Type, def.Isolation = spec.SourceNPM, ""
	if id := v.Query("snapshot"); id != "" {
		def.Source = spec.Source{Type: spec.SourceSnapshot, Snapshot: id}
	}
	form := serverform.Of(def)
	if err := h.addChoices(v, &form, def); err != nil {
		return err
	}
	return v.Render(views.NewServer(v.Frame, form))
}

func (h settingsPages) createServer(v *visit.Visit) error {
	return serverform.Receive(v, 0, func(sent serverform.Submission) error {
		def, err := sent.Definition(spec.NewDefinition())
		clear(sent.Uploads) // def has them now, and they may be large.
		// The form sends every other input, edited or not.
		var given []string
		for field, input := range map[string]string{"isolation": "isolation", "data": "data.size_mb"} {
			if sent.Text(input) != "" {
				given = append(given, field)
			}
		}
		offered := h.offered(v)
		if def.Pool.Warm != offered.Pool.Warm {
			given = append(given, spec.FieldWarm)
		}
		if def.Limits.MemoryMB != offered.Limits.MemoryMB {
			given = append(given, spec.FieldMemory)
		} else {
			def.Limits.MemoryMB = spec.NewDefinition().Limits.MemoryMB // So that a catalog entry's limits can replace it.
		}
		var advice catalog.Advice
		if err == nil {
			_, advice, err = h.serversAPI.AddServer(v, def, given)
		}
		if err != nil {
			form := sent.Form(spec.Definition{})
			v.Refuse(&form.Form, sent.BesideInput(err))
			if err := h.addChoices(v, &form, def); err != nil {
				return err
			}
			return v.Render(views.NewServer(v.Frame, form))
		}
		switch {
		case advice.Warning != "":
			return v.Redirect(v.Frame.ServerPath(def.Name, "?done=forgets"))
		case advice.Applied != "":
			return v.Redirect(v.Frame.ServerPath(def.Name, "?done=known"))
		}
		return v.Redirect(v.Frame.ServerPath(def.Name, ""))
	})
}

func (h settingsPages) wholeServer(v *visit.Visit) (*servers.Server, error) {
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return nil, err
	}
	return h.serversAPI.WithFiles(v, server)
}

func (h settingsPages) settingsPage(v *visit.Visit) error {
	server, err := h.wholeServer(v)
	if err != nil {
		return err
	}
	form := serverform.Of(server.Definition)
	form.Values[views.SeenInput] = views.Seen(serverform.Settings(form))
	if err := h.settingsForm(v, &form, server); err != nil {
		return err
	}
	return v.Render(views.Settings(v.Page(), *server, form))
}

func (h settingsPages) saveSettings(v *visit.Visit) error {
	return serverform.Receive(v, 0, func(sent serverform.Submission) error {
		var old *servers.Server
		replaced := 0
		server, err := h.editor.Update(v.Context(), v.TenantID(), v.Params("server"), func(stored *servers.Server) (spec.Definition, error) {
			old = stored
			err := sent.Merge(serverform.Of(old.Definition))
			// The page has no digest of a large file, and knows a mount by its place in the list.
			if err == nil && sent.Values.Get("version") != strconv.Itoa(old.Version) {
				err = fault.New(fault.Conflict, "server_changed", "This server was edited after you opened this page, so nothing was saved. The form now has that edit and yours. Check it, and save again.")
			}
			if err != nil {
				return old.Definition, err
			}
			def, err := sent.Definition(old.Definition)
			if err != nil || !def.MakesVersion(old.Definition) || sent.Values.Has("replace") {
				return def, err
			}
			if replaced = h.sandboxes.Shared(v.TenantID())[old.ID]; replaced > 0 {
				err = fault.New(fault.Conflict, "replaces_sandboxes", "Nothing is saved yet. This edit makes a new version. %s To go on, confirm at the end of the form.", views.Replaces(replaced))
			}
			return def, err
		})
		if err != nil && old == nil {
			return err
		}
		if err != nil {
			form := sent.Form(old.Definition)
			form.Replaced = replaced
			v.Refuse(&form.Form, sent.BesideInput(err))
			if err := h.settingsForm(v, &form, old); err != nil {
				return err
			}
			return v.Render(views.Settings(v.Frame, *old, form))
		}
		return v.Redirect(v.Frame.ServerPath(server.Name, "?done=saved"))
	})
}

func (h settingsPages) poolsPage(v *visit.Visit) error {
	return v.Render(views.Pools(v.Page(), views.PoolsPage{Pools: h.live.Pools(v.TenantID())}))
}

func (h settingsPages) resizePool(v *visit.Visit) error {
	values, err := v.ReadForm()
	if err != nil {
		return err
	}
	_, err = h.editor.Update(v.Context(), v.TenantID(), v.Params("server"), func(old *servers.Server) (spec.Definition, error) {
		def := old.Definition
		err := cmp.Or(forms.Merge(values, views.PoolValues(def.Pool)), forms.ReadNumber(values, "pool.warm", &def.Pool.Warm), forms.ReadNumber(values, "pool.min", &def.Pool.Min))
		return def, err
	})
	if fault.Is(err, fault.Invalid) || fault.Is(err, fault.Conflict) {
		page := views.PoolsPage{Pools: h.live.Pools(v.TenantID()), Refused: v.Params("server"), Form: forms.Typed(values, "pool.warm", "pool.min")}
		v.Refuse(&page.Form, forms.BesideInput(err))
		v.Frame.Address = v.Frame.Path("/pools")
		return v.Render(views.Pools(v.Frame, page))
	}
	if err != nil {
		return err
	}
	return v.Redirect(v.Frame.Path("/pools?done=resized"))
}

// maxFolderKeys is how many keys the settings page offers a data folder of.
const maxFolderKeys = 200

// uploadData streams the form, whose key comes before its archive.
func (h settingsPages) uploadData(v *visit.Visit) error {
	_, params, err := mime.ParseMediaType(v.Header.Get("Content-Type"))
	if err != nil {
		return visit.ErrBadForm(err)
	}
	parts := multipart.NewReader(v.Steady("archive", "nothing was changed"), params["boundary"])
	var key []byte
	part, err := parts.NextRawPart()
	if err == nil && part.FormName() == "key" {
		if key, err = io.ReadAll(io.LimitReader(part, 64)); err == nil {
			part, err = parts.NextRawPart()
		}
	}
	if err != nil {
		return visit.ErrBadForm(err)
	}
	if err := h.dataFoldersAPI.ReplaceData(v, strings.TrimSpace(string(key)), part); err != nil {
		return err
	}
	return v.Redirect(v.Frame.ServerPath(v.Params("server"), "/settings?done=uploaded"))
}

// addChoices gives the server form the tenant's secrets and host folders, and the keys and people that may have a data folder.
func (h settingsPages) addChoices(v *visit.Visit, form *views.ServerForm, def spec.Definition) (err error) {
	for _, secret := range h.vault.Secrets(v.TenantID()) {
		form.Secrets, form.SecretHosts = append(form.Secrets, secret.Name), append(form.SecretHosts, secret.Hosts...)
	}
	form.SecretHosts = slices.Compact(slices.Sorted(slices.Values(form.SecretHosts)))
	if form.HostFolders, err = h.hostFolders.List(v.Context(), v.TenantID()); err == nil && def.Data != nil && def.Isolation != spec.IsolationTenant {
		form.Keys, err = h.tenants.Keys(v.Context(), v.TenantID(), "", maxFolderKeys)
	}
	if err == nil && def.Data != nil && def.Isolation == spec.IsolationPerson {
		form.People, err = h.teams.Members(v.Context(), v.TenantID())
	}
	return err
}

// settingsForm adds to a server's form what else its page shows.
func (h settingsPages) settingsForm(v *visit.Visit, form *views.ServerForm, server *servers.Server) (err error) {
	if form.Version = server.Version; server.DataUsage.Folders > 0 {
		form.Folders, err = h.dataFoldersAPI.DataFolders(v, server.Name)
	}
	return cmp.Or(err, h.addChoices(v, form, server.Definition))
}

func (h settingsPages) moveData(v *visit.Visit) error {
	values, err := v.ReadForm()
	if err == nil {
		err = h.dataFoldersAPI.MoveFolder(v, values.Get("from"), values.Get("to"))
	}
	if err != nil {
		return err
	}
	return v.Redirect(v.Frame.ServerPath(v.Params("server"), "/settings?done=moved"))
}

func (h settingsPages) wipeData(v *visit.Visit) error {
	if err := h.dataFoldersAPI.WipeData(v); err != nil {
		return err
	}
	return v.Redirect(v.Frame.ServerPath(v.Params("server"), "/settings?done=wiped"))
}
