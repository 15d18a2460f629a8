package dashboard

import (
	"net/url"
	"strings"

	"bulkhead/catalog"
	"bulkhead/catalog/draft"
	"bulkhead/internal/fault"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/servers/routes"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

type catalogPages struct {
	catalog      *catalog.Catalog
	vault        *secrets.Vault
	catalogAPI   api.Catalog
	publishedAPI api.Published
	routes       *routes.Table
}

func (h catalogPages) catalogPage(v *visit.Visit) error { return h.renderCatalog(v, views.Form{}) }

func (h catalogPages) renderCatalog(v *visit.Visit, request views.Form) (err error) {
	page := views.CatalogPage{Query: v.Query("q"), Request: request, Added: map[string]bool{}}
	if page.Page, err = h.catalog.Search(v.Context(), page.Query, v.Query("cursor"), 60); err == nil {
		page.Requests, err = h.publishedAPI.Requests(v)
	}
	if err != nil {
		return err
	}
	offered, err := h.publishedAPI.Offered(v)
	if err != nil {
		return err
	}
	for _, each := range offered {
		if entry := catalog.EntryOfPublished(each); v.Query("cursor") == "" && entry.Matches(page.Query) {
			_, missing := h.routes.Route(v.TenantID(), each.Name)
			page.Published, page.Added[each.Name] = append(page.Published, entry), missing == nil
		}
	}
	v.Frame.Address = v.Frame.Path("/catalog")
	return v.Render(views.Catalog(v.Page(), page))
}

func (h catalogPages) askForServer(v *visit.Visit, values url.Values) error {
	if _, err := h.publishedAPI.Ask(v, values.Get("server"), values.Get("reason")); err != nil {
		form := forms.Typed(values, "server", "reason")
		v.Refuse(&form, err)
		return h.renderCatalog(v, form)
	}
	return v.Redirect(v.Frame.Path("/catalog?done=asked"))
}

func (h catalogPages) entryPage(v *visit.Visit) error {
	entry, err := h.catalogAPI.Entry(v)
	if err != nil {
		return err
	}
	return v.Render(views.Install(v.Page(), entry, draftForm(entry.Draft, "", nil)))
}

func (h catalogPages) installEntry(v *visit.Visit) error {
	entry, err := h.catalogAPI.Entry(v)
	if err != nil {
		return err
	}
	values, err := v.ReadFormUpTo(visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	server, err := h.installFromForm(v, entry.Draft, "", values)
	if err != nil {
		form := draftForm(entry.Draft, "", values)
		v.Refuse(&form.Form, err)
		return v.Render(views.Install(v.Frame, entry, form))
	}
	return v.Redirect(v.Frame.ServerPath(server.Name, ""))
}

// draftForm returns a draft's inputs, whose names start with prefix. It holds what was
// sent, if anything was, but never a secret.
func draftForm(d draft.Draft, prefix string, sent url.Values) views.DraftForm {
	form := views.DraftForm{Draft: d, Prefix: prefix, Form: views.Form{Values: map[string]string{}}}
	set := func(name, first string) {
		if form.Values[prefix+name] = first; sent != nil {
			form.Values[prefix+name] = sent.Get(prefix + name)
		}
	}
	set("name", d.Definition.Name)
	set("allow", "")
	for _, field := range d.Fields {
		if set("values."+field.Name, field.Default); field.Secret {
			form.Values[prefix+"values."+field.Name] = ""
			set("hosts."+field.Name, "")
		}
	}
	return form
}

// installFromForm asks for every required secret now, and names the input at fault.
func (h catalogPages) installFromForm(v *visit.Visit, d draft.Draft, prefix string, sent url.Values) (server *servers.Server, err error) {
	text := func(name string) string { return strings.TrimSpace(sent.Get(prefix + name)) }
	answers := draft.Answers{Name: text("name"), Allow: forms.SplitRules(text("allow")), Values: map[string]string{}, Hosts: map[string][]string{}}
	if answers.Name == "" {
		err = fault.BadField("name", "Give the server a name.")
	}
	for _, field := range d.Fields {
		answers.Values[field.Name], answers.Hosts[field.Name] = text("values."+field.Name), forms.SplitRules(text("hosts."+field.Name))
		if field.Secret && strings.Contains(answers.Values[field.Name], "\n") { // A file's last line break may matter.
			answers.Values[field.Name] = strings.ReplaceAll(sent.Get(prefix+"values."+field.Name), "\r\n", "\n")
		}
		if _, missing := h.vault.Secret(v.TenantID(), draft.SecretName(answers.Name, field.Name)); err == nil && missing != nil && field.Secret && field.Required && !field.Found && answers.Values[field.Name] == "" {
			err = fault.BadField("values."+field.Name, "%s needs a value.", field.Name)
		}
	}
	if err == nil {
		server, err = h.catalogAPI.Install(v, d, answers)
	}
	if err != nil {
		refusal := *fault.From(err)
		if strings.HasPrefix(refusal.Field, "egress.allow") {
			refusal.Field = "allow"
		}
		refusal.Field = prefix + refusal.Field
		return nil, &refusal
	}
	return server, nil
}
