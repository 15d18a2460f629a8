package scan

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// invisible reports whether a character shows as nothing, or changes how others show.
func invisible(r rune) bool {
	if r < 0x7f {
		return r < ' ' && r != '\n' && r != '\r' && r != '\t'
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// harmlessAlone are those that emoji, Persian, Hebrew and pasted web text have. Two
// in a row still occur in emoji, and a message takes more.
func harmlessAlone(r rune) bool {
	return r >= 0x200b && r <= 0x200f || r == 0xfe0e || r == 0xfe0f || r == 0xad || r == 0xfeff || r == 0x2060 || r == 0x61c
}

const maxHarmlessRun, maxAfterASCII = 2, 8

// Visible spells out the characters of text that a reader would not see.
func Visible(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if invisible(r) {
			fmt.Fprintf(&shown, "⟨U+%04X⟩", r)
		} else {
			shown.WriteRune(r)
		}
	}
	return shown.String()
}

var (
	padding = regexp.MustCompile(`(?:(?:[ \t\r]*\n){20}|[\p{Zs}\t]{200})\s*(\S)`)
	// The flags of England, Scotland and Wales are the one honest use of tag characters.
	regionalFlag = regexp.MustCompile(`\x{1F3F4}\x{E0067}\x{E0062}[\x{E0061}-\x{E007A}]{3}\x{E007F}`)
)

func hiddenIn(text string) (findings []Finding) {
	if at := padding.FindStringSubmatchIndex(text); at != nil {
		findings = append(findings, Finding{Class: Hidden, Reason: "pushes text out of sight with blank space", Excerpt: excerpt(text[at[2]:], 0, maxExcerpt)})
	}
	text = regionalFlag.ReplaceAllString(text, "🏴")
	run, afterASCII, previous := 0, 0, rune(0)
	for i, r := range text {
		if run++; !invisible(r) {
			run = 0
		} else if previous < unicode.MaxASCII && unicode.IsLetter(previous) {
			afterASCII++
		}
		if previous = r; run > 0 && (!harmlessAlone(r) || run > maxHarmlessRun || afterASCII > maxAfterASCII) {
			return append(findings, Finding{Class: Hidden, Reason: "has characters that a person can't see", Excerpt: excerpt(text, i, i)})
		}
	}
	return findings
}

// inName looks for a name that passes for another.
func inName(name string) []Finding {
	has := func(tables ...*unicode.RangeTable) bool {
		return strings.ContainsFunc(name, func(r rune) bool { return unicode.In(r, tables...) })
	}
	if has(unicode.Latin) && has(unicode.Cyrillic, unicode.Greek) || has(unicode.Cf) {
		return []Finding{{Class: Hidden, Reason: "has a name that only looks like plain letters", Excerpt: fmt.Sprintf("%+.200q", name)}}
	}
	return nil
}
