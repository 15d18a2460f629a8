// Package toolname gives the name under which a tenant's URL lists a server's tool or prompt.
package toolname

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
)

// Whatever a server names is put under the server's name, which has neither separator.
// So no server can take another's names.
const (
	Separator = "__"
	// URISeparator makes the server a part of the scheme, so a URI stays one.
	URISeparator = "+"
)

const maxLength, digestLength = 64, 12

var (
	unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)
	digestSuffix = regexp.MustCompile(`-x[0-9a-f]{12}$`)
)

// EndsInDigest reports whether a name looks like one that Qualify had to change.
func EndsInDigest(name string) bool { return digestSuffix.MatchString(name) }

// Qualify returns a name that every client accepts. It depends on nothing but
// its arguments. A name that doesn't fit ends in a digest, and so does one that
// looks as if it did.
func Qualify(server, name string) string {
	qualified := server + Separator + name
	if len(qualified) <= maxLength && !unsafeInName.MatchString(name) && !EndsInDigest(name) {
		return qualified
	}
	digest := sha256.Sum256([]byte(name))
	suffix := "-x" + hex.EncodeToString(digest[:])[:digestLength]
	qualified = server + Separator + unsafeInName.ReplaceAllString(name, "_")
	return qualified[:min(len(qualified), maxLength-len(suffix))] + suffix
}
