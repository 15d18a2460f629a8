package discover

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/tailscale/hujson"
)

var jsonComment = regexp.MustCompile(`//[^\r\n]*|(?s:/\*.*?\*/)`)

// parseJSON adds a line break, without which the parser refuses a comment on the last line.
func parseJSON(text []byte) (hujson.Value, error) {
	root, err := hujson.Parse(append(slices.Clone(text), '\n'))
	if err != nil {
		var line int
		_, _ = fmt.Sscanf(err.Error(), "hujson: line %d", &line) // Its errors all start so.
		return root, errSyntax(min(line, bytes.Count(text, []byte("\n"))+1))
	}
	return root, nil
}

func decodeJSON(text []byte) (object map[string]any, err error) {
	root, err := parseJSON(text)
	if err != nil && len(bytes.TrimSpace(jsonComment.ReplaceAll(text, nil))) == 0 {
		return nil, nil // Editors make such files.
	} else if err != nil {
		return nil, err
	}
	root.Standardize()
	decoder := json.NewDecoder(bytes.NewReader(root.Pack()))
	if decoder.UseNumber(); decoder.Decode(&object) != nil {
		return nil, errors.New("it is not a JSON object, or nests too deeply")
	}
	return object, nil
}

func nameOf(m hujson.ObjectMember) string { return m.Name.Value.(hujson.Literal).String() }

// commentsIn returns those that are inside a value.
func commentsIn(value *hujson.Value) (comments [][]byte) {
	take := func(extra hujson.Extra) { comments = append(comments, jsonComment.FindAll(extra, -1)...) }
	take(value.BeforeExtra)
	switch inner := value.Value.(type) {
	case *hujson.Object:
		for i := range inner.Members {
			comments = slices.Concat(comments, commentsIn(&inner.Members[i].Name), commentsIn(&inner.Members[i].Value))
		}
		take(inner.AfterExtra)
	case *hujson.Array:
		for i := range inner.Elements {
			comments = append(comments, commentsIn(&inner.Elements[i])...)
		}
		take(inner.AfterExtra)
	}
	take(value.AfterExtra)
	return comments
}

func editJSON(text []byte, keys []string, c change) ([]byte, error) {
	root, err := parseJSON(text)
	if err != nil {
		return nil, err
	}
	entry := root.Value.(*hujson.Object) // It was decoded, and has the entry.
	for _, key := range keys {
		for _, m := range slices.Backward(entry.Members) { // The last of two counts.
			if nameOf(m) == key {
				entry = m.Value.Value.(*hujson.Object)
				break
			}
		}
	}
	// The new fields take the place and the indentation of the first that goes, under the comments of all that go.
	goes := func(m hujson.ObjectMember) bool { return slices.Contains(launchKeys, nameOf(m)) }
	at := slices.IndexFunc(entry.Members, goes)
	if at < 0 {
		return nil, errors.New("an entry has neither a command nor a URL")
	}
	lead, space, newLine := entry.Members[at].Name.BeforeExtra, " ", lineBreakOf(text)
	if end := bytes.LastIndexByte(lead, '\n'); end >= 0 {
		indented := lead[end+1:]
		newLine += string(indented[:len(indented)-len(bytes.TrimLeft(indented, " \t"))])
		space = newLine
	}
	entry.Members[at].Name.BeforeExtra = nil
	for _, m := range entry.Members {
		if goes(m) {
			for _, comment := range append(commentsIn(&m.Name), commentsIn(&m.Value)...) {
				lead = slices.Concat(lead, comment, []byte(newLine))
			}
		}
	}
	var added []hujson.ObjectMember
	for _, f := range c {
		added = append(added, hujson.ObjectMember{
			Name:  hujson.Value{BeforeExtra: lead, Value: hujson.String(f.key)},
			Value: hujson.Value{BeforeExtra: []byte(" "), Value: hujson.Literal(literal(f.value))},
		})
		lead = []byte(space)
	}
	// To hujson, space after the last value means a trailing comma, which most clients refuse.
	hadComma := entry.Members[len(entry.Members)-1].Value.AfterExtra != nil
	entry.Members = slices.Insert(slices.DeleteFunc(entry.Members, goes), at, added...)
	if last := &entry.Members[len(entry.Members)-1].Value; !hadComma {
		entry.AfterExtra, last.AfterExtra = slices.Concat(last.AfterExtra, entry.AfterExtra), nil
	} else if last.AfterExtra == nil {
		last.AfterExtra = hujson.Extra{}
	}
	return bytes.TrimSuffix(root.Pack(), []byte("\n")), nil
}

// literal writes a field's value, as JSON and TOML both do.
func literal(value any) []byte {
	list, ok := value.([]any)
	if !ok {
		return hujson.String(value.(string))
	}
	var items [][]byte
	for _, item := range list {
		items = append(items, literal(item))
	}
	return fmt.Appendf(nil, "[%s]", bytes.Join(items, []byte(", ")))
}
