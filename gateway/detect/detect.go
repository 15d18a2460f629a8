// Package detect finds credentials, private keys, card numbers and personal data
// in text and in JSON, and takes them out.
//
// Each detector knows one written form, and where the form has a checksum it
// checks that. None decodes anything, so they catch accidents and plain copying,
// not a sender who encodes. Time is linear in the input.
package detect

import (
	"cmp"
	"slices"
)

// Class is a kind of sensitive data.
type Class string

// The classes.
const (
	Credential Class = "credential"
	PrivateKey Class = "private_key"
	Card       Class = "card"
	Personal   Class = "personal"
)

// Classes lists them all.
var Classes = []Class{Credential, PrivateKey, Card, Personal}

// shortest is the length of the shortest text that any detector matches.
const shortest = 6

// Detector finds one form of sensitive data.
type Detector struct {
	Name  string
	Class Class
	finder
}

type finder struct {
	// find reports each match.
	find func(text string, found func(start, end int))
	// A text that has none of the cues is not searched. With no cues, it needs fewestDigits.
	cues []string
}

// Detectors lists them all. It must not be changed.
var Detectors = slices.Concat(secretDetectors, personalDetectors)

// Of returns the detectors of the given classes.
func Of(classes ...Class) []*Detector {
	return slices.DeleteFunc(slices.Clone(Detectors), func(d *Detector) bool { return !slices.Contains(classes, d.Class) })
}

// Judge is shown each match, and says whether to take it out.
type Judge func(d *Detector, match string) (redact bool)

type span struct {
	start, end int
	detector   *Detector
}

// Text returns text with a marker in place of each match that judge wants out.
// Matches that overlap share one marker.
func Text(text string, detectors []*Detector, judge Judge) (_ string, changed bool) {
	if len(text) < shortest {
		return text, false
	}
	cued := cuedIn(text)
	if cued == 0 {
		return text, false
	}
	var spans []span
	var current *Detector
	found := func(start, end int) {
		if judge(current, text[start:end]) {
			spans = append(spans, span{start, end, current})
		}
	}
	for _, current = range detectors {
		if cued&bits[current] != 0 {
			current.find(text, found)
		}
	}
	if spans == nil {
		return text, false
	}
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	out, done := make([]byte, 0, len(text)), 0
	for _, s := range spans {
		if s.start >= done {
			out = append(append(out, text[done:s.start]...), "[redacted:"+s.detector.Name+"]"...)
		}
		done = max(done, s.end)
	}
	return string(append(out, text[done:]...)), true
}

func isDigit(b byte) bool  { return '0' <= b && b <= '9' }
func isUpper(b byte) bool  { return 'A' <= b && b <= 'Z' }
func isLetter(b byte) bool { return isUpper(b &^ 0x20) }
func isAlnum(b byte) bool  { return isDigit(b) || isLetter(b) }

// startsWord reports whether no word runs into text[i]. Results often hold JSON
// or URLs as text, where an escape such as \n or %20 ends a word too.
func startsWord(text string, i int) bool {
	return i == 0 || !isAlnum(text[i-1]) || i >= 2 && text[i-2] == '\\' || i >= 3 && text[i-3] == '%'
}

func endsWord(text string, i int) bool { return i == len(text) || !isAlnum(text[i]) }
