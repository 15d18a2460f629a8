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

// belongsAfter reports whether an invisible character is one that emoji, or scripts such
// as Persian and Thai, put after their own.
func belongsAfter(previous, r rune) bool {
	if r == 0xfe0e || r == 0xfe0f {
		return previous > unicode.MaxASCII || strings.ContainsRune("0123456789#*", previous)
	}
	return previous > unicode.MaxASCII && (r >= 0x200b && r <= 0x200f || r == 0x61c)
}

// maxHarmlessRun is how many of those an emoji has in a row. A message takes more.
const maxHarmlessRun = 2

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
	run, previous := 0, rune(0)
	for i, r := range text {
		if run++; !invisible(r) {
			run, previous = 0, r
		} else if !belongsAfter(previous, r) || run > maxHarmlessRun {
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
