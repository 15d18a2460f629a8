package importer

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"bulkhead/runtime/sandbox"
	"bulkhead/servers/spec"
)

// foreignDir holds the mounts whose own paths a sandbox can't have.
const foreignDir = "/mnt/"

var (
	drivePrefix = regexp.MustCompile(`^[A-Za-z]:[\\/]`)
	// fileName tells a file from a folder, since neither can be looked at.
	fileName    = regexp.MustCompile(`[^/.]\.[A-Za-z][A-Za-z0-9]{0,6}$`)
	fileScheme  = regexp.MustCompile(`^file:(?://)?`)
	notInFolder = regexp.MustCompile(`[^\pL\pN_.-]+`)
)

// addMount attaches a path of the person's computer. It names the host's folder of that
// path, if there can be one, and stays empty unless the operator approved that.
func (b *builder) addMount(from, at string, writable bool) bool {
	overlaps := func(m spec.Mount) bool { return sandbox.Within(m.Path, at) || sandbox.Within(at, m.Path) }
	if !spec.CanMountAt(at) || len(b.Definition.Mounts) == spec.MaxMounts || slices.ContainsFunc(b.Definition.Mounts, overlaps) {
		return false
	}
	mount := spec.Mount{Path: at, Writable: writable}
	fate := "It starts empty: upload its files under Settings."
	if spec.CanMountAt(path.Clean(from)) && !placeholder.MatchString(from) {
		mount.Host = path.Clean(from)
		fate = "It is copied if the operator approved that path of Bulkhead's host, and is otherwise empty until you upload its files under Settings."
	}
	if writable {
		fate += " To keep what it writes there, give it a data folder and point it at /data."
	}
	b.Definition.Mounts = append(b.Definition.Mounts, mount)
	b.warn("%.100s is a path on your computer, and is attached at %s. %s", from, at, fate)
	return true
}

// attachPath gives a value that is a local path a mount, and returns its path in the sandbox.
// A file gets a writable mount of its folder, since the server may be the one to make it.
func (b *builder) attachPath(value string) string {
	text := strings.ReplaceAll(fileScheme.ReplaceAllString(value, ""), `\`, "/")
	start := placeholder.FindString(text)
	if !strings.HasPrefix(text, start) || !slices.Contains(editorPlaces, strings.TrimPrefix(strings.Trim(start, "${}%"), "env:")) {
		start = ""
	}
	// A path in an image is the image's own, unless it was mounted.
	if start == "" && (!localPath.MatchString(value) || ownPlaces.MatchString(text)) || b.Definition.Source.Type == spec.SourceOCI || b.exhausted() {
		return value
	}
	folder, file := strings.TrimSuffix(text, "/"), ""
	if fileName.MatchString(folder) && strings.Contains(folder, "/") {
		folder, file = path.Split(folder)
		folder = strings.TrimSuffix(folder, "/")
	}
	at := b.places[folder]
	for _, m := range b.Definition.Mounts {
		if m.Host == m.Path && path.IsAbs(folder) && sandbox.Within(path.Clean(folder), m.Path) {
			at = folder
		}
	}
	switch own := path.Clean(folder); {
	case at != "":
	case placeholder.MatchString(text[len(start):]):
		return value // The person is asked for it.
	case path.IsAbs(own) && !strings.HasPrefix(folder, "//") && sandbox.CheckMountPath(own) != nil:
		b.warn("%.100s is a system path of your computer's. If the server needs a program from there, add its Debian package under Settings.", value)
		return value
	case path.IsAbs(own) && !strings.HasPrefix(folder, "//") && b.addMount(folder, own, file != ""):
		at = own
	default:
		name := cmp.Or(strings.Trim(notInFolder.ReplaceAllString(path.Base(folder), "-"), "-."), "files")
		at = foreignDir + name
		if slices.ContainsFunc(b.Definition.Mounts, func(m spec.Mount) bool { return m.Path == at }) {
			at += fmt.Sprint("-", len(b.Definition.Mounts)+1)
		}
		if !b.addMount(folder, at, file != "") {
			b.warnOfPath(value)
			return value
		}
	}
	b.places[folder] = at
	return fileScheme.FindString(value) + path.Join(at, file)
}

// volume reads the value of docker run's -v or --mount.
func (b *builder) volume(spec string, keyed bool) {
	var from, at string
	writable := true
	if keyed {
		for option := range strings.SplitSeq(spec, ",") {
			switch key, value, _ := strings.Cut(option, "="); key {
			case "src", "source":
				from = value
			case "dst", "destination", "target":
				at = value
			case "ro", "readonly":
				writable = value == "false" || value == "0"
			}
		}
	} else {
		// The source may have colons of its own, in a drive or a placeholder.
		at = spec
		if cut := strings.LastIndex(spec, ":/"); cut > 0 && (cut > 1 || !drivePrefix.MatchString(spec)) {
			from, at = spec[:cut], spec[cut+1:]
		}
		var modes string
		at, modes, _ = strings.Cut(at, ":")
		writable = !slices.Contains(strings.Split(modes, ","), "ro")
	}
	switch at = path.Clean(at); {
	case !localPath.MatchString(from) && !placeholder.MatchString(from):
		// A named volume starts with the image's files at its path, which a mount would hide.
		b.warn("Its volume at %.100s is left out. To keep files, give it a data folder under Settings and point it at /data.", at)
	case placeholder.MatchString(at) || strings.HasSuffix(at, ".sock") || !b.addMount(from, at, writable):
		b.warnOfMount()
	}
}
