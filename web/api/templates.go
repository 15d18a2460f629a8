package api

import (
	"net/http"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes/templates"
	"bulkhead/web/visit"
)

// Templates serves the templates of the sandbox API.
type Templates struct{ templates *templates.Service }

var templateFields = map[string]string{
	"name": "a string", "image": "a string", "login": "a secret's name", "env": "an object of strings", "limits": "an object of numbers", "warm": "a whole number",
	"apt": "a list of strings", "pip": "a list of strings", "npm": "a list of strings", "run": "a list of strings", "allow": "a list of strings",
}

func (h Templates) list(v *visit.Visit) error {
	return v.Answer(whole(h.templates.List(v.Context(), v.TenantID())))
}

func (h Templates) get(v *visit.Visit) error {
	return v.Answer(h.templates.Get(v.Context(), v.TenantID(), v.Params("name")))
}

// store makes a template, or replaces the one that the route names.
func (h Templates) store(v *visit.Visit) error {
	name := v.Params("name")
	definition := templates.Definition{Name: name}
	if err := ReadObject(v, visit.MediumBodyBytes, &definition, templateFields); err != nil {
		return err
	}
	if name != "" && definition.Name != name {
		return fault.BadField("name", "A template can't be renamed. Leave name out, or make another template.")
	}
	stored, err := h.templates.Put(v.Context(), v.TenantID(), definition, name != "")
	if err == nil && name == "" {
		v.ChangeDetail = stored.Name
		v.Location(visit.APIPrefix + "/templates/" + stored.Name)
		v.Status(http.StatusCreated)
	}
	return v.Answer(stored, err)
}

func (h Templates) delete(v *visit.Visit) error {
	v.Status(http.StatusNoContent)
	return h.templates.Delete(v.Context(), v.TenantID(), v.Params("name"))
}
