package install

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"bulkhead/internal/plaintext"
)

// npmTree is the "packages" of a package-lock.json: entries by folder, with the
// project itself under "".
type npmTree map[string]npmEntry

type npmEntry struct {
	// Name is set where it differs from the folder's, as for an alias.
	Name             string            `json:"name"`
	Version          string            `json:"version"`
	Integrity        string            `json:"integrity"`
	Resolved         string            `json:"resolved"`
	Link             bool              `json:"link"`
	InBundle         bool              `json:"inBundle"`
	Optional         bool              `json:"optional"`
	Dependencies     map[string]string `json:"dependencies"`
	HasInstallScript bool              `json:"hasInstallScript"`
	HasShrinkwrap    bool              `json:"hasShrinkwrap"`
	// Packages put all sorts of things in these three.
	OS      json.RawMessage `json:"os"`
	Bin     json.RawMessage `json:"bin"`
	Engines json.RawMessage `json:"engines"`
}

func parseNPMTree(document []byte) (npmTree, error) {
	var lock struct {
		Packages npmTree `json:"packages"`
	}
	if err := json.Unmarshal(document, &lock); err != nil || len(lock.Packages) == 0 {
		return nil, Failf("npm wrote a lock file that can't be read.")
	}
	return lock.Packages, nil
}

func (t npmTree) packageAt(folder string) Package {
	const marker = "node_modules/"
	entry, name := t[folder], folder
	if i := strings.LastIndex(folder, marker); i >= 0 {
		name = folder[i+len(marker):]
	}
	return Package{plaintext.Head(cmp.Or(entry.Name, name), 256), plaintext.Head(entry.Version, 256), entry.Integrity}
}

// names returns every name@version in the tree, sorted.
func (t npmTree) names() []string {
	var names []string
	for folder := range t {
		if folder != "" {
			names = append(names, t.packageAt(folder).String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// dependencies returns the tree's packages, sorted, without the project's own folders.
func (t npmTree) dependencies() (packages []Package) {
	for folder, entry := range t {
		if strings.Contains(folder, "node_modules/") && !entry.Link {
			packages = append(packages, t.packageAt(folder))
		}
	}
	slices.SortFunc(packages, func(a, b Package) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Hash, b.Hash))
	})
	return slices.Compact(packages)
}

// mayHaveScripts also counts a package that brings its own dependencies, which the lock doesn't answer for.
func (t npmTree) mayHaveScripts() bool {
	for _, entry := range t {
		skipped := entry.Optional && string(entry.OS) == `["darwin"]` // That is fsevents, which many trees have.
		if !skipped && (entry.HasInstallScript || entry.HasShrinkwrap || entry.InBundle) {
			return true
		}
	}
	return false
}

// lock checks that the tree pins everything by hash and holds no address.
func (t npmTree) lock(root string, document []byte) (Lock, error) {
	lock := Lock{Version: t.packageAt("node_modules/" + root).Version}
	if lock.Version == "" {
		return lock, Failf("npm did not resolve %s.", root)
	}
	for _, folder := range slices.Sorted(maps.Keys(t)) {
		switch entry := t[folder]; {
		case folder == "":
		case entry.Resolved != "":
			return lock, Failf("The dependency %s comes from %.200q, not from the registry, so it can't be locked.", t.packageAt(folder), entry.Resolved)
		case entry.Integrity == "" && !entry.InBundle:
			return lock, Failf("The registry gives no hash for %s, so it can't be locked.", t.packageAt(folder))
		}
	}
	lock.Packages = t.dependencies()
	var compact bytes.Buffer
	err := json.Compact(&compact, document)
	lock.NPM = compact.Bytes()
	return lock, err
}

// program returns the path, within the package, of the program to start.
func (t npmTree) program(request Request) (string, error) {
	var bins map[string]string
	_ = json.Unmarshal(t["node_modules/"+request.Package].Bin, &bins) // Anything else is no program.
	names, usual := slices.Sorted(maps.Keys(bins)), path.Base(request.Package)
	if len(slices.Compact(slices.Sorted(maps.Values(bins)))) == 1 {
		usual = names[0] // They are all one program.
	}
	name, err := chooseProgram(request, usual, names)
	return bins[name], err
}

// runsOn reports whether every required package accepts a version of Node.
func (t npmTree) runsOn(node string) bool {
	version, err := semver.NewVersion(node)
	if err != nil {
		return true
	}
	for _, entry := range t {
		var engines struct{ Node string }
		if entry.Optional || json.Unmarshal(entry.Engines, &engines) != nil {
			continue
		}
		if wanted, err := semver.NewConstraint(engines.Node); err == nil && !wanted.Check(version) {
			return false
		}
	}
	return true
}

// newerNode returns the newest release of the oldest line of Node that suits the
// tree, preferring the even lines, which have long-term support. It is empty when
// none does.
func (t npmTree) newerNode(have string, offered []string) string {
	current, err := semver.NewVersion(have)
	if err != nil {
		return ""
	}
	var candidates []*semver.Version
	for _, text := range offered {
		if version, err := semver.StrictNewVersion(text); err == nil && version.Prerelease() == "" && version.GreaterThan(current) {
			candidates = append(candidates, version)
		}
	}
	slices.SortFunc(candidates, func(a, b *semver.Version) int {
		return cmp.Or(cmp.Compare(a.Major()%2, b.Major()%2), cmp.Compare(a.Major(), b.Major()), b.Compare(a))
	})
	for _, version := range candidates {
		if t.runsOn(version.String()) {
			return version.String()
		}
	}
	return ""
}
