// Package detect finds credentials, private keys, card numbers and personal data
// in text and in JSON, and takes them out.
//
// Credentials are found by gitleaks' rules, and by a few of our own for what those
// leave out. Each detector knows one written form, and where the form has a checksum it
// checks that. None decodes anything, so they catch accidents and plain copying,
// not a sender who encodes. Time is linear in the input.
package detect

import (
	"cmp"
	"slices"
	"sync"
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
	Name    string
	Class   Class
	finders []*finder
	// byLabel says that it goes by the words before a value. It gives way to a
	// detector that knows the value itself.
	byLabel bool
}

type finder struct {
	// find reports each match.
	find func(text string, found func(start, end int))
	// A text that has none of the cues, in any case, is not searched. With no cues, it needs fewestDigits.
	cues []string
	// near says that only the text around each cue is.
	near bool
	// follows is how many bytes of a token must follow a cue for it to count.
	follows int

	detector *Detector
	class    Class
	// rank is its place among them all.
	rank int
}

var (
	// secretField finds a value by the name of its field in JSON.
	secretField = &Detector{Name: "secret_field", Class: Credential, byLabel: true}
	// unsearched stands for the rest of a text that is too dense with cues to search.
	unsearched = &Detector{Name: "unsearched", Class: Credential}
)

type catalog struct {
	detectors  []*Detector
	forNumbers []*finder
	cues       cueIndex
}

// known is built on first use, since gitleaks' rules take some tens of milliseconds to read.
var known = sync.OnceValue(func() *catalog {
	c := &catalog{}
	for rank, d := range slices.Concat(gitleaksRules(), secretDetectors, personalDetectors, []*Detector{secretField, unsearched}) {
		at := slices.IndexFunc(c.detectors, func(other *Detector) bool { return other.Name == d.Name })
		if at < 0 {
			at, c.detectors = len(c.detectors), append(c.detectors, d)
		}
		for _, f := range d.finders {
			if f.detector, f.class, f.rank = c.detectors[at], d.Class, rank; f.cues == nil {
				c.forNumbers = append(c.forNumbers, f)
			}
			c.cues.add(f)
		}
	}
	return c
})

// Of returns the detectors of the given classes.
func Of(classes ...Class) []*Detector {
	return slices.DeleteFunc(slices.Clone(known().detectors), func(d *Detector) bool { return !slices.Contains(classes, d.Class) })
}

// Judge is shown each match, and says whether to take it out.
type Judge func(d *Detector, match string) (redact bool)

// search is one use of the detectors, on one text or on all those of a JSON value.
type search struct {
	classes     map[Class]bool
	credentials bool
	judge       Judge
	// budget is how many more bytes the expressions may read.
	budget int
}

func newSearch(classes []Class, size int, judge Judge) *search {
	s := &search{classes: map[Class]bool{}, credentials: slices.Contains(classes, Credential), judge: judge, budget: 1<<20 + 8*size}
	for _, class := range classes {
		s.classes[class] = true
	}
	return s
}

type span struct {
	start, end, rank int
	detector         *Detector
}

// Text returns text with a marker in place of each match that judge wants out.
// Matches that overlap share one marker.
func Text(text string, classes []Class, judge Judge) (_ string, changed bool) {
	out := newSearch(classes, len(text), judge).text(text, false)
	return out, out != text
}

// text takes the whole text for a credential if named is set.
func (s *search) text(text string, named bool) string {
	var spans []span
	if len(text) >= shortest {
		spans = s.find(text)
	}
	if named {
		spans = append(spans, span{0, len(text), -1, secretField})
	}
	slices.SortFunc(spans, func(a, b span) int {
		if a.start == b.start && a.end == b.end && a.detector.byLabel != b.detector.byLabel {
			return map[bool]int{true: 1, false: -1}[a.detector.byLabel]
		}
		return cmp.Or(a.start-b.start, b.end-a.end, b.rank-a.rank)
	})
	var out []byte
	var widest span
	done := 0
	for _, at := range spans {
		// What was found once is not found again, so an exemption for its detector holds.
		if at.end <= widest.end && (at.detector == widest.detector || at.detector.byLabel && at.start == widest.start && at.end == widest.end) {
			continue
		}
		if at.end > widest.end {
			widest = at
		}
		if !s.judge(at.detector, text[at.start:at.end]) {
			continue
		}
		if at.start >= done {
			out = append(append(out, text[done:at.start]...), "[redacted:"+at.detector.Name+"]"...)
		}
		done = max(done, at.end)
	}
	if out == nil {
		return text
	}
	return string(append(out, text[done:]...))
}

func (s *search) find(text string) (spans []span) {
	if s.credentials && s.budget < 0 {
		spans = append(spans, span{0, len(text), 0, unsearched})
	}
	cued := s.cues(text)
	if s.credentials && cued.reached < len(text) {
		spans = append(spans, span{cued.reached, len(text), 0, unsearched})
	}
	run := func(f *finder, w window) {
		f.find(text[w.start:w.end], func(start, end int) { spans = append(spans, span{w.start + start, w.start + end, f.rank, f.detector}) })
	}
	for f, windows := range cued.windows {
		for _, w := range windows {
			run(f, w)
		}
	}
	for _, f := range known().forNumbers {
		if cued.numbers && s.classes[f.class] {
			run(f, window{0, len(text)})
		}
	}
	return spans
}

func isDigit(b byte) bool  { return '0' <= b && b <= '9' }
func isUpper(b byte) bool  { return 'A' <= b && b <= 'Z' }
func isLetter(b byte) bool { return isUpper(b &^ 0x20) }
func isAlnum(b byte) bool  { return isDigit(b) || isLetter(b) }

// wordStart is startsWord as an expression.
const wordStart = `(?:\b|\\[nrt]|%[0-9A-Fa-f]{2})`

// startsWord reports whether no word runs into text[i]. Results often hold JSON
// or URLs as text, where an escape such as \n or %20 ends a word too.
func startsWord(text string, i int) bool {
	return i == 0 || !isAlnum(text[i-1]) || i >= 2 && text[i-2] == '\\' || i >= 3 && text[i-3] == '%'
}

func endsWord(text string, i int) bool { return i == len(text) || !isAlnum(text[i]) }
