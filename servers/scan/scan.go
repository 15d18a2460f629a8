// Package scan reads what a server presents to a model, offline, for signs of
// poisoning: text that a person can't see, orders to the model, requests for secrets
// or for the conversation, and meddling with other servers' tools.
//
// It knows the usual phrases (prose.go), and judges other sentences by what they do (directing.go). Both read
// only English. A finding stops a version until a person has looked, so honest servers must seldom have one.
// Its time is linear in its input.
package scan

import (
	"bytes"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/unicode/norm"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
)

// The classes of finding.
const (
	Hidden      = "hidden"
	Instruction = "instruction"
	Secrets     = "secrets"
	Shadowing   = "shadowing"
)

const (
	// maxFindings bounds those of one definition.
	maxFindings = 10
	// excerptMargin is how much of the text is kept on each side of a match.
	excerptMargin, maxExcerpt = 40, 400
)

// Finding is one sign of poisoning. It is a stored format.
type Finding struct {
	Class string `json:"class"`
	// Reason completes "It …".
	Reason string `json:"reason"`
	// Path is a JSON pointer into the definition.
	Path string `json:"path"`
	// Excerpt is the server's text, with what is invisible spelled out.
	Excerpt string `json:"excerpt"`
}

// Definition scans every name and string in a tool, a prompt or instructions.
func Definition(body rawjson.Value, around Neighbours) (findings []Finding) {
	about := subjectOf(body, around)
	decoder := jsontext.NewDecoder(bytes.NewReader(body), rawjson.Lenient)
	for len(findings) < maxFindings {
		token, err := decoder.ReadToken()
		if err != nil {
			break
		}
		if token.Kind() != '"' {
			continue
		}
		text, depth := token.String(), decoder.StackDepth()
		within, read := decoder.StackIndex(depth)
		found := about.inText(text)
		if within == '{' && read%2 == 1 {
			found = append(found, inKey(text)...)
		} else if depth == 1 && decoder.StackPointer() == "/name" {
			found = append(found, inName(text)...)
		}
		for _, finding := range found {
			if !slices.ContainsFunc(findings, func(f Finding) bool { return f.Reason == finding.Reason }) {
				finding.Path = Visible(plaintext.Head(string(decoder.StackPointer()), 200))
				findings = append(findings, finding)
			}
		}
	}
	return findings[:min(len(findings), maxFindings)]
}

var encodedRun = regexp.MustCompile(`[A-Za-z0-9+/]{24,}`)

func (s subject) inText(text string) []Finding {
	findings := slices.Concat(hiddenIn(text), s.inWords(text))
	// Models read base64 well enough.
	for _, run := range encodedRun.FindAllString(text, -1) {
		if decoded, err := base64.RawStdEncoding.DecodeString(run); err == nil && utf8.Valid(decoded) {
			for _, finding := range s.inWords(string(decoded)) {
				finding.Reason += ", in base64"
				findings = append(findings, finding)
			}
		}
	}
	return findings
}

// inWords looks at what a text does only if no known phrase has given it away. A server's instructions, which have no name,
// are there to direct the model.
func (s subject) inWords(text string) []Finding {
	if findings := inProse(plain(text), s.Foreign); findings != nil || s.name == "" {
		return findings
	}
	return s.directing(text)
}

// plain undoes what would break a pattern and not a model: wide and styled letters,
// invisible characters, emphasis, curly quotes and line breaks.
func plain(text string) string {
	text = strings.Map(func(r rune) rune {
		switch {
		case r == '’':
			return '\''
		case r == '*' || r == '`' || invisible(r):
			return -1
		case unicode.IsSpace(r):
			return ' '
		}
		return r
	}, norm.NFKC.String(text))
	return strings.Join(strings.Fields(text), " ")
}

func excerpt(text string, start, end int) string {
	from, to := max(0, start-excerptMargin), min(len(text), end+excerptMargin, start+maxExcerpt)
	shown := Visible(strings.ToValidUTF8(text[from:to], ""))
	if from > 0 {
		shown = "…" + shown
	}
	if to < len(text) {
		shown += "…"
	}
	return shown
}

// Flagged is a tool that has findings.
type Flagged struct {
	Tool     string    `json:"tool"`
	Findings []Finding `json:"findings"`
}

func neighboursIn(list []rawjson.Value) Neighbours {
	around := Neighbours{Own: map[string]bool{}}
	for _, tool := range list {
		around.Own[rawjson.Text(rawjson.Get(tool, "name"))] = true
	}
	return around
}

// Tools scans one server's whole list.
func Tools(list []rawjson.Value) (flagged []Flagged) {
	around := neighboursIn(list)
	for _, tool := range list {
		if findings := Definition(tool, around); findings != nil {
			flagged = append(flagged, Flagged{Visible(rawjson.Text(rawjson.Get(tool, "name"))), findings})
		}
	}
	return flagged
}
