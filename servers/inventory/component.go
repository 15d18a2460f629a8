// Package inventory is the operator's view of what every tenant has installed: each
// package with its users, what its registry says of it, and whether it is blocked.
//
// It reads only the database, so it works beside a running Bulkhead or without one.
package inventory

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"bulkhead/internal/netrule"
	"bulkhead/servers/install"
)

// The ecosystems. The others are named as their types of source are.
const (
	NPM    = "npm"
	PyPI   = "pypi"
	Go     = "go"
	Cargo  = "cargo"
	Debian = "deb"
	Conda  = "conda"
	Git    = "git"
	OCI    = "oci"
	Bundle = "mcpb"
	Remote = "remote"
)

// Key names one version of a package.
type Key struct {
	Ecosystem string `json:"ecosystem"`
	Name      string `json:"name"`
	Version   string `json:"version"`
}

// Spec is the key as ParseBlock reads it.
func (k Key) Spec() string {
	spec := k.Name
	if k.Ecosystem != "" {
		spec = k.Ecosystem + ":" + spec
	}
	if k.Version != "" {
		spec += "@" + k.Version
	}
	return spec
}

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Name, other.Name), cmp.Compare(k.Ecosystem, other.Ecosystem), cmp.Compare(k.Version, other.Version))
}

// Component is a package in one install.
type Component struct {
	Key
	Hash string
	// Direct says that it is the server itself, and not a dependency.
	Direct bool
	// Private says that it may have come from a tenant's own registry.
	Private bool
	// unresolved says that Version is what was asked for, which may be a range.
	unresolved bool
}

// Components reads a stored source and its lock, which is empty until it is resolved.
// Uploaded files and promoted snapshots have no name, and so only their build's packages.
func Components(storedSource, storedLock []byte) (all []Component, err error) {
	var source struct {
		Type, Package, Version, URL string
		Build                       struct{ Registries []json.RawMessage }
	}
	var lock struct {
		Version, Ecosystem                  string
		Packages, System, Python, Toolchain []install.Package
		Git                                 []struct{ URL, Commit string }
		Origin                              *install.Origin
	}
	if err = json.Unmarshal(storedSource, &source); len(storedLock) > 0 {
		err = errors.Join(err, json.Unmarshal(storedLock, &lock))
	}
	if err != nil {
		return nil, fmt.Errorf("read a source: %w", err)
	}
	private := len(source.Build.Registries) > 0
	if from := lock.Origin; from != nil {
		source.Type, source.Package, source.URL, source.Version, private = from.Type, from.Package, from.URL, "", from.Private
	}
	add := func(ecosystem, name, version, hash string, direct bool) {
		key := Key{ecosystem, name, version}
		if i := slices.IndexFunc(all, func(c Component) bool { return c.Key == key }); i >= 0 {
			all[i].Hash = cmp.Or(all[i].Hash, hash)
		} else {
			all = append(all, Component{key, hash, direct, private, direct && ecosystem != Remote && lock.Version == "" && hash == ""})
		}
	}
	switch source.Type {
	case NPM, PyPI, Go, Cargo:
		add(source.Type, canonical(source.Type, source.Package), cmp.Or(lock.Version, source.Version), "", true)
	case Git:
		add(Git, source.URL, lock.Version, "", true)
	case Remote:
		add(Remote, hostOf(source.URL), "", "", true) // The rest of the URL may be a secret.
	case OCI, "wasm": // A module that was uploaded has no packages.
		if len(lock.Packages) > 0 { // They are the manifest and its layers.
			add(OCI, lock.Packages[0].Name, lock.Version, lock.Version, true)
		}
		lock.Packages = nil
	}
	for _, p := range lock.Packages {
		add(cmp.Or(lock.Ecosystem, source.Type), p.Name, p.Version, p.Hash, source.Type == Bundle)
	}
	for _, p := range lock.System {
		add(Debian, p.Name, p.Version, p.Hash, false)
	}
	for _, p := range slices.Concat(lock.Python, lock.Toolchain) {
		add(Conda, p.Name, p.Version, p.Hash, false)
	}
	for _, checkout := range lock.Git {
		add(Git, checkout.URL, checkout.Commit, "", false)
	}
	return all, nil
}

// canonical is a name as its ecosystem's locks have it.
func canonical(ecosystem, name string) string {
	if ecosystem == PyPI {
		return install.ProjectName(name)
	}
	return name
}

func hostOf(address string) string {
	if parsed, err := url.Parse(address); err == nil {
		return netrule.Canonical(parsed.Hostname())
	}
	return "unknown"
}
