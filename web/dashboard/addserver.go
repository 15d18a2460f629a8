package dashboard

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"bulkhead/catalog"
	"bulkhead/catalog/importer"
	"bulkhead/internal/fault"
	"bulkhead/views"
	"bulkhead/web/serverform"
	"bulkhead/web/visit"
)

// maxNameBytes is above any one word that names a server.
const maxNameBytes = 2048

func addServerPage(v *visit.Visit) error {
	text := ""
	if v.URL.Query().Has("example") {
		text = "@modelcontextprotocol/server-memory"
	}
	return v.Render(views.AddServer(v.Page(), text))
}

// readBox finds the servers that the page's box or its file describes. It finds none while it has to ask for a registry.
func (h catalogPages) readBox(v *visit.Visit, sent serverform.Submission) (preview views.ImportPreview, found []importer.Server, err error) {
	file, repository := []byte(sent.Values.Get("text")), sent.Text("repository")
	for _, uploaded := range sent.Uploads {
		file = uploaded
	}
	known, err := h.catalog.Known(v.Context())
	if err != nil {
		return preview, nil, err
	}
	if len(file) <= maxNameBytes {
		if preview.Unplaced = known.Name(string(file), "").Unplaced; preview.Unplaced == sent.Text("unplaced") {
			preview.Registry = sent.Text("registry")
		}
		switch named := known.Name(string(file), preview.Registry); {
		case named.Unplaced != "":
			return preview, nil, nil
		case named.Entry != nil:
			entry := *named.Entry
			if entry.Origin == catalog.OriginOperator { // What is known of it lacks its files.
				if entry, err = h.catalog.Entry(v.Context(), entry.ID); err != nil {
					return preview, nil, err
				}
			}
			found = []importer.Server{{Draft: entry.Draft, Listed: entry.Title}}
		case named.File != "":
			file = []byte(named.File)
		}
	}
	preview.Seen = fmt.Sprintf("%x%.8x", sha256.Sum256(file), sha256.Sum256([]byte(repository+" "+preview.Registry)))
	if found != nil {
		return preview, found, nil
	}
	result, err := h.catalogAPI.ReadImport(v, file, repository)
	preview.Skipped = result.Skipped
	return preview, result.Servers, err
}

// addServers previews what the box has, or adds the servers that were chosen from its preview.
// The browser sends it both times, so that no credential in it comes back in a page or waits here.
func (h catalogPages) addServers(v *visit.Visit) error {
	return serverform.Receive(v, visit.ImportBytes, func(sent serverform.Submission) error {
		preview, found, err := h.readBox(v, sent)
		sameFile := sent.Values.Get("seen") == preview.Seen
		confirmed := sameFile && sent.Values.Get("confirm") != ""
		if confirmed && !sent.Values.Has("chosen") {
			err = cmp.Or[error](err, fault.BadField("chosen", "Nothing was added, because no server is ticked. Tick those that you want."))
		}
		if err != nil {
			refusal := *fault.From(err)
			refusal.Field = "" // The preview has no inputs to put it beside.
			v.Refuse(&preview.Form, &refusal)
		}
		var added []string
		failed := false
		for i, each := range found {
			item := views.ImportItem{Index: strconv.Itoa(i), Listed: each.Listed, Chosen: true}
			prefix := "server" + item.Index + "."
			if item.DraftForm = draftForm(each.Draft, prefix, nil); sameFile {
				item.DraftForm, item.Chosen = draftForm(each.Draft, prefix, sent.Values), slices.Contains(sent.Values["chosen"], item.Index)
				item.Added = slices.Contains(sent.Values["added"], item.Index)
			}
			if confirmed && item.Chosen {
				server, err := h.installFromForm(v, each.Draft, prefix, sent.Values)
				if item.Added = err == nil; item.Added {
					added = append(added, server.Name)
				} else {
					item.Err, failed = v.Explain(err), true
				}
			}
			preview.Items = append(preview.Items, item)
		}
		v.ChangesNothing, v.ChangeDetail = added == nil, "Added "+strings.Join(added, ", ")
		switch {
		case failed || added == nil:
			return v.Render(views.Previewed(v.Frame, preview))
		case len(preview.Items) == 1:
			return v.Redirect(v.Frame.ServerPath(added[0], ""))
		}
		return v.Redirect(v.Frame.Path("/servers?done=imported"))
	})
}
