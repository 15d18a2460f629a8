package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"bulkhead/internal/rawjson"
)

// toYAML keeps the order of a JSON value's members.
func toYAML(value rawjson.Value) (string, error) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(yamlNode(value)), encoder.Close())
	return text.String(), err
}

func yamlNode(value rawjson.Value) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: string(value)}
	switch value.Kind() {
	case '{':
		node = &yaml.Node{Kind: yaml.MappingNode}
		for _, member := range rawjson.Parse(value) {
			node.Content = append(node.Content, yamlString(member.Name), yamlNode(member.Value))
		}
	case '[':
		node = &yaml.Node{Kind: yaml.SequenceNode}
		for _, element := range rawjson.Elements(value) {
			node.Content = append(node.Content, yamlNode(element))
		}
	case '"':
		node = yamlString(rawjson.Text(value))
	}
	return node
}

func yamlString(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	// A block of lines doesn't give these back as they were, and << would be a merge.
	if strings.TrimLeft(text, " \t\n") != text || strings.ContainsAny(text, "\r\u0085\u2028\u2029\ufeff") || text == "<<" {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

// fromYAML returns the JSON of a file that is YAML or JSON.
func fromYAML(file []byte) (rawjson.Value, error) {
	if file = bytes.TrimPrefix(file, []byte("\ufeff")); json.Valid(file) {
		return bytes.TrimSpace(file), nil
	}
	var root yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(file))
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty")
	} else if err != nil {
		return nil, err
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return nil, errors.New("it must hold one YAML document")
	}
	keepText(&root)
	var value any
	if err := root.Decode(&value); err != nil {
		return nil, err
	}
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("it holds a value that JSON can't: %w", err)
	}
	return data, nil
}

// keepText stops YAML from reading a date as a time, or a key as a number.
func keepText(node *yaml.Node) {
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; child.Kind == yaml.ScalarNode && (child.Tag == "!!timestamp" || isKey && child.Tag != "!!merge") {
			child.Tag = "!!str"
		}
		keepText(child)
	}
}
