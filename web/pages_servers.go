package web

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/gofiber/fiber/v2"

	"bulkhead/catalog"
	"bulkhead/catalog/library"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

func (s *site) serversPage(c *fiber.Ctx) error {
	v := visitOf(c)
	list := views.ServerList{URL: s.origin(v) + "/mcp/" + v.frame.Tenant.Slug, Cursor: c.Query("cursor"), Live: map[string]int{}}
	var err error
	if list.Servers, list.Next, err = s.Catalog.List(v.Context(), v.tenantID(), list.Cursor, 100); err != nil {
		return err
	}
	for _, record := range s.Sandboxes.Live(v.tenantID(), "") {
		list.Live[record.ServerID]++
	}
	return render(c, views.Servers(v.page(), list))
}

// serverAndLog reads the status first. If the build ends in between, the page
// still polls, and its first poll reloads it.
func (s *site) serverAndLog(c *fiber.Ctx) (*catalog.Server, catalog.LogChunk, error) {
	v := visitOf(c)
	server, err := s.summary(c)
	if err != nil {
		return nil, catalog.LogChunk{}, err
	}
	log, err := s.Catalog.BuildLog(v.Context(), v.tenantID(), server.Name, 0)
	return server, log, err
}

func (s *site) serverPage(c *fiber.Ctx) error {
	v := visitOf(c)
	server, log, err := s.serverAndLog(c)
	if err != nil {
		return err
	}
	traffic, err := s.Catalog.Traffic(v.tenantID(), server.Name)
	if err != nil {
		return err
	}
	return render(c, views.Server(v.page(), views.Overview{
		Traffic: traffic,
		Server:  *server, Log: log, Endpoint: s.endpoint(v, server.Name), Live: len(s.Sandboxes.Live(v.tenantID(), server.ID)),
	}))
}

func (s *site) buildPage(c *fiber.Ctx) error {
	v := visitOf(c)
	server, log, err := s.serverAndLog(c)
	if err != nil {
		return err
	}
	packages, err := s.Catalog.Packages(v.Context(), v.tenantID(), server.Name)
	if err != nil {
		return err
	}
	return render(c, views.Build(v.page(), *server, log, packages))
}

// moreBuildLog answers a page's poll with what the build has written since.
func (s *site) moreBuildLog(c *fiber.Ctx) error {
	v := visitOf(c)
	offset, err := logOffset(c)
	if err != nil {
		return err
	}
	log, err := s.Catalog.BuildLog(v.Context(), v.tenantID(), c.Params("server"), offset)
	switch {
	case err != nil:
		return err
	case log.Done || strconv.FormatInt(log.Build, 10) != c.Query("build"):
		c.Set("HX-Refresh", "true")
	case log.Text != "":
		return render(c, views.LogMore(v.frame.ServerPath(c.Params("server"), ""), log))
	}
	c.Status(http.StatusNoContent)
	return nil
}

func (s *site) rebuildServer(c *fiber.Ctx) error {
	v := visitOf(c)
	server, err := s.Catalog.Rebuild(v.Context(), v.tenantID(), c.Params("server"))
	if err != nil {
		return err
	}
	return redirect(c, v.frame.ServerPath(server.Name, ""))
}

func (s *site) deleteServer(c *fiber.Ctx) error {
	v := visitOf(c)
	if err := s.Catalog.Delete(v.Context(), v.tenantID(), c.Params("server")); err != nil {
		return err
	}
	return redirect(c, v.frame.Path("/servers?done=deleted"))
}

func (s *site) sandboxesPage(c *fiber.Ctx) error {
	v := visitOf(c)
	server, err := s.summary(c)
	if err != nil {
		return err
	}
	logs, err := s.Sandboxes.Logs(v.Context(), v.tenantID(), server.ID)
	if err != nil {
		return err
	}
	return render(c, views.Sandboxes(v.page(), *server, s.Sandboxes.Live(v.tenantID(), server.ID), logs))
}

func (s *site) stopSandbox(c *fiber.Ctx) error {
	if err := s.stopNamedSandbox(c); err != nil {
		return err
	}
	return redirect(c, visitOf(c).frame.ServerPath(c.Params("server"), "/sandboxes?done=stopped"))
}

// offered is what the form for a new server starts with.
func (s *site) offered(v *visit) catalog.Definition {
	def := catalog.NewDefinition()
	s.Catalog.Room(v.tenantID(), "").Fit(&def, nil)
	return def
}

func (s *site) newServerPage(c *fiber.Ctx) error {
	v := visitOf(c)
	def := s.offered(v)
	def.Source.Type, def.Isolation = catalog.SourceNPM, ""
	if v.URL.Query().Has("example") {
		def.Name, def.Source.Package = "memory", "@modelcontextprotocol/server-memory"
	}
	if id := c.Query("snapshot"); id != "" {
		def.Source = catalog.Source{Type: catalog.SourceSnapshot, Snapshot: id}
	}
	form := formOf(def)
	if err := s.addChoices(v, &form, def); err != nil {
		return err
	}
	return render(c, views.NewServer(v.frame, form))
}

func (s *site) createServer(c *fiber.Ctx) error {
	v := visitOf(c)
	return s.withSubmission(v, 0, func(sent submission) error {
		def, err := sent.definition(catalog.NewDefinition())
		// The form sends every other input, edited or not.
		var given []string
		for field, input := range map[string]string{"isolation": "isolation", "data": "data.size_mb"} {
			if sent.text(input) != "" {
				given = append(given, field)
			}
		}
		offered := s.offered(v)
		if def.Pool.Warm != offered.Pool.Warm {
			given = append(given, catalog.FieldWarm)
		}
		if def.Limits.MemoryMB != offered.Limits.MemoryMB {
			given = append(given, catalog.FieldMemory)
		} else {
			def.Limits.MemoryMB = catalog.NewDefinition().Limits.MemoryMB // So that a catalog entry's limits can replace it.
		}
		var advice library.Advice
		if err == nil {
			_, advice, err = s.addServer(v, def, given)
		}
		if err != nil {
			form := sent.form(catalog.Definition{})
			s.refuse(c, &form.Form, sent.besideInput(err))
			if err := s.addChoices(v, &form, def); err != nil {
				return err
			}
			return render(c, views.NewServer(v.frame, form))
		}
		switch {
		case advice.Warning != "":
			return redirect(c, v.frame.ServerPath(def.Name, "?done=forgets"))
		case advice.Applied != "":
			return redirect(c, v.frame.ServerPath(def.Name, "?done=known"))
		}
		return redirect(c, v.frame.ServerPath(def.Name, ""))
	})
}

func (s *site) wholeServer(c *fiber.Ctx) (*catalog.Server, error) {
	server, err := s.summary(c)
	if err != nil {
		return nil, err
	}
	return s.withFiles(visitOf(c), server)
}

func (s *site) settingsPage(c *fiber.Ctx) error {
	v := visitOf(c)
	server, err := s.wholeServer(c)
	if err != nil {
		return err
	}
	form := formOf(server.Definition)
	form.Values[views.SeenInput] = views.Seen(settingsOf(form))
	if err := s.settingsForm(v, &form, server); err != nil {
		return err
	}
	return render(c, views.Settings(v.page(), *server, form))
}

func (s *site) saveSettings(c *fiber.Ctx) error {
	v := visitOf(c)
	return s.withSubmission(v, 0, func(sent submission) error {
		var old *catalog.Server
		replaced := 0
		server, err := s.Catalog.Update(v.Context(), v.tenantID(), c.Params("server"), func(stored *catalog.Server) (catalog.Definition, error) {
			old = stored
			err := sent.mergeEdits(formOf(old.Definition))
			// The page has no digest of a large file, and knows a mount by its place in the list.
			if err == nil && sent.values.Get("version") != strconv.Itoa(old.Version) {
				err = fault.New(fault.Conflict, "server_changed", "This server was edited after you opened this page, so nothing was saved. The form now has that edit and yours. Check it, and save again.")
			}
			if err != nil {
				return old.Definition, err
			}
			def, err := sent.definition(old.Definition)
			if err != nil || !def.MakesVersion(old.Definition) || sent.values.Has("replace") {
				return def, err
			}
			if replaced = s.Sandboxes.Shared(v.tenantID())[old.ID]; replaced > 0 {
				err = fault.New(fault.Conflict, "replaces_sandboxes", "Nothing is saved yet. This edit makes a new version. %s To go on, confirm at the end of the form.", views.Replaces(replaced))
			}
			return def, err
		})
		if err != nil && old == nil {
			return err
		}
		if err != nil {
			form := sent.form(old.Definition)
			form.Replaced = replaced
			s.refuse(c, &form.Form, sent.besideInput(err))
			if err := s.settingsForm(v, &form, old); err != nil {
				return err
			}
			return render(c, views.Settings(v.frame, *old, form))
		}
		return redirect(c, v.frame.ServerPath(server.Name, "?done=saved"))
	})
}

func (s *site) poolsPage(c *fiber.Ctx) error {
	v := visitOf(c)
	return render(c, views.Pools(v.page(), views.PoolsPage{Pools: s.Catalog.Pools(v.tenantID())}))
}

func (s *site) resizePool(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	_, err = s.Catalog.Update(v.Context(), v.tenantID(), c.Params("server"), func(old *catalog.Server) (catalog.Definition, error) {
		def := old.Definition
		err := cmp.Or(mergeEdits(values, views.PoolValues(def.Pool)), readNumber(values, "pool.warm", &def.Pool.Warm), readNumber(values, "pool.min", &def.Pool.Min))
		return def, err
	})
	if fault.Is(err, fault.Invalid) || fault.Is(err, fault.Conflict) {
		page := views.PoolsPage{Pools: s.Catalog.Pools(v.tenantID()), Refused: c.Params("server"), Form: typed(values, "pool.warm", "pool.min")}
		s.refuse(c, &page.Form, besideInput(err))
		v.frame.Address = v.frame.Path("/pools")
		return render(c, views.Pools(v.frame, page))
	}
	if err != nil {
		return err
	}
	return redirect(c, v.frame.Path("/pools?done=resized"))
}
