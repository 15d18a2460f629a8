package views

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"bulkhead/servers"
	"bulkhead/servers/hostfolders"
	"bulkhead/servers/spec"
)

// What a mount holds, as the form's choices.
const (
	MountArchive = "archive"
	MountFiles   = "files"
	MountGit     = "git"
	MountHost    = "host"
	MountEmpty   = "empty"
)

// MountKind says which a mount is. It needs the mount's files.
func MountKind(m spec.Mount) string {
	switch {
	case m.Git != nil:
		return MountGit
	case m.Host != "":
		return MountHost
	case m.ArchiveBase64 != "":
		return MountArchive
	case m.HasFiles():
		return MountFiles
	}
	return MountEmpty
}

// MountRow is one mount in the server form.
type MountRow struct {
	Key string
	// Stored is the mount as the server has it, whose files stay unless others are chosen.
	Stored spec.Mount
}

// Input returns the name of one of the row's inputs.
func (r MountRow) Input(name string) string { return "mounts." + r.Key + "." + name }

func (r MountRow) uploadHint() string {
	switch m := r.Stored; MountKind(m) {
	case MountArchive:
		return "It has an archive of " + size(base64.StdEncoding.DecodedLen(len(m.ArchiveBase64))) + ". An upload replaces that."
	case MountFiles:
		names := slices.Concat(slices.Sorted(maps.Keys(m.Files)), slices.Sorted(maps.Keys(m.FilesBase64)))
		return "It has " + clip(strings.Join(names, ", "), 200) + ". An upload replaces all of that."
	}
	return "An archive is a zip, tar or tar.gz. All mounts' uploads may add up to 64 MiB."
}

func hostHint(folders []hostfolders.HostFolder) string {
	if len(folders) == 0 {
		return "The operator has approved no folder for this tenant."
	}
	var paths []string
	for _, folder := range folders {
		paths = append(paths, folder.Path)
	}
	return "It is copied at each build. The operator has approved " + clip(strings.Join(paths, ", "), 500) + "."
}

// mountSummary says where a mount is, and where its files are from if that is elsewhere.
func mountSummary(m spec.Mount) string {
	text := m.Path
	if from := cmp.Or(cmp.Or(m.Git, &spec.Repository{}).URL, m.Host); from != "" {
		text += ", from " + from
	}
	if m.Writable {
		text += ", writable"
	}
	return clip(text, 300)
}

// hasBuild reports whether the form's build section has anything to show.
func (f ServerForm) hasBuild() bool {
	return f.Values["build.apt"]+f.Values["build.run"]+f.Values["build.env"]+f.Values["build.registries"] != ""
}

// hashOf is what pins a locked package.
func hashOf(p servers.Package) string {
	if p.Kind == spec.SourceGit {
		return "a git commit"
	}
	return cmp.Or(p.Hash, "bundled in another package")
}
