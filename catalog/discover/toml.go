package discover

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

func decodeTOML(text []byte) (object map[string]any, err error) {
	err = toml.Unmarshal(text, &object)
	if wrong, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := wrong.Position()
		return nil, errSyntax(line)
	} else if err != nil {
		return nil, errors.New("it sets a key twice")
	}
	return object, nil
}

// statement is a header, a key with its value, or a comment, with the empty lines after it.
type statement struct {
	kind unstable.Kind
	// path is its whole key. The first inTable parts of that are its header's.
	path     []string
	inTable  int
	start    int
	comments []string
}

func statementsOf(text []byte) (all []statement) {
	parser := unstable.Parser{KeepComments: true}
	var table []string
	for parser.Reset(text); parser.NextExpression(); {
		expression := parser.Expression()
		s, first := statement{kind: expression.Kind, comments: tomlComments(expression)}, expression
		if s.kind == unstable.KeyValue {
			s.path, s.inTable = slices.Clone(table), len(table)
		}
		if s.kind != unstable.Comment {
			for keys := expression.Key(); keys.Next(); {
				s.path, first = append(s.path, string(keys.Node().Data)), keys.Node() // A key is on one line.
			}
		}
		if s.kind == unstable.Table || s.kind == unstable.ArrayTable {
			table = s.path
		}
		s.start = bytes.LastIndexByte(text[:first.Raw.Offset], '\n') + 1
		all = append(all, s)
	}
	return all
}

// tomlComments returns those in a node and in the siblings after it.
func tomlComments(node *unstable.Node) (comments []string) {
	for ; node.Valid(); node = node.Next() {
		if node.Kind == unstable.Comment {
			comments = append(comments, strings.TrimRight(string(node.Data), "\r"))
		}
		comments = append(comments, tomlComments(node.Child())...)
	}
	return comments
}

var bareKey = regexp.MustCompile(`^[\w-]+$`)

func dotted(path ...string) string {
	parts := slices.Clone(path)
	for i, part := range parts {
		if !bareKey.MatchString(part) {
			parts[i] = string(literal(part))
		}
	}
	return strings.Join(parts, ".")
}

func hasPrefix(path, prefix []string) bool {
	return len(path) >= len(prefix) && slices.Equal(path[:len(prefix)], prefix)
}

// editTOML replaces whole statements, and leaves their comments in their place.
func editTOML(text []byte, keys []string, c change) ([]byte, error) {
	all, newLine, added := statementsOf(text), lineBreakOf(text), false
	edited := slices.Clone(text[:all[0].start])
	for i, s := range all {
		own := text[s.start:]
		if i+1 < len(all) {
			own = text[s.start:all[i+1].start]
		}
		lines := s.comments
		switch {
		case s.kind == unstable.KeyValue && hasPrefix(keys, s.path):
			line, err := inlineTable(text, s, keys, c)
			if err != nil {
				return nil, err
			}
			lines = append(lines, line)
		case len(s.path) <= len(keys) || !hasPrefix(s.path, keys) || !slices.Contains(launchKeys, s.path[len(keys)]):
			edited = append(edited, own...)
			continue
		case s.kind == unstable.KeyValue && s.inTable <= len(keys) && !added:
			added = true
			for _, f := range c {
				lines = append(lines, fmt.Sprintf("%s = %s", dotted(append(slices.Clone(keys[s.inTable:]), f.key)...), literal(f.value)))
			}
		}
		indent := own[:len(own)-len(bytes.TrimLeft(own, " \t"))]
		for _, line := range lines {
			edited = slices.Concat(edited, indent, []byte(line+newLine))
		}
		_, empty, _ := bytes.Cut(own[len(bytes.TrimRight(own, " \t\r\n")):], []byte("\n"))
		if !bytes.HasSuffix(edited, []byte(newLine+newLine)) {
			edited = append(edited, empty...)
		}
	}
	return edited, nil
}

// inlineTable writes again a statement that has the whole entry in its value.
func inlineTable(text []byte, s statement, keys []string, c change) (string, error) {
	root, err := decodeTOML(text)
	if err != nil {
		return "", err
	}
	f := file{root: root}
	c.apply(f.object(keys))
	var written strings.Builder
	err = toml.NewEncoder(&written).SetTablesInline(true).Encode(map[string]any{"k": f.object(s.path)})
	return dotted(s.path[s.inTable:]...) + strings.TrimSpace(written.String())[1:], err
}
