package views

import (
	"cmp"
	"slices"
	"strings"

	"bulkhead/internal/rawjson"
)

const (
	maxArguments = 200
	maxChoices   = 500
	// maxSchemaSteps ends a schema that refers to itself.
	maxSchemaSteps = 8
)

// argument is one field of the form for a tool.
type argument struct {
	Name, Hint, Placeholder string
	Required                bool
	// Kind is "text", which is sent as a string, or "number" or "json", which are sent as typed.
	Kind string
	// Type is JSON Schema's word for it, or for its items if it is a List. A whole number is a "number".
	Type string
	List bool
	// Choices, if any, are the only values, each as JSON.
	Choices []option
}

// argumentsOf makes a form of a tool's input schema. What it can't make a simple field
// of is typed as JSON.
func argumentsOf(schema rawjson.Value) (form []argument) {
	root := simplify(schema, schema)
	required := rawjson.Elements(root.Get("required"))
	properties := rawjson.Parse(root.Get("properties"))
	for _, property := range properties[:min(len(properties), maxArguments)] {
		own, simple := rawjson.Parse(property.Value), simplify(schema, property.Value)
		a := argument{
			Name: property.Name, Kind: "json", Hint: clip(cmp.Or(rawjson.Text(own.Get("description")), rawjson.Text(simple.Get("description"))), 1000),
			Required: slices.ContainsFunc(required, func(name rawjson.Value) bool { return rawjson.Text(name) == property.Name }),
		}
		if a.Type = typeOf(simple); a.Type == "array" {
			a.Type, a.List = typeOf(simplify(schema, simple.Get("items"))), true
		}
		a.Type = strings.Replace(a.Type, "integer", "number", 1)
		choices := rawjson.Elements(simple.Get("enum"))
		switch typeOf(simple) {
		case "string":
			a.Kind = "text"
		case "integer", "number":
			a.Kind = "number"
		case "boolean":
			choices = []rawjson.Value{rawjson.Value("true"), rawjson.Value("false")}
		case "array":
			a.Placeholder = "A list, in JSON"
		case "object":
			a.Placeholder = "An object, in JSON"
		default:
			a.Placeholder = "Any JSON"
		}
		if usual := own.Get("default"); usual != nil && usual.Kind() != 'n' {
			a.Placeholder = clip(plain(usual), 200)
		}
		if len(choices) > 0 && len(choices) <= maxChoices {
			a.Kind, a.Choices = "json", []option{{"", "Not set"}}
			for _, choice := range choices {
				a.Choices = append(a.Choices, option{string(choice), clip(plain(choice), 100)})
			}
		}
		form = append(form, a)
	}
	return form
}

func plain(value rawjson.Value) string {
	if value.Kind() == '"' {
		return rawjson.Text(value)
	}
	return string(value)
}

// typeOf returns a schema's only type other than null, or "".
func typeOf(schema rawjson.Object) string {
	types := slices.DeleteFunc(rawjson.Elements(schema.Get("type")), func(name rawjson.Value) bool { return rawjson.Text(name) == "null" })
	if len(types) == 1 {
		return rawjson.Text(types[0])
	}
	return rawjson.Text(schema.Get("type"))
}

// simplify follows references within root, and takes "this or null" for this.
func simplify(root, schema rawjson.Value) rawjson.Object {
	members := rawjson.Parse(schema)
	for range maxSchemaSteps {
		options := slices.DeleteFunc(slices.Concat(rawjson.Elements(members.Get("anyOf")), rawjson.Elements(members.Get("oneOf")), rawjson.Elements(members.Get("allOf"))),
			func(option rawjson.Value) bool { return rawjson.Text(rawjson.Get(option, "type")) == "null" })
		if path, local := strings.CutPrefix(rawjson.Text(members.Get("$ref")), "#/"); local {
			members = rawjson.Parse(rawjson.Get(root, strings.Split(path, "/")...))
		} else if len(options) == 1 && members.Get("properties") == nil {
			members = rawjson.Parse(options[0])
		} else {
			break
		}
	}
	return members
}
