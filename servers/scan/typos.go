package scan

import (
	"slices"
	"strings"
)

// minTypoLength keeps short names, which all resemble each other, out of it.
const minTypoLength = 6

// Lookalike returns the known package that name is a slip away from, or "" if it is
// one of them or like none. A slip is one letter added, dropped or changed, two
// swapped, other punctuation, the words in another order, or a scope left out.
func Lookalike(name string, known []string) string {
	if slices.Contains(known, name) {
		return ""
	}
	for _, other := range known {
		mine, theirs := nameParts(name), nameParts(other)
		a, b := strings.Join(mine, ""), strings.Join(theirs, "")
		_, unscoped, scoped := strings.Cut(other, "/")
		slices.Sort(mine)
		slices.Sort(theirs)
		if len(b) >= minTypoLength && (withinOneEdit(a, b) || slices.Equal(mine, theirs)) || scoped && len(unscoped) >= 2*minTypoLength && name == unscoped {
			return other
		}
	}
	return ""
}

// IsSlip reports whether two names, however short, differ by no more than case, punctuation and one edit.
func IsSlip(a, b string) bool {
	return withinOneEdit(strings.Join(nameParts(a), ""), strings.Join(nameParts(b), ""))
}

func nameParts(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return strings.ContainsRune("@/-_.", r) })
}

func withinOneEdit(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
}
