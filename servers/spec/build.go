package spec

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"bulkhead/internal/fault"
)

const maxAptPackages, maxRegistries = 100, 16

// Build is what a server needs beside its source.
type Build struct {
	// Apt are Debian packages, each with or without =VERSION.
	Apt []string `json:"apt,omitempty"`
	// Run are shell commands, run as root after the install.
	Run []string `json:"run,omitempty"`
	// Env is for the install and the commands, and not for the server.
	Env        map[string]string `json:"env,omitempty"`
	Registries []Registry        `json:"registries,omitempty"`
}

// Registry is a tenant's own npm registry or Python index.
type Registry struct {
	Type string `json:"type"`
	URL  string `json:"url"`
	// Scope keeps an npm registry to one scope. Without one, it replaces the operator's.
	Scope string `json:"scope,omitempty"`
	// Only has a Python index replace the operator's, which it otherwise joins.
	Only bool `json:"only,omitempty"`
	// Secret names the token, or the password of User.
	Secret string `json:"secret,omitempty"`
	User   string `json:"user,omitempty"`
}

// IsZero reports whether it asks for nothing.
func (b Build) IsZero() bool { return len(b.Apt)+len(b.Run)+len(b.Env)+len(b.Registries) == 0 }

var (
	// To apt, a final hyphen means "remove".
	aptPackage   = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]{0,126}[a-z0-9+](=[0-9][\w.+:~-]{0,126})?$`)
	npmScope     = regexp.MustCompile(`^(@[A-Za-z0-9][\w.~-]{0,100})?$`)
	registryUser = regexp.MustCompile(`^[^:\x00-\x20\x7f]{0,128}$`)
)

// CheckApt checks a list of Debian packages.
func CheckApt(field string, names []string) error {
	if len(names) > maxAptPackages {
		return fault.BadField(field, "%s may name at most %d packages.", field, maxAptPackages)
	}
	for _, name := range names {
		if !aptPackage.MatchString(name) || strings.HasSuffix(name, "-") {
			return fault.BadField(field, "%.200q is not the name of a Debian package, such as jq or jq=1.7.1-6.", name)
		}
	}
	return nil
}

func (d Definition) validateBuild() error {
	b := d.Build
	why := map[string]string{
		SourceOCI: "An image is used as it is, so put what it needs in the image", SourceRemote: "A remote server doesn't run here",
		SourceWasm:     "A module is used as it is, so link what it needs into it",
		SourceSnapshot: "A snapshot is used as it is, so install what it needs in its sandbox",
	}[d.Source.Type]
	switch {
	case why != "" && !b.IsZero():
		return fault.BadField("build", "%s, and remove build.", why)
	case len(b.Registries) > maxRegistries:
		return fault.BadField("build.registries", "A build may have at most %d registries.", maxRegistries)
	case slices.ContainsFunc(b.Run, func(command string) bool { return strings.TrimSpace(command) == "" }):
		return fault.BadField("build.run", "build.run has an empty command.")
	}
	if err := CheckApt("build.apt", b.Apt); err != nil {
		return err
	}
	for i, r := range b.Registries {
		field := fmt.Sprintf("build.registries.%d.", i)
		switch {
		case r.Type != SourceNPM && r.Type != SourcePyPI:
			return fault.BadField(field+"type", `A registry's type must be "npm" or "pypi".`)
		case !npmScope.MatchString(r.Scope) || r.Scope != "" && r.Type != SourceNPM:
			return fault.BadField(field+"scope", "scope is for an npm registry, and looks like @acme.")
		case r.Only && r.Type != SourcePyPI:
			return fault.BadField(field+"only", "only is for a Python index. An npm registry with no scope is the only one already.")
		case !registryUser.MatchString(r.User) || r.User != "" && r.Secret == "":
			return fault.BadField(field+"user", "user goes with a secret, and is up to 128 characters with no colon or space.")
		case slices.ContainsFunc(b.Registries[:i], func(o Registry) bool {
			return o.Type == r.Type && o.Scope == r.Scope && (r.Type == SourceNPM || r.Only)
		}):
			return fault.BadField(field+"url", "This registry would replace an earlier one in the list.")
		}
		if err := checkBuildURL(field+"url", r.URL, field+"secret", r.Secret); err != nil {
			return err
		}
	}
	return cmp.Or(checkList("build.run", b.Run), checkEnv("build.env", b.Env))
}
