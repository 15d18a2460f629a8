// Package wildcard matches text against a pattern in which * stands for any run
// of characters, and nothing else is special.
package wildcard

import "strings"

// Match reports whether pattern covers all of text. It never backtracks.
func Match(pattern, text string) bool {
	first, pattern, wild := strings.Cut(pattern, "*")
	if !wild {
		return first == text
	}
	text, found := strings.CutPrefix(text, first)
	for found {
		var part string
		if part, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(text, part)
		}
		_, text, found = strings.Cut(text, part)
	}
	return false
}
