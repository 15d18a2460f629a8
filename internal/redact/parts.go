package redact

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	// password finds one in a URL, or after a key as connection strings and files have it.
	password = regexp.MustCompile(`(?i)://[^:/@\s]*:([^@\s]{4,})@|(?:password|pwd|secret|token)["']?\s*[=:]\s*["']?([^\s"';&,]{4,})`)
	// keyMaterial is a long run of base64 or hex, such as a line of a PEM file.
	keyMaterial = regexp.MustCompile(`[A-Za-z0-9+/_=-]{24,}`)
)

// maxParts bounds the work that one large file adds to each replacement.
const maxParts = 256

// AddWithParts is Add for a value that a program takes apart before it prints it,
// such as a connection string or a key file.
func (s *Set) AddWithParts(value, to string) {
	s.Add(value, to)
	s.Add(strings.TrimSpace(value), to)
	for _, match := range password.FindAllStringSubmatch(value, maxParts) {
		part := match[1] + match[2]
		s.Add(part, to)
		if plain, err := url.PathUnescape(part); err == nil {
			s.Add(plain, to)
		}
	}
	for _, part := range keyMaterial.FindAllString(strings.ReplaceAll(value, `\n`, "\n"), maxParts) {
		s.AddExact(part, to)
	}
}

// OfSecrets returns a set that replaces each value, and its parts, with "[secret NAME]". It is
// nil if there are none.
func OfSecrets(values map[string]string) *Set {
	if len(values) == 0 {
		return nil
	}
	set := &Set{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		set.AddWithParts(values[name], "[secret "+name+"]")
	}
	return set
}
