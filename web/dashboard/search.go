package dashboard

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"bulkhead/catalog"
	"bulkhead/internal/plaintext"
	"bulkhead/policy"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/secrets"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
	"bulkhead/toolsets"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/visit"
)

const (
	maxSuggestions, maxResults = 8, 100
	maxSearchBytes             = 200
)

// searchPages find a tenant's things by name, among those whose pages the person may open.
type searchPages struct {
	catalog  *catalog.Catalog
	onDemand *ondemand.Service
	policy   *policy.Service
	routes   *routes.Table
	teams    *tenants.Teams
	tenants  *tenants.Store
	toolsets *toolsets.Service
	vault    *secrets.Vault
}

// searchPage jumps to the only result, or to the only one with just that name.
func (h searchPages) searchPage(v *visit.Visit) error {
	results, err := h.search(v, maxResults)
	if err != nil {
		return err
	}
	exact := func(i int) bool {
		return i < len(results.Found) && strings.EqualFold(results.Found[i].Name, results.Query)
	}
	if len(results.Found) == 1 && !v.FromHTMX() || exact(0) && (!exact(1) || results.Found[1].Kind == catalogKind) && !v.FromHTMX() {
		return v.Redirect(v.Frame.Path(results.Found[0].Path))
	}
	return v.Render(views.Search(v.Frame, results))
}

func (h searchPages) suggestions(v *visit.Visit) error {
	results, err := h.search(v, maxSuggestions)
	if err != nil {
		return err
	}
	return v.Render(views.Suggestions(v.Frame, results))
}

// matches keeps what has every word of a query.
type matches struct {
	words []string
	found []views.Found
}

func (m *matches) offer(kind, name, detail, path string) {
	text := strings.ToLower(name + " " + detail)
	if !slices.ContainsFunc(m.words, func(word string) bool { return !strings.Contains(text, word) }) {
		m.found = append(m.found, views.Found{Kind: kind, Name: name, Detail: detail, Path: path})
	}
}

func (h searchPages) search(v *visit.Visit, most int) (views.Results, error) {
	results := views.Results{Query: strings.TrimSpace(plaintext.Head(v.Query("find"), maxSearchBytes))}
	if results.Query == "" {
		return results, nil
	}
	query := strings.ToLower(results.Query)
	m := &matches{words: strings.Fields(query)}
	h.offerPagesAndServers(v, m)
	h.offerPolicy(v, m)
	if err := cmp.Or(h.offerKeysAndPeople(v, m), h.offerWhatAdminsSee(v, m, results.Query)); err != nil {
		return results, err
	}
	if number, err := strconv.ParseUint(strings.TrimPrefix(query, "#"), 10, 63); err == nil {
		m.found = append(m.found, views.Found{Kind: "Audit", Name: "Record " + strconv.FormatUint(number, 10), Path: "/audit/records/" + strconv.FormatUint(number, 10)})
	}
	rank := func(f views.Found) int {
		name := strings.ToLower(f.Name)
		return slices.Index([]bool{name == query, strings.HasPrefix(name, query), strings.Contains(name, query), true}, true)
	}
	slices.SortStableFunc(m.found, func(a, b views.Found) int { return cmp.Compare(rank(a), rank(b)) })
	results.Found, results.More = m.found[:min(len(m.found), most)], len(m.found) > most
	return results, nil
}

func (h searchPages) offerPagesAndServers(v *visit.Visit, m *matches) {
	for _, section := range views.Sections() {
		if v.MayOpen(v.Frame.Path(section.Path)) {
			m.offer("Page", section.Label, "", section.Path)
		}
	}
	all := h.routes.Routes(v.TenantID())
	for _, route := range all {
		m.offer("Server", route.Name, "", "/servers/"+route.Name)
	}
	for _, set := range h.toolsets.Toolsets(v.TenantID()) {
		m.offer("Toolset", set.Name, "", "/toolsets/"+set.Name)
	}
	for _, route := range all {
		for _, tool := range h.policy.Tools(route) {
			path := "/servers/" + route.Name + "#tools"
			if v.Frame.Role.AtLeast(tenants.RoleMember) {
				path = "/servers/" + route.Name + "/playground?tool=" + url.QueryEscape(tool.Name)
			}
			m.offer("Tool", tool.Name, route.Name, path)
		}
	}
}

func (h searchPages) offerPolicy(v *visit.Visit, m *matches) {
	document := h.policy.Current(v.TenantID()).Document
	lists := map[string]policyList{"Rule": ruleList, "Data rule": dataRuleList, "Rate limit": rateLimitList}
	for _, kind := range slices.Sorted(maps.Keys(lists)) {
		for i, r := range lists[kind].rowsOf(document) {
			m.offer(kind, r["name"], "", views.PolicyRowPath(lists[kind].name, i))
		}
	}
}

func (h searchPages) offerKeysAndPeople(v *visit.Visit, m *matches) (err error) {
	var keys []tenants.Key
	if v.Frame.Manages() {
		keys, err = h.tenants.Keys(v.Context(), v.TenantID(), "", tenants.MaxKeysPerTenant)
	} else {
		keys, err = h.tenants.PersonalKeys(v.Context(), v.TenantID(), v.Person.Account.ID, "", tenants.MaxPersonalKeys)
	}
	if err != nil {
		return err
	}
	for _, key := range keys {
		m.offer("Key", key.Name, key.Prefix+"… "+key.Owner, "/keys/"+key.ID)
	}
	members, err := h.teams.Members(v.Context(), v.TenantID())
	for _, member := range members {
		m.offer("Person", member.Email, "", "/team#member-"+member.AccountID)
	}
	return err
}

const catalogKind = "Catalog"

func (h searchPages) offerWhatAdminsSee(v *visit.Visit, m *matches, query string) error {
	if !v.Frame.Manages() {
		return nil
	}
	for _, secret := range h.vault.Secrets(v.TenantID()) {
		m.offer("Secret", secret.Name, "", "/secret?name="+url.QueryEscape(secret.Name))
	}
	for _, machine := range h.onDemand.List(api.Caller(v)) {
		m.offer("Sandbox", machine.ID, machine.KeyName, "/sandboxes/"+machine.ID)
	}
	snapshots, err := h.onDemand.Snapshots(v.Context(), api.Caller(v))
	if err != nil {
		return err
	}
	for _, snapshot := range snapshots {
		m.offer("Snapshot", cmp.Or(snapshot.Name, snapshot.ID), snapshot.ID, "/sandboxes#snapshots")
	}
	entries, err := h.catalog.Search(v.Context(), query, "", maxSuggestions)
	for _, entry := range entries.Entries {
		m.offer(catalogKind, entry.Title, entry.Definition.Source.Package, "/catalog/"+entry.ID)
	}
	return err
}
