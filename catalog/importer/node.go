package importer

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"

	"bulkhead/internal/rawjson"
)

// node is a value of JSON or YAML. Its methods take nil as absent.
type node struct {
	// kind is '{', '[', '"' for a string, 'n' for null, or '0' for a number or a boolean.
	kind byte
	text string
	// keys name the items of an object, in order and with any repeats.
	keys  []string
	items []*node
}

// get returns the first of the keys that has a value. snake_case finds camelCase too.
func (n *node) get(keys ...string) *node {
	if !n.is('{') {
		return nil
	}
	for _, wanted := range keys {
		for i := len(n.keys) - 1; i >= 0; i-- {
			if key := n.keys[i]; n.items[i].kind != 'n' && (key == wanted || strings.Contains(wanted, "_") && strings.EqualFold(key, strings.ReplaceAll(wanted, "_", ""))) {
				return n.items[i]
			}
		}
	}
	return nil
}

func (n *node) is(kind byte) bool { return n != nil && n.kind == kind }

// str returns the text of the first of the keys, or "" if it is not a single value.
func (n *node) str(keys ...string) string {
	if value := n.get(keys...); value != nil {
		return value.text
	}
	return ""
}

func (n *node) flag(key string) bool { return n.str(key) == "true" }

// list returns the elements of an array.
func (n *node) list() []*node {
	if !n.is('[') {
		return nil
	}
	return n.items
}

// members yields those of an object.
func (n *node) members(yield func(string, *node) bool) {
	for i := 0; n.is('{') && i < len(n.keys); i++ {
		if !yield(n.keys[i], n.items[i]) {
			return
		}
	}
}

func (n *node) json() rawjson.Value {
	var parts []rawjson.Value
	for i, item := range n.items {
		if parts = append(parts, item.json()); n.kind == '{' {
			parts[i] = append(append(rawjson.Quote(n.keys[i]), ':'), parts[i]...)
		}
	}
	switch all := rawjson.Array(parts); n.kind {
	case '{':
		all[0], all[len(all)-1] = '{', '}'
		return all
	case '[':
		return all
	case '"':
		return rawjson.Quote(n.text)
	case 'n':
		return rawjson.Value("null")
	}
	return rawjson.Value(n.text)
}

var (
	// jsonToken matches what matters to nesting, and what may hide it.
	jsonToken = regexp.MustCompile(`(?s)"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/|[{}\[\],\x{A0}“”]`)
	errorLine = regexp.MustCompile(`line (\d+)`)
)

// parseJSON takes comments and trailing commas, and a fragment: members with no braces
// around them, which may be followed by the brackets that closed their surroundings.
func parseJSON(b block) ([]*node, error) {
	// Text from a web page has spaces that don't break, and curly quotes.
	text := b.text
	if !strings.Contains(text, `"`) {
		text = strings.NewReplacer("“", `"`, "”", `"`).Replace(text)
	}
	start := len(comments.FindString(text))
	fragment := !strings.ContainsAny(text[start:start+1], "{[")
	var tidy strings.Builder
	depth, count, read := 0, 0, 0
	for at := jsonToken.FindStringIndex(text); at != nil; at = jsonToken.FindStringIndex(text[read:]) {
		from, token := read+at[0], text[read+at[0]:read+at[1]]
		tidy.WriteString(text[read:from])
		read += at[1]
		switch token {
		case "{", "[":
			depth++
		case "}", "]":
			if depth--; depth < 0 && fragment {
				depth, token = 0, " "
			}
		case ",":
			if count++; from == start || depth == 0 && strings.Trim(text[read:], " \t\n,}]") == "" {
				token = " "
			}
		case "\u00a0":
			token = " "
		}
		if tidy.WriteString(token); depth > maxDepth || count > maxNodes {
			return nil, tooIntricate(b.above + 1 + strings.Count(text[:from], "\n"))
		}
	}
	if text = tidy.String() + text[read:] + "\n"; fragment {
		text = "{" + text + "}"
	}
	value, err := hujson.Parse([]byte(text))
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF) || err != nil && depth > 0 && lineOf(err) >= strings.Count(text, "\n"):
		return nil, unreadable("The JSON ends at line %d, before all of its brackets, quotes and comments are closed.", b.above+1+strings.Count(strings.TrimRight(b.text, " \t\n"), "\n"))
	case err != nil:
		// Its own message quotes the text, which may be a credential.
		advice := "Look for a missing comma, colon or bracket there or just before."
		if strings.Contains(err.Error(), "invalid literal") {
			advice = `Look for a value without its "quotes", or a backslash that is not doubled.`
		}
		return nil, unreadable("The JSON has an error on line %d. %s", b.above+lineOf(err), advice)
	}
	return []*node{fromJSON(value)}, nil
}

func tooIntricate(line int) error {
	return unreadable("By line %d the file nests more than %d deep, or has more than %d values.", line, maxDepth, maxNodes)
}

func lineOf(err error) int {
	line := 1
	if match := errorLine.FindStringSubmatch(err.Error()); match != nil {
		line, _ = strconv.Atoi(match[1])
	}
	return line
}

func fromJSON(value hujson.Value) *node {
	n := &node{kind: byte(value.Value.Kind())}
	switch v := value.Value.(type) {
	case *hujson.Object:
		for _, member := range v.Members {
			n.keys, n.items = append(n.keys, fromJSON(member.Name).text), append(n.items, fromJSON(member.Value))
		}
	case *hujson.Array:
		for _, element := range v.Elements {
			n.items = append(n.items, fromJSON(element))
		}
	case hujson.Literal:
		if n.kind == '"' {
			n.text = rawjson.Text(rawjson.Value(v))
		} else if n.kind != 'n' {
			n.kind, n.text = '0', string(v)
		}
	}
	return n
}

func parseYAML(b block) (documents []*node, _ error) {
	// Aliases count each time that they are used.
	room := maxNodes + MaxTextBytes/bytesPerNode
	for decoder := yaml.NewDecoder(strings.NewReader(b.text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, unreadable("The YAML has an error on line %d or just after. Look at its indentation, and for a value that needs quotes.", b.above+lineOf(err))
		}
		n := fromYAML(document.Content[0], 0, &room)
		if room < 0 {
			return nil, tooIntricate(b.above + document.Content[0].Line)
		}
		documents = append(documents, n)
	}
}

// bytesPerNode is how much text weighs as much as a value.
const bytesPerNode = 64

func fromYAML(value *yaml.Node, depth int, room *int) *node {
	if *room -= 1 + len(value.Value)/bytesPerNode; depth > maxDepth {
		*room = -1
	}
	switch {
	case *room < 0 || value.Kind == yaml.ScalarNode && value.ShortTag() == "!!null":
		return &node{kind: 'n'}
	case value.Kind == yaml.AliasNode:
		return fromYAML(value.Alias, depth+1, room)
	case value.Kind == yaml.ScalarNode && value.ShortTag() != "!!str" && rawjson.Value(value.Value).IsValid():
		return &node{kind: '0', text: value.Value}
	case value.Kind == yaml.ScalarNode:
		return &node{kind: '"', text: value.Value}
	}
	n := &node{kind: '['}
	if value.Kind == yaml.MappingNode {
		n.kind = '{'
	}
	for i, child := range value.Content {
		switch item := fromYAML(child, depth+1, room); {
		case n.kind == '{' && i%2 == 0:
		case n.kind == '[':
			n.items = append(n.items, item)
		case value.Content[i-1].Value == "<<" && item.kind == '{':
			n.keys, n.items = append(item.keys, n.keys...), append(item.items, n.items...)
		default:
			n.keys, n.items = append(n.keys, value.Content[i-1].Value), append(n.items, item)
		}
	}
	return n
}
