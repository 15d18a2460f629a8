package views

import (
	"fmt"
	"testing"
)

func TestAFormFromASchema(t *testing.T) {
	var got string
	for _, a := range argumentsOf([]byte(`{"required": ["path"], "$defs": {"Mode": {"enum": ["fast", 2]}, "Loop": {"$ref": "#/$defs/Loop"}}, "properties": {
		"path": {"type": "string"}, "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 5}, "dry": {"type": ["boolean", "null"]},
		"mode": {"$ref": "#/$defs/Mode"}, "tags": {"type": "array"}, "either": {"type": ["string", "number"]}, "loop": {"$ref": "#/$defs/Loop"}, "any": true}}`)) {
		got += fmt.Sprintln(a.Name, a.Kind, a.Required, a.Placeholder, a.Choices)
	}
	const want = `path text true  []
limit number false 5 []
dry json false  [{ Not set} {true true} {false false}]
mode json false Any JSON [{ Not set} {"fast" fast} {2 2}]
tags json false A list, in JSON []
either json false Any JSON []
loop json false Any JSON []
any json false Any JSON []
`
	if got != want {
		t.Errorf("got\n%s", got)
	}
}
