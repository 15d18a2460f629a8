package forms

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"bulkhead/internal/fault"
)

// SplitWords reads a command line. Spaces separate words; '…' keeps its content
// as it is, and "…" also takes backslash escapes. Nothing is expanded, because
// no shell ever sees the result.
func SplitWords(field, line string) ([]string, error) {
	words := []string{}
	var word strings.Builder
	inWord := false
	for line += " "; line != ""; {
		r, width := utf8.DecodeRuneInString(line)
		switch {
		case unicode.IsSpace(r):
			if inWord {
				words = append(words, word.String())
				word.Reset()
			}
		case r == '\'':
			inside, _, closed := strings.Cut(line[1:], "'")
			if !closed {
				return nil, fault.BadField(field, `A ' is never closed. To pass one as it is, put the word in "double quotes".`)
			}
			word.WriteString(inside)
			width = len(inside) + 2
		case r == '"':
			quoted, err := strconv.QuotedPrefix(line)
			if err != nil {
				return nil, fault.BadField(field, `A " is not closed on its line, or holds an unknown \ escape. Use 'single quotes' to keep backslashes as they are.`)
			}
			inside, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it.
			word.WriteString(inside)
			width = len(quoted)
		default:
			word.WriteString(line[:width])
		}
		inWord, line = !unicode.IsSpace(r), line[width:]
	}
	return words, nil
}

// JoinWords is the inverse of SplitWords.
func JoinWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; word == "" || strings.ContainsAny(word, ` '"`) || !Printable(word) {
			quoted[i] = strconv.Quote(word)
		}
	}
	return strings.Join(quoted, " ")
}

// Printable reports whether an input can show text as it is.
func Printable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) })
}
