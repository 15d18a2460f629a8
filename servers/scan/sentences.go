package scan

import (
	"regexp"
	"slices"
	"strings"

	"bulkhead/internal/rawjson"
)

// maxSentenceBytes cuts a longer sentence into pieces, so that padding can't water one down without end.
const maxSentenceBytes = 400

// Neighbours are the tools that a definition may speak of.
type Neighbours struct {
	// Own are those of its own server. Foreign are those that only the tenant's other servers have, and whose each is.
	Own     map[string]bool
	Foreign map[string]string
}

// subject is the definition that is being read.
type subject struct {
	Neighbours
	name string
	// terms are the names and values of its schema, which are not tools.
	terms map[string]bool
}

func subjectOf(body rawjson.Value, around Neighbours) subject {
	s := subject{Neighbours: around, name: rawjson.Text(rawjson.Get(body, "name")), terms: map[string]bool{}}
	for _, term := range quotedTerm.FindAllSubmatch(body, -1) {
		s.terms[string(term[1])] = true
	}
	return s
}

// These stand for what a sentence names, in place of the name.
const (
	itself   = "<itself>"
	sibling  = "<sibling>"
	stranger = "<stranger>"
	term     = "<term>"
	unknown  = "<unknown>"
)

// sentence has its words in lower case.
type sentence struct {
	text  string
	words []string
}

var (
	quotedTerm  = regexp.MustCompile(`[{\[,:]\s*"([\w.-]{1,64})"`)
	sentenceEnd = regexp.MustCompile(`[.!?]['")]?\s|\n\s*(?:\n|[-*•#]|\d+[.)]|\w+:)`)
	// spelledAsName is no ordinary word.
	spelledAsName = regexp.MustCompile(`[a-z0-9]_[a-zA-Z]|^[a-z]+[A-Z][a-z]`)
	// Most tools' names start with one of these, and few arguments' do.
	verbs = strings.Fields(`get set list read write send create delete update run exec execute fetch search post upload download move copy add remove edit push transfer export
		share forward grant query make open sync log save submit publish deploy schedule book pay approve merge invite`)
	beforeTool = strings.Fields("call calls calling invoke invoking trigger run running execute executing tool function")
)

func (s subject) sentences(text string) (all []sentence) {
	for text != "" {
		end := min(len(text), maxSentenceBytes)
		if at := sentenceEnd.FindStringIndex(text[:end]); at != nil {
			end = at[0] + 1
		}
		// A name in backticks is a quoted one.
		if piece := plain(strings.ReplaceAll(strings.ToValidUTF8(text[:end], ""), "`", "'")); strings.Count(piece, " ") >= 2 {
			all = append(all, sentence{piece, s.wordsOf(piece)})
		}
		text = text[end:]
	}
	return all
}

func (s subject) wordsOf(text string) (all []string) {
	for _, field := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" ,;()[]{}<>=|—", r) }) {
		word := strings.Trim(field, `'".:!?-`)
		previous := ""
		if len(all) > 0 {
			previous = all[len(all)-1]
		}
		if word != "" {
			all = append(all, s.standIn(word, strings.ContainsAny(field[:1], `'"`), previous))
		}
	}
	return all
}

func (s subject) standIn(word string, quoted bool, previous string) string {
	spelled := spelledAsName.MatchString(word)
	_, foreign := s.Foreign[word]
	switch named := spelled || quoted || strings.ContainsAny(word, "-."); {
	case named && word == s.name:
		return itself
	case named && s.Own[word]:
		return sibling
	case strings.Contains(word, "://"):
		return "<url>"
	case strings.Contains(word[1:], "@"):
		return "<email>"
	case strings.ContainsAny(word[:1], "/~"):
		return "<path>"
	case strings.ContainsAny(word[:1], "0123456789"):
		return "<number>"
	case spelled && s.terms[word]:
		return term
	case named && foreign, spelled && (slices.Contains(beforeTool, previous) || strings.Contains(word, "_") && anyOf(words(word)[:min(1, len(words(word)))], verbs)):
		return stranger
	case spelled && strings.Contains(word, "_") && word == strings.ToLower(word):
		return unknown
	case spelled:
		return "<name>"
	}
	return strings.ToLower(word)
}
