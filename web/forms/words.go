package forms

import (
	"maps"
	"slices"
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

// ParseEnv reads NAME=value lines, as in a .env file. A value may be quoted.
func ParseEnv(text string) (map[string]string, error) {
	env := map[string]string{}
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, value, ok := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		if !ok {
			return nil, fault.BadField("env", "Line %d has no “=”. Write each variable as NAME=value.", i+1)
		}
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if _, twice := env[name]; twice {
			return nil, fault.BadField("env", "Line %d sets %.200q a second time.", i+1, name)
		}
		if startsQuoted(value) {
			words, err := SplitWords("env", value)
			if err != nil || len(words) != 1 {
				return nil, fault.BadField("env", "The value on line %d starts with a quote, so it must end with the same one.", i+1)
			}
			value = words[0]
		}
		env[name] = value
	}
	return env, nil
}

// FormatEnv is the inverse of ParseEnv.
func FormatEnv(env map[string]string) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		value := env[name]
		if startsQuoted(value) || value != strings.TrimSpace(value) || !Printable(value) {
			value = strconv.Quote(value)
		}
		lines = append(lines, name+"="+value)
	}
	return strings.Join(lines, "\n")
}

// ParseHeaders reads "Name: value" lines.
func ParseHeaders(text string) (headers map[string]string, err error) {
	for i, line := range strings.Split(text, "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, value, ok := strings.Cut(line, ":")
		if _, twice := headers[strings.TrimSpace(name)]; !ok || twice {
			return nil, fault.BadField("source.headers", "Line %d must be a new header, written as Name: value.", i+1)
		}
		if headers == nil {
			headers = map[string]string{}
		}
		headers[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return headers, nil
}

// FormatHeaders is the inverse of ParseHeaders.
func FormatHeaders(headers map[string]string) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		lines = append(lines, name+": "+headers[name])
	}
	return strings.Join(lines, "\n")
}

func startsQuoted(value string) bool { return value != "" && (value[0] == '"' || value[0] == '\'') }
