package web

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/catalog/draft"
	"bulkhead/catalog/importer"
	"bulkhead/catalog/library"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

type importReply struct {
	Servers     []serverReply            `json:"servers"`
	Fields      map[string][]draft.Field `json:"fields"`
	Warnings    []string                 `json:"warnings"`
	FromCatalog map[string]string        `json:"from_catalog"`
}

func (s *site) readImport(v *visit, file []byte) (importer.Result, error) {
	known, err := s.Library.Known(v.Context())
	if err != nil {
		return importer.Result{}, err
	}
	return known.Import(file)
}

func (s *site) apiImport(c *fiber.Ctx) error {
	v, query := visitOf(c), visitOf(c).URL.Query()
	dryRun, err := strconv.ParseBool(c.Query("dry_run", "false"))
	if err != nil {
		return fault.BadField("dry_run", "dry_run must be true or false.")
	}
	body, err := s.largeBody(v)
	if err == nil {
		err = v.reserve(parsingCost(len(body)) + importBytes)
	}
	if err != nil {
		return err
	}
	v.received = nil // Its fields are another program's, whatever they are called.
	result, err := s.readImport(v, body)
	if err != nil {
		return err
	}
	answers, err := result.Choose(query["only"], query["set"])
	if err != nil {
		return err
	}
	preview := library.PreviewOf(result)
	if v.changesNothing = dryRun; dryRun {
		room := s.Catalog.Room(v.tenantID(), "")
		for i, found := range result.Servers {
			room = room.Fit(&preview.Servers[i], found.Given)
		}
		return c.JSON(preview)
	}
	reply := importReply{Servers: []serverReply{}, Fields: preview.Fields, Warnings: preview.Warnings, FromCatalog: preview.FromCatalog}
	var added []string
	for _, found := range result.Servers {
		server, err := s.install(v, found.Draft, answers[found.Definition.Name])
		if err != nil {
			reply.Warnings = append(reply.Warnings, fmt.Sprintf("%s was not added. %s", found.Definition.Name, s.explain(c, err).Message))
			continue
		}
		reply.Servers, added = append(reply.Servers, s.describeServer(v, *server)), append(added, server.Name)
	}
	v.changesNothing, v.changeDetail = added == nil, "Added "+strings.Join(added, ", ")
	return c.Status(http.StatusAccepted).JSON(reply)
}

func (s *site) importPage(c *fiber.Ctx) error { return render(c, views.Import(visitOf(c).page())) }

// importFile previews a file, or adds the servers that were chosen from its preview.
// The browser sends the file both times, so that no credential in it comes back in a
// page or waits here.
func (s *site) importFile(c *fiber.Ctx) error {
	v := visitOf(c)
	return s.withSubmission(v, importBytes, func(sent submission) error {
		file := []byte(sent.values.Get("text"))
		for _, uploaded := range sent.uploads {
			file = uploaded
		}
		result, err := s.readImport(v, file)
		preview := views.ImportPreview{Seen: fmt.Sprintf("%x", sha256.Sum256(file)), Skipped: result.Skipped}
		sameFile := sent.values.Get("seen") == preview.Seen
		confirmed := sameFile && sent.values.Get("confirm") != ""
		if v.changesNothing = true; err != nil {
			s.refuse(c, &preview.Form, err)
		}
		var added []string
		failed := false
		for i, found := range result.Servers {
			item := views.ImportItem{Index: strconv.Itoa(i), Listed: found.Listed, Chosen: true}
			prefix := "server" + item.Index + "."
			if item.DraftForm = draftForm(found.Draft, prefix, nil); sameFile {
				item.DraftForm, item.Chosen = draftForm(found.Draft, prefix, sent.values), slices.Contains(sent.values["chosen"], item.Index)
				item.Added = slices.Contains(sent.values["added"], item.Index)
			}
			if confirmed && item.Chosen {
				server, err := s.installFromForm(v, found.Draft, prefix, sent.values)
				if item.Added = err == nil; item.Added {
					added = append(added, server.Name)
				} else {
					item.Err, failed = s.explain(c, err), true
				}
			}
			preview.Items = append(preview.Items, item)
		}
		v.changesNothing, v.changeDetail = added == nil, "Added "+strings.Join(added, ", ")
		switch {
		case failed || added == nil:
			return render(c, views.Previewed(v.frame, preview))
		case len(preview.Items) == 1:
			return redirect(c, v.frame.ServerPath(added[0], ""))
		}
		return redirect(c, v.frame.Path("/servers?done=imported"))
	})
}
