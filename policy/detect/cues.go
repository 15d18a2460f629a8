package detect

import "strings"

// Most text has nothing to find. One pass over it tells which finders are worth
// running, and where.

const (
	// fewestDigits is how many the shortest number has that a detector looks for.
	fewestDigits = 9
	// A finder that looks near its cues gets this much text on either side, and the
	// rest of the word at the end.
	before, after, longestWord = 128, 256, 8 << 10
	// encodedRun is the length from which unbroken base64 is a file, whose cues are by chance.
	encodedRun = 4 << 10
)

type cue struct {
	text   string
	finder *finder
}

// cueIndex holds the cues, in lower case, by their first two bytes.
type cueIndex struct {
	// byPair is an index into lists, or 0.
	byPair [1 << 16]uint16
	lists  [][]cue
}

func (x *cueIndex) add(f *finder) {
	if x.lists == nil {
		x.lists = [][]cue{nil}
	}
	for _, text := range f.cues {
		at := &x.byPair[pair(text, 0)]
		if *at == 0 {
			*at, x.lists = uint16(len(x.lists)), append(x.lists, nil)
		}
		x.lists[*at] = append(x.lists[*at], cue{text, f})
	}
}

// pair folds letters to lower case. That it also folds a few signs costs only a comparison.
func pair(text string, i int) uint16 { return (uint16(text[i])<<8 | uint16(text[i+1])) | 0x2020 }

type window struct{ start, end int }

// cued is what one pass found.
type cued struct {
	windows map[*finder][]window
	numbers bool
	// reached is where the search ran out of budget, or the text's end.
	reached int
}

// cues takes the bytes of the windows out of the search's budget.
func (s *search) cues(text string) (found cued) {
	index, digits, runEnd, wordEnd := &known().cues, 0, 0, 0
	found.reached = len(text)
	for i := 0; i < len(text)-1; i++ {
		if isDigit(text[i]) {
			digits++
		}
		list := index.byPair[pair(text, i)]
		if list == 0 {
			continue
		}
		for _, c := range index.lists[list] {
			if len(text)-i < len(c.text) || !strings.EqualFold(text[i:i+len(c.text)], c.text) || !s.classes[c.finder.class] {
				continue
			}
			if end := i + len(c.text); skip(text, end, end+c.finder.follows, isOfToken) < end+c.finder.follows {
				continue
			}
			w := window{0, len(text)}
			if c.finder.near {
				runEnd = skip(text, max(runEnd, i), len(text), func(b byte) bool { return isAlnum(b) || b == '+' || b == '/' })
				if runEnd-i > encodedRun {
					continue
				}
				wordEnd = skip(text, max(wordEnd, min(i+after, len(text))), i+longestWord, func(b byte) bool { return b > ' ' && b != '"' })
				w = window{max(i-before, 0), wordEnd}
			}
			if s.budget -= found.add(c.finder, w); s.budget < 0 {
				found.reached = min(found.reached, max(i-before, 0))
				s.classes[Credential] = false
			}
		}
	}
	// The last byte was not counted.
	found.numbers = digits+1 >= fewestDigits
	return found
}

// add returns how many more bytes there now are to search near cues.
func (c *cued) add(f *finder, w window) (growth int) {
	if c.windows == nil {
		c.windows = map[*finder][]window{}
	}
	if own := c.windows[f]; len(own) > 0 && own[len(own)-1].end >= w.start {
		growth, own[len(own)-1].end = w.end-own[len(own)-1].end, w.end
	} else {
		growth, c.windows[f] = w.end-w.start, append(own, w)
	}
	if !f.near {
		return 0
	}
	return growth
}

// isOfToken includes the bytes of letters that fold to ASCII ones.
func isOfToken(b byte) bool { return isAlnum(b) || b == '_' || b == '-' || b >= 0x80 }

// skip returns the first index from start on whose byte is not to be skipped, or that has reached limit.
func skip(text string, start, limit int, skipped func(byte) bool) int {
	for start < min(limit, len(text)) && skipped(text[start]) {
		start++
	}
	return start
}
