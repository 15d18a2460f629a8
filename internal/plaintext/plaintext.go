// Package plaintext turns a guest's bytes into text that is safe to store and
// to show: valid UTF-8 with no NUL and no terminal controls. It does not escape
// markup, which is the renderer's job.
package plaintext

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var terminalSequence = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)

// Clean returns s without control characters, newline and tab excepted, and
// with U+FFFD in place of invalid bytes.
func Clean(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, terminalSequence.ReplaceAllString(strings.ToValidUTF8(s, "\uFFFD"), ""))
}

// Head returns the start of s, cleaned, in at most limit bytes.
func Head(s string, limit int) string {
	s = Clean(s[:min(len(s), limit+utf8.UTFMax)])
	if len(s) <= limit {
		return s
	}
	for limit > 0 && !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit]
}

// Tail returns the end of s, cleaned, in at most limit bytes.
func Tail(s string, limit int) string {
	s = Clean(s[max(0, len(s)-limit-utf8.UTFMax):])
	start := max(0, len(s)-limit)
	for start < len(s) && !utf8.RuneStart(s[start]) {
		start++
	}
	return s[start:]
}

// IsText reports whether s is valid UTF-8 with no NUL, and so fit for a database and for a command.
func IsText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }
