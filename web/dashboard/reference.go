package dashboard

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"bulkhead/internal/rawjson"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/auth"
	"bulkhead/web/visit"
)

func (h homePages) referencePage(v *visit.Visit) error {
	if h.people.Identify(v) == nil { // It is public, but someone who is signed in keeps their menus.
		usual := auth.UsualTenant(v)
		v.Frame.Tenant, v.Frame.Role = usual.Tenant, usual.Role
	}
	return v.Render(views.Reference(v.Frame, reference()))
}

// reference is the OpenAPI document, in the order that it is written.
var reference = sync.OnceValue(func() (page views.APIReference) {
	document := rawjson.Value(api.OpenAPI)
	text := func(value rawjson.Value, path ...string) string { return rawjson.Text(rawjson.Get(value, path...)) }
	page.Intro = text(document, "info", "description")
	for _, path := range rawjson.Parse(rawjson.Get(document, "paths")) {
		for _, method := range rawjson.Parse(path.Value).Without("parameters") {
			op := views.Operation{Method: strings.ToUpper(method.Name), Path: path.Name, Summary: text(method.Value, "summary"), Description: text(method.Value, "description")}
			for _, parameter := range slices.Concat(rawjson.Elements(rawjson.Get(path.Value, "parameters")), rawjson.Elements(rawjson.Get(method.Value, "parameters"))) {
				if ref := text(parameter, "$ref"); ref != "" {
					parameter = rawjson.Get(document, strings.Split(ref, "/")[1:]...)
				}
				if in := text(parameter, "in"); in != "path" {
					field := describeField(text(parameter, "name")+" ("+in+")", rawjson.Get(parameter, "schema"))
					field.Text = strings.TrimSpace(text(parameter, "description") + " " + field.Text)
					op.Fields = append(op.Fields, field)
				}
			}
			op.Fields = append(op.Fields, describeContent("body", rawjson.Get(method.Value, "requestBody"))...)
			for _, response := range rawjson.Parse(rawjson.Get(method.Value, "responses")).Without("default") {
				op.Replies = append(op.Replies, views.APIField{Name: response.Name, Text: text(response.Value, "description")})
				op.Replies = append(op.Replies, describeContent("reply", response.Value)...)
			}
			tag := rawjson.Text(append(rawjson.Elements(rawjson.Get(method.Value, "tags")), nil)[0])
			at := slices.IndexFunc(page.Groups, func(g views.OperationGroup) bool { return g.Name == tag })
			if at < 0 {
				at, page.Groups = len(page.Groups), append(page.Groups, views.OperationGroup{Name: tag})
			}
			page.Groups[at].Operations = append(page.Groups[at].Operations, op)
		}
	}
	for _, schema := range rawjson.Parse(rawjson.Get(document, "components", "schemas")) {
		page.Schemas = append(page.Schemas, views.APISchema{APIField: describeField(schema.Name, schema.Value), Fields: describeProperties("", schema.Value)})
	}
	slices.SortFunc(page.Schemas, func(a, b views.APISchema) int { return cmp.Compare(a.Name, b.Name) })
	return page
})

func describeContent(name string, holder rawjson.Value) (fields []views.APIField) {
	for _, content := range rawjson.Parse(rawjson.Get(holder, "content")) {
		schema := rawjson.Get(content.Value, "schema")
		if properties := describeProperties(name+".", schema); properties != nil {
			fields = append(fields, properties...)
		} else if strings.HasSuffix(content.Name, "json") {
			fields = append(fields, describeField(name, schema))
		} else {
			fields = append(fields, views.APIField{Name: name, Type: content.Name})
		}
	}
	return fields
}

func describeProperties(prefix string, schema rawjson.Value) (fields []views.APIField) {
	required := rawjson.Elements(rawjson.Get(schema, "required"))
	for _, property := range rawjson.Parse(rawjson.Get(schema, "properties")) {
		field := describeField(prefix+property.Name, property.Value)
		field.Required = slices.ContainsFunc(required, func(name rawjson.Value) bool { return rawjson.Text(name) == property.Name })
		fields = append(fields, field)
	}
	return fields
}

func describeField(name string, schema rawjson.Value) views.APIField {
	members := rawjson.Parse(schema)
	field := views.APIField{Name: name, Text: rawjson.Text(members.Get("description")), Type: strings.NewReplacer(`"`, "", "[", "", "]", "", ",", " or").Replace(string(members.Get("type")))}
	if ref := rawjson.Text(members.Get("$ref")); ref != "" {
		field.Type, field.Schema = "", ref[strings.LastIndex(ref, "/")+1:]
	} else if items := members.Get("items"); items != nil {
		item := describeField("", items)
		field.Type, field.Schema, field.Text = strings.TrimSpace("list of "+item.Type), item.Schema, field.Text+" "+item.Text
	}
	for _, note := range [][2]string{{"enum", "One of"}, {"minimum", "At least"}, {"maximum", "At most"}, {"default", "By default"}} {
		if value := members.Get(note[0]); value != nil {
			field.Text += " " + note[1] + " " + strings.Trim(string(value), "[]") + "."
		}
	}
	field.Text = strings.TrimSpace(field.Text)
	return field
}
