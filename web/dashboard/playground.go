package dashboard

import (
	"fmt"
	"slices"

	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/rawjson"
	"bulkhead/sandboxes"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/visit"
)

// playgroundPages serve a script that is an MCP client like any other. It calls the gateway with a
// token of its person's, so policy, approvals and the audit trail all apply.
type playgroundPages struct {
	issuer    *tenants.Issuer
	reader    *servers.Reader
	routes    *routes.Table
	sandboxes *sandboxes.Registry
	vault     *secrets.Vault
	auditAPI  api.Audit
}

func (h playgroundPages) playgroundPage(v *visit.Visit) error {
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	route, err := h.routes.Route(v.TenantID(), server.Name)
	if err != nil {
		return err
	}
	page := views.PlaygroundPage{Server: *server, Offered: playables(server, route)}
	h.describeWhatRuns(v, &page, route)
	if len(page.Offered) > 0 {
		page.Chosen = page.Offered[0]
	}
	for _, kind := range []string{views.PlayTool, views.PlayPrompt, views.PlayResource} {
		if !v.URL.Query().Has(kind) {
			continue
		}
		at := slices.IndexFunc(page.Offered, func(p views.Playable) bool { return p.Kind == kind && p.Name == v.Query(kind) })
		if at < 0 {
			page.Warnings = append(page.Warnings, fmt.Sprintf("The version that serves now has no %s named %.200q. Choose another from the list.", kind, v.Query(kind)))
			return v.Render(views.Playground(v.Page(), page))
		}
		page.Chosen = page.Offered[at]
	}
	if number := v.Query("again"); number != "" {
		again, err := h.auditAPI.Record(v, number)
		if err != nil {
			return err
		}
		page.Again = again.Record
	}
	return v.Render(views.Playground(v.Page(), page))
}

func playables(server *servers.Server, route routes.Route) (all []views.Playable) {
	text := func(value []byte, name string) string { return rawjson.Text(rawjson.Get(value, name)) }
	for _, tool := range server.Tools {
		all = append(all, views.Playable{
			Kind: views.PlayTool, Name: tool.Name, Description: tool.Description, Schema: rawjson.Value(tool.InputSchema), Withheld: tool.Withheld, Off: route.Disables(tool.Name),
		})
	}
	for _, prompt := range server.Prompts {
		all = append(all, views.Playable{Kind: views.PlayPrompt, Name: text(prompt, "name"), Description: text(prompt, "description"), Schema: promptSchema(rawjson.Value(prompt))})
	}
	for _, resource := range server.Resources {
		all = append(all, views.Playable{Kind: views.PlayResource, Name: text(resource, "uri"), Description: text(resource, "description")})
	}
	// A server may have resources that it doesn't list, such as those of a template.
	if server.ServingVersion > 0 {
		all = append(all, views.Playable{Kind: views.PlayResource, Description: "Read a resource that the server doesn't list."})
	}
	return all
}

// promptSchema describes a prompt's arguments, which are all text, as a tool's are described.
func promptSchema(prompt rawjson.Value) rawjson.Value {
	var properties rawjson.Object
	required := "[null"
	for _, argument := range rawjson.Elements(rawjson.Get(prompt, "arguments")) {
		name := rawjson.Text(rawjson.Get(argument, "name"))
		properties = append(properties, rawjson.Member{Name: name, Value: rawjson.Set(argument, rawjson.Quote("string"), "type")})
		if rawjson.True(rawjson.Get(argument, "required")) {
			required += "," + string(rawjson.Quote(name))
		}
	}
	return rawjson.Object{}.Set(properties.Value(), "properties").Set(rawjson.Value(required+"]"), "required").Value()
}

// describeWhatRuns sets the page's Runs and Warnings. The script replaces a session's own sandbox
// when Runs changes, but it can't replace one that other sessions share.
func (h playgroundPages) describeWhatRuns(v *visit.Visit, page *views.PlaygroundPage, route routes.Route) {
	s := page.Server
	warn := func(format string, args ...any) { page.Warnings = append(page.Warnings, fmt.Sprintf(format, args...)) }
	if s.ServingVersion > 0 && s.Version != s.ServingVersion {
		warn("Version %d is %s, so the Playground still lists and runs version %d.", s.Version, s.Status, s.ServingVersion)
	}
	shared := slices.DeleteFunc(h.sandboxes.Unshelved(v.TenantID(), s.ID), func(box sandboxes.Record) bool {
		own := box.PersonID == v.Person.Account.ID && (route.Isolation == spec.IsolationPerson || box.KeyName == tenants.Playground)
		return !box.Shared || !own && route.Isolation != spec.IsolationTenant
	})
	if slices.ContainsFunc(shared, func(box sandboxes.Record) bool { return box.Version < s.ServingVersion }) {
		warn("Your calls go to a shared sandbox of an earlier version. The next call replaces it, unless another is still running there.")
	}
	page.Runs = fmt.Sprint(s.ID, " ", s.ServingVersion)
	for _, binding := range s.Secrets {
		secret, missing := h.vault.Secret(v.TenantID(), binding.Secret)
		page.Runs += fmt.Sprint(" ", secret.UpdatedAt.UnixMicro())
		if missing == nil && slices.ContainsFunc(shared, func(box sandboxes.Record) bool { return box.CreatedAt.Before(secret.CreatedAt) }) {
			warn("Your calls go to a shared sandbox that started before the secret %s was stored, and may lack it. An admin can stop that under Sandboxes.", secret.Name)
		}
	}
}

func (h playgroundPages) playgroundToken(v *visit.Visit) error {
	route, err := h.routes.Route(v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	defer v.LockEdits()()
	token, err := h.issuer.PlaygroundToken(v.Context(), v.TenantID(), v.Person.Account, route.Name)
	return v.Answer(fiber.Map{"token": token}, err)
}
