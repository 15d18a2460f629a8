package serverform

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/servers/spec"
	"bulkhead/views"
)

// Each of the form's mounts has a key, and inputs named mounts.KEY.…. The key of one
// that the server has is its index, and the page makes up the others.
var (
	mountKey    = regexp.MustCompile(`^n?\d{1,16}$`)
	mountInputs = []string{"path", "kind", "writable", "git.url", "git.ref", "git.login", "host"}
)

func mountValues(mount spec.Mount) map[string]string {
	git := cmp.Or(mount.Git, &spec.Repository{})
	return map[string]string{
		"path": mount.Path, "kind": views.MountKind(mount), "writable": strconv.FormatBool(mount.Writable),
		"git.url": git.URL, "git.ref": git.Ref, "git.login": git.Login, "host": mount.Host,
	}
}

func addMounts(form *views.ServerForm, mounts []spec.Mount) {
	for i, mount := range mounts {
		row := views.MountRow{Key: strconv.Itoa(i), Stored: mount}
		for name, value := range mountValues(mount) {
			form.Values[row.Input(name)] = value
		}
		form.Mounts = append(form.Mounts, row)
	}
}

// mountRows returns the rows that were sent and not left blank. old are the server's mounts.
func (sent Submission) mountRows(old []spec.Mount) (rows []views.MountRow) {
	for _, key := range sent.Values["mount"] {
		row := views.MountRow{Key: key}
		if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(old) {
			row.Stored = old[i]
		}
		typed := sent.Text(row.Input("path"))+sent.Text(row.Input("git.url"))+sent.Text(row.Input("host")) != "" || sent.attached[row.Input("upload")] != nil
		// One row too many is enough for the refusal.
		if mountKey.MatchString(key) && typed && len(rows) <= spec.MaxMounts && !slices.ContainsFunc(rows, func(r views.MountRow) bool { return r.Key == key }) {
			rows = append(rows, row)
		}
	}
	return rows
}

func (sent Submission) mounts(old []spec.Mount) (mounts []spec.Mount, err error) {
	for i, row := range sent.mountRows(old) {
		text := func(name string) string { return sent.Text(row.Input(name)) }
		mount, uploads := spec.Mount{Path: text("path"), Writable: text("writable") == "true"}, sent.attached[row.Input("upload")]
		field := "mounts." + strconv.Itoa(i)
		switch text("kind") {
		case views.MountGit:
			mount.Git = &spec.Repository{URL: text("git.url"), Ref: text("git.ref"), Login: text("git.login")}
		case views.MountHost:
			if mount.Host = text("host"); mount.Host == "" {
				return nil, fault.BadField(field+".host", "Enter the folder's path on the host.")
			}
		case views.MountArchive:
			mount.ArchiveBase64 = row.Stored.ArchiveBase64
			for _, content := range uploads {
				mount.ArchiveBase64 = encoded(content)
			}
			if mount.ArchiveBase64 == "" || len(uploads) > 1 {
				return nil, fault.BadField(field+".upload", "Choose one archive.")
			}
		case views.MountFiles:
			if mount.Files, mount.FilesBase64 = row.Stored.Files, row.Stored.FilesBase64; uploads != nil {
				mount.Files, mount.FilesBase64 = map[string]string{}, map[string]string{}
			}
			for name, content := range uploads {
				if isPlainText(content) {
					mount.Files[name] = string(content)
				} else {
					mount.FilesBase64[name] = encoded(content)
				}
			}
			if !mount.HasFiles() {
				return nil, fault.BadField(field+".upload", "Choose at least one file.")
			}
		}
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

// showMounts shows the submission's mounts again.
func (sent Submission) showMounts(form *views.ServerForm, old []spec.Mount) {
	form.Mounts = sent.mountRows(old)
	for _, row := range form.Mounts {
		for _, name := range append(mountInputs, "upload") {
			form.Values[row.Input(name)] = sent.Values.Get(row.Input(name))
		}
	}
}

// inputOf returns the input that an error about a git source, the build or a mount belongs beside.
func (sent Submission) inputOf(field string) string {
	section, rest, _ := strings.Cut(field, ".")
	switch section {
	case "source":
		if sent.Text("source.type") == spec.SourceGit && rest != "" && rest != "type" {
			return "git." + rest
		}
	case "build":
		name, _, _ := strings.Cut(rest, ".")
		return "build." + name
	case "mounts":
		index, name, _ := strings.Cut(rest, ".")
		rows := sent.mountRows(nil)
		if i, err := strconv.Atoi(index); err == nil && i < len(rows) {
			if !slices.Contains(mountInputs, name) {
				name = "upload"
			}
			return rows[i].Input(name)
		}
	}
	return field
}

// fieldPath is how the API's messages about these begin.
var fieldPath = regexp.MustCompile(`^(?:source|build|mounts)\.[\w.]+ (must|is|names|may|has) `)
