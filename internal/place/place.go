// Package place names the parts of an HTTP request in which a brokered secret may be sent.
//
// A secret that lists its places goes nowhere else, so a server can't have the value put into the text of a
// message that it sends.
package place

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// The kinds of place.
const (
	Header = "header"
	Query  = "query"
	Path   = "path"
	Form   = "form"
	JSON   = "json"
)

// Mark is where the value goes in a path.
const Mark = "{secret}"

// Limits on a secret's places.
const (
	Max      = 16
	maxBytes = 256
)

// Place is written KIND:NAME, such as json:auth.token or path:/bot{secret}.
type Place struct{ Kind, Name string }

var pathTemplate = regexp.MustCompile(`^/[A-Za-z0-9/*._~:@=,+-]*\{secret\}[A-Za-z0-9/*._~:@=,+-]*$`)

// Parse returns an error that completes a sentence about the place, and quotes none of it.
func Parse(text string) (Place, error) {
	kind, name, _ := strings.Cut(text, ":")
	switch {
	case !slices.Contains([]string{Header, Query, Path, Form, JSON}, kind) || name == "" || name != strings.TrimSpace(name):
		return Place{}, errors.New("must be header:NAME, query:NAME, form:NAME, json:NAME or path:/TEMPLATE")
	case len(text) > maxBytes:
		return Place{}, errors.New("is over 256 bytes")
	case kind == Path && !pathTemplate.MatchString(name):
		return Place{}, errors.New("must be the start of a path with " + Mark + " in it once, such as path:/bot" + Mark)
	}
	return Place{kind, name}, nil
}

// Names returns the names of the places of one kind, among some that were checked before.
func Names(places []string, kind string) (names []string) {
	for _, text := range places {
		if name, is := strings.CutPrefix(text, kind+":"); is {
			names = append(names, name)
		}
	}
	return names
}

// InPath returns where a template's mark is in an escaped path, if the placeholder is there. The
// template must cover whole segments from the path's start, and a segment * is any one.
func InPath(template, path, placeholder string) (start int, found bool) {
	wanted, segments := strings.Split(template, "/"), strings.Split(path, "/")
	if len(segments) < len(wanted) {
		return 0, false
	}
	// A host would resolve these, and so move the value to another segment.
	if slices.ContainsFunc(segments, func(segment string) bool { return moves.MatchString(segment) }) {
		return 0, false
	}
	offset := 0
	for i, want := range wanted {
		if before, _, marked := strings.Cut(want, Mark); marked {
			start = offset + len(before)
		}
		if want == "*" && !anySegment.MatchString(segments[i]) || want != "*" && segments[i] != strings.Replace(want, Mark, placeholder, 1) {
			return 0, false
		}
		offset += len(segments[i]) + 1
	}
	return start, true
}

var (
	moves      = regexp.MustCompile(`(?i)^(\.|%2e){1,2}(;.*)?$`)
	anySegment = regexp.MustCompile(`^[A-Za-z0-9._~:@=,+-]+$`)
)
