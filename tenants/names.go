package tenants

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"bulkhead/internal/fault"
)

// The lengths of names. "<server>--<tenant>" must fit a DNS label of 63 bytes.
const (
	MaxSlugLength       = 24
	MaxServerNameLength = 37
	// MaxLabelLength bounds free-text names, in characters.
	MaxLabelLength = 100
)

// CheckName reports, as an error about field, why name can't name a server.
func CheckName(field, name string) error { return checkName(field, name, MaxServerNameLength) }

// CheckSlug reports, as an error about field, why slug can't name a tenant.
func CheckSlug(field, slug string) error { return checkName(field, slug, MaxSlugLength) }

func checkName(field, name string, limit int) error {
	outside := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' }
	switch {
	case name == "":
		return fault.BadField(field, "A name is required.")
	case strings.ContainsFunc(name, outside):
		return fault.BadField(field, "A name may hold only lower-case letters, digits and hyphens, because it becomes part of a host name.")
	case len(name) > limit:
		return fault.BadField(field, "This name has %d characters, and the limit is %d.", len(name), limit)
	case name[0] < 'a':
		return fault.BadField(field, "A name must start with a letter.")
	case strings.HasSuffix(name, "-") || strings.Contains(name, "--"):
		return fault.BadField(field, "A name can't end with a hyphen or have two in a row.")
	}
	return nil
}

// checkLabel checks a name that only people read.
func checkLabel(field, label string) error {
	switch {
	case label == "":
		return fault.BadField(field, "A name is required.")
	case !utf8.ValidString(label) || strings.ContainsFunc(label, unicode.IsControl):
		return fault.BadField(field, "A name must be one line of text, without control characters.")
	case utf8.RuneCountInString(label) > MaxLabelLength:
		return fault.BadField(field, "This name has %d characters, and the limit is %d.", utf8.RuneCountInString(label), MaxLabelLength)
	}
	return nil
}
