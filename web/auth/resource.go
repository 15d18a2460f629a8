package auth

import (
	"maps"
	"net/url"
	"slices"

	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/visit"
)

// maxAddresses bounds those that a person picks from. Any other can be typed.
const maxAddresses = 100

// namedResources returns a request's, without those that name nothing: an empty one, or Bulkhead as a whole.
func namedResources(v *visit.Visit, values url.Values) []string {
	return slices.DeleteFunc(slices.Clone(values["resource"]), func(resource string) bool {
		return resource == "" || resource == v.Origin() || resource == v.Origin()+"/"
	})
}

// askForResource has the person say what the client didn't. A token that worked at every URL would
// also suit a stranger's server that had sent the client here for one.
func (h consentPages) askForResource(v *visit.Visit, client tenants.Client) error {
	page := views.ResourceChoice{Client: client, Request: maps.Clone(v.URL.Query())}
	page.Request.Del("resource")
	for _, tenant := range usableTenants(v) {
		all := v.Origin() + "/mcp/" + tenant.Slug
		page.Addresses = append(page.Addresses, all)
		// In a cluster, this front knows only its own tenants' servers.
		for _, route := range h.routes.Routes(tenant.ID) {
			page.Addresses = append(page.Addresses, all+"/"+route.Name)
		}
		for _, set := range h.toolsets.Toolsets(tenant.ID) {
			page.Addresses = append(page.Addresses, all+"/toolsets/"+set.Name)
		}
	}
	page.Addresses = page.Addresses[:min(len(page.Addresses), maxAddresses)]
	return v.Render(views.ChooseResource(v.Frame, page))
}
