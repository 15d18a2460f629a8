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
	if !spec.CanMountAt(at) || len(b.Definition.Mounts) == spec.MaxMounts || b.Definition.Data != nil && spec.Overlap(at, sandbox.DataDir) || slices.ContainsFunc(b.Definition.Mounts, overlaps) {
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
	} else {
		fate += " It is read-only: if the server writes there, give it a data folder and point it at /data."
	}
	b.Definition.Mounts, b.Local = append(b.Definition.Mounts, mount), true
	b.warn("%.100s is a path on your computer, and is attached at %s. %s", from, at, fate)
	return true
}

// writtenWords are in the name of a flag or a variable that says where a server keeps things.
var writtenWords = strings.Fields("storage store data datadir db database cache output out outdir save download downloads log logs state memory persist persistence index profile session sessions export exports backup backups history")

func namesWritten(name string) bool {
	return slices.ContainsFunc(wordsIn(name), func(word string) bool { return slices.Contains(writtenWords, word) })
}

// dataFolderMB is the size that the catalog's entries have.
const dataFolderMB = 256

// keep gives the server a data folder in place of a folder that it writes to, and returns the path there.
func (b *builder) keep(folder string) (at string, kept bool) {
	def := &b.Definition
	if slices.ContainsFunc(def.Mounts, func(m spec.Mount) bool { return spec.Overlap(m.Path, sandbox.DataDir) }) {
		return "", false
	}
	// Only the data folder itself is sure to exist.
	if at = sandbox.DataDir; sandbox.Within(folder, at) {
		at = folder
	} else if def.Data != nil {
		at += "/" + folderName(folder)
	}
	def.Data, def.Isolation, b.places[folder] = &spec.Data{SizeMB: dataFolderMB}, spec.IsolationKey, at
	b.Local = true
	b.warn("It writes to %.100s, so it gets a data folder for each key, which lasts, and uses %.100s. That starts empty: to bring files along, upload them under Settings.", folder, at)
	return at, true
}

func folderName(folder string) string {
	return cmp.Or(strings.Trim(notInFolder.ReplaceAllString(path.Base(folder), "-"), "-."), "files")
}

// attachPath gives a value that is a local path a place, and returns its path in the sandbox. name is its flag's or its variable's.
// A file gets a writable mount of its folder, since the server may be the one to make it.
func (b *builder) attachPath(name, value string) string {
	if !strings.ContainsAny(value, `/\~.$%{:`) {
		return value
	}
	text := strings.ReplaceAll(fileScheme.ReplaceAllString(value, ""), `\`, "/")
	start := placeholder.FindString(text)
	if !strings.HasPrefix(text, start) || !slices.Contains(editorPlaces, strings.TrimPrefix(strings.Trim(start, "${}%"), "env:")) {
		start = ""
	}
	if b.Definition.Source.Type != spec.SourceOCI && b.Definition.Data == nil && sandbox.Within(path.Clean(text), sandbox.DataDir) && namesWritten(name) {
		b.keep(sandbox.DataDir)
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
	if at == "" && placeholder.MatchString(text[len(start):]) {
		return value // The person is asked for it.
	}
	if b.places[folder] == "" && file == "" && namesWritten(name) {
		if place, kept := b.keep(folder); kept {
			at = place
		}
	}
	switch own := path.Clean(folder); {
	case at != "":
	case path.IsAbs(own) && !strings.HasPrefix(folder, "//") && sandbox.CheckMountPath(own) != nil:
		b.warn("%.100s is a system path of your computer's. If the server needs a program from there, add its Debian package under Settings.", value)
		return value
	case path.IsAbs(own) && !strings.HasPrefix(folder, "//") && b.addMount(folder, own, file != ""):
		at = own
	default:
		at = foreignDir + folderName(folder)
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
	if at = path.Clean(at); writable && at == sandbox.DataDir {
		if _, kept := b.keep(at); kept {
			return
		}
	}
	switch {
	case !localPath.MatchString(from) && !placeholder.MatchString(from):
		// A named volume starts with the image's files at its path, which a mount would hide.
		b.warn("Its volume at %.100s is left out. To keep files, give it a data folder under Settings and point it at /data.", at)
	case placeholder.MatchString(at) || strings.HasSuffix(at, ".sock") || !b.addMount(from, at, writable):
		b.warnOfMount()
	}
}
