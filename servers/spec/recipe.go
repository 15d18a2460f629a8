package spec

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"bulkhead/internal/jsondoc"
	"bulkhead/servers/install"
)

// Recipe is all of a definition that its layers are made from. It is what a SourceRow
// stores, and reads as a plain Source too.
type Recipe struct {
	Source
	Build  Build   `json:"build,omitzero"`
	Mounts []Mount `json:"mounts,omitempty"`
}

// Recipe returns what the server's layers are made from.
func (d Definition) Recipe() Recipe { return Recipe{d.Source, d.Build, d.Mounts} }

// HasFiles reports whether content is stored with the definition, which may then be large.
func (d Definition) HasFiles() bool { return d.Source.HasFiles() || len(d.Mounts) > 0 }

// WithoutFiles returns the definition without that content.
func (d Definition) WithoutFiles() Definition {
	r := d.Recipe().Summary()
	d.Source, d.Mounts = r.Source, r.Mounts
	return d
}

// Summary returns the recipe without its files.
func (r Recipe) Summary() Recipe {
	r.Files, r.FilesBase64, r.BundleBase64, r.ModuleBase64, r.Mounts = nil, nil, "", "", slices.Clone(r.Mounts)
	for i := range r.Mounts {
		r.Mounts[i].Files, r.Mounts[i].FilesBase64, r.Mounts[i].ArchiveBase64 = nil, nil, ""
	}
	return r
}

func same(a, b any) bool { return bytes.Equal(jsondoc.Encode(a), jsondoc.Encode(b)) }

// repositories are those of the source and of the mounts.
func (r Recipe) repositories() (all []Repository) {
	if r.Type == SourceGit {
		all = append(all, r.Repository())
	}
	for _, mount := range r.Mounts {
		if mount.Git != nil {
			all = append(all, *mount.Git)
		}
	}
	return all
}

// Logins are the secrets that its build uses.
func (r Recipe) Logins() []string {
	names := []string{r.Login}
	for _, repository := range r.repositories() {
		names = append(names, repository.Login)
	}
	for _, registry := range r.Build.Registries {
		names = append(names, registry.Secret)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// Inherit returns what still holds of an earlier recipe's lock and install. So an edit
// upgrades nothing, and installs nothing again, that it didn't touch.
func (r Recipe) Inherit(old Recipe, lock install.Lock, installed install.Result) (install.Lock, install.Result) {
	system, checkouts, systemLayer := lock.System, lock.Git, installed.SystemLayer
	if !slices.Equal(r.Build.Apt, old.Build.Apt) {
		system, systemLayer = nil, ""
	}
	if !r.sameOrigin(old.Source) || !slices.EqualFunc(r.Build.Registries, old.Build.Registries, func(a, b Registry) bool { return a.URL == b.URL }) {
		lock = install.Lock{Compiler: lock.Compiler}
	}
	lock.System, lock.Git = system, slices.DeleteFunc(checkouts, func(c install.Checkout) bool {
		return !slices.ContainsFunc(r.repositories(), func(now Repository) bool { return now.URL == c.URL && now.Ref == c.Ref })
	})
	if !(Recipe{Source: r.Source, Build: r.Build}).SameAs(Recipe{Source: old.Source, Build: old.Build}) {
		installed = install.Result{Base: installed.Base}
	}
	installed.SystemLayer, installed.MountsLayer, installed.Mounts = systemLayer, "", nil
	return lock, installed
}

// FileLines describes each stored file by its size and hash, for a diff.
func (r Recipe) FileLines() (lines []string, err error) {
	describe := func(name string, content io.Reader) {
		hash := sha256.New()
		size, _ := io.Copy(hash, content) // It was validated.
		lines = append(lines, fmt.Sprintf("%q, %d bytes, sha256:%.8x\n", name, size, hash.Sum(nil)))
	}
	if r.ModuleBase64 != "" {
		describe("the module", decoding(r.ModuleBase64))
	}
	for _, set := range append([]Mount{{Files: r.Files, FilesBase64: r.FilesBase64}}, r.Mounts...) {
		files, err := checkFiles("source", set.Files, set.FilesBase64)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			describe(path.Join(set.Path, file.Name), file.Open())
		}
		if set.ArchiveBase64 != "" {
			describe("the archive at "+set.Path, decoding(set.ArchiveBase64))
		}
	}
	return lines, nil
}

// WithContents returns a copy that has, for each file, what replace makes of it as it is held. The
// order of the calls is a stored format.
func (r Recipe) WithContents(replace func(string) string) Recipe {
	each := func(files map[string]string) map[string]string {
		files = maps.Clone(files)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			files[name] = replace(files[name])
		}
		return files
	}
	r.Files, r.FilesBase64, r.BundleBase64, r.ModuleBase64 = each(r.Files), each(r.FilesBase64), replace(r.BundleBase64), replace(r.ModuleBase64)
	r.Mounts = slices.Clone(r.Mounts)
	for i := range r.Mounts {
		m := &r.Mounts[i]
		m.Files, m.FilesBase64, m.ArchiveBase64 = each(m.Files), each(m.FilesBase64), replace(m.ArchiveBase64)
	}
	return r
}

// fileSets are the places where a recipe has files, as if each were a mount.
func (r Recipe) fileSets() []Mount {
	return append([]Mount{{Files: r.Files, FilesBase64: r.FilesBase64, ArchiveBase64: r.BundleBase64}, {ArchiveBase64: r.ModuleBase64}}, r.Mounts...)
}

// SameAs compares the files as they are, and the rest as it is stored.
func (r Recipe) SameAs(other Recipe) bool {
	return same(r.Summary(), other.Summary()) && slices.EqualFunc(r.fileSets(), other.fileSets(), func(a, b Mount) bool {
		return a.ArchiveBase64 == b.ArchiveBase64 && maps.Equal(a.Files, b.Files) && maps.Equal(a.FilesBase64, b.FilesBase64)
	})
}
