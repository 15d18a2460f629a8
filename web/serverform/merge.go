package serverform

import (
	"fmt"
	"maps"
	"strings"

	"bulkhead/views"
	"bulkhead/web/forms"
)

// The lists of files and of mounts are each merged as one value, under these names.
const filesValue, mountsValue = "source.files", "mounts"

// Settings returns the values of the form that edits a server.
func Settings(form views.ServerForm) map[string]string {
	values := maps.Clone(form.Values)
	maps.DeleteFunc(values, func(name, _ string) bool {
		return name == "name" || name == "egress.allow" || strings.HasPrefix(name, "mounts.")
	})
	var files, mounts strings.Builder
	for _, file := range form.Texts {
		if file != (views.TextFile{}) {
			files.WriteString(views.Digest(file.Path, file.Text+"."))
		}
	}
	for _, row := range form.Mounts {
		for _, name := range mountInputs {
			fmt.Fprintf(&mounts, "%q", form.Values[row.Input(name)])
		}
	}
	values[filesValue], values[mountsValue] = files.String(), mounts.String()
	return values
}

// Merge is forms.Merge, for the form whose stored state is given.
func (sent Submission) Merge(stored views.ServerForm) error {
	shown := views.ServerForm{Form: views.Form{Values: map[string]string{}}, Texts: sent.texts()}
	sent.showMounts(&shown, nil)
	typed := Settings(shown)
	sent.Values.Set(filesValue, typed[filesValue])
	sent.Values.Set(mountsValue, typed[mountsValue])
	err := forms.Merge(sent.Values, Settings(stored))
	if sent.Values.Get(filesValue) != typed[filesValue] {
		sent.Values["file.path"], sent.Values["file.text"] = nil, nil
		for _, file := range stored.Texts {
			sent.Values.Add("file.path", file.Path)
			sent.Values.Add("file.text", file.Text)
		}
	}
	if sent.Values.Get(mountsValue) != typed[mountsValue] {
		sent.Values.Del("mount")
		for _, row := range stored.Mounts {
			sent.Values.Add("mount", row.Key)
			for _, name := range mountInputs {
				sent.Values.Set(row.Input(name), stored.Values[row.Input(name)])
			}
		}
	}
	return err
}
