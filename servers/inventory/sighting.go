package inventory

import (
	"cmp"
	"net/url"
	"strings"
	"unicode"

	"bulkhead/internal/plaintext"
	"bulkhead/servers/spec"
)

// Where a server that is configured on a computer runs.
const (
	RunsUnsandboxed     = "unsandboxed"
	RunsInContainer     = "container"
	RunsInClientSandbox = "client-sandbox"
	RunsRemotely        = "remote"
	RunsInBulkhead      = "bulkhead"
)

// maxSightingText bounds each text of a report, in bytes.
const maxSightingText = 200

// Sighting is a server in a client on someone's computer. It has no argument, variable, path or credential.
type Sighting struct {
	Client string `json:"client"`
	Name   string `json:"name"`
	Runs   string `json:"runs"`
	// Package is zero for code that is only on the computer. Its version is as it was asked for.
	Package      Key  `json:"package,omitzero"`
	ClearSecrets int  `json:"clear_secrets"`
	Disabled     bool `json:"disabled,omitempty"`
}

// Where is Runs in words.
func (s Sighting) Where() string {
	words := cmp.Or(map[string]string{RunsInContainer: "in a container", RunsInClientSandbox: "in the client's sandbox", RunsInBulkhead: "in Bulkhead"}[s.Runs], s.Runs)
	if s.Disabled {
		words += ", switched off"
	}
	return words
}

// Tidy makes a text fit for a Sighting.
func Tidy(text string) string {
	return plaintext.Head(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, text), maxSightingText)
}

// KeyOf names a source that has not been installed, as the inventory would.
func KeyOf(source spec.Source) Key {
	key := Key{source.Type, source.PackageName(), source.Version}
	switch source.Type {
	case Git:
		if u, err := url.Parse(source.URL); err == nil {
			key.Name, key.Version = u.Scheme+"://"+u.Host+u.Path, source.Ref
		}
	case Remote:
		key.Name = hostOf(source.URL)
	case OCI:
		image, digest, _ := strings.Cut(source.Image, "@")
		slash := strings.LastIndex(image, "/") + 1
		last, tag, _ := strings.Cut(image[slash:], ":")
		key.Name, key.Version = image[:slash]+last, cmp.Or(digest, tag)
	}
	if key.Name == "" {
		return Key{}
	}
	return Key{key.Ecosystem, Tidy(key.Name), Tidy(key.Version)}
}
