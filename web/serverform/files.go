package serverform

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"bulkhead/internal/fault"
	"bulkhead/servers/spec"
	"bulkhead/views"
)

// Only so many files, of so many bytes, are edited in the page.
const (
	maxTextFiles     = 20
	maxTextFileBytes = 256 << 10
)

// survivesTextarea reports whether a browser would send text back unchanged.
func survivesTextarea(text string) bool {
	return len(text) <= maxTextFileBytes && utf8.ValidString(text) && !strings.ContainsAny(text, "\r\x00")
}

// isPlainText is false for a file with control characters, which JSON would store at six bytes each.
func isPlainText(content []byte) bool {
	return utf8.Valid(content) && !slices.ContainsFunc(content, func(c byte) bool { return c < ' ' && c != '\n' && c != '\r' && c != '\t' })
}

// encoded is EncodeToString without its second copy.
func encoded(content []byte) string {
	var text strings.Builder
	text.Grow(base64.StdEncoding.EncodedLen(len(content)))
	encoder := base64.NewEncoder(base64.StdEncoding, &text)
	_, _ = encoder.Write(content) // A Builder takes all.
	_ = encoder.Close()
	return text.String()
}

// splitFiles divides a source's files into those that the page edits and the rest.
func splitFiles(source spec.Source) (texts []views.TextFile, stored []views.StoredFile) {
	for _, path := range slices.Sorted(maps.Keys(source.Files)) {
		text := source.Files[path]
		plainPath := path == strings.TrimSpace(path) && !strings.ContainsFunc(path, unicode.IsControl)
		if len(texts) < maxTextFiles && plainPath && survivesTextarea(text) {
			texts = append(texts, views.TextFile{Path: path, Text: text})
		} else {
			stored = append(stored, views.StoredFile{Path: path, Size: len(text)})
		}
	}
	for _, path := range slices.Sorted(maps.Keys(source.FilesBase64)) {
		stored = append(stored, views.StoredFile{Path: path, Size: base64.RawStdEncoding.DecodedLen(len(strings.TrimRight(source.FilesBase64[path], "=")))})
	}
	return texts, stored
}

func (sent Submission) texts() []views.TextFile {
	paths, contents := sent.Values["file.path"], sent.Values["file.text"]
	texts := make([]views.TextFile, min(len(paths), len(contents)))
	for i := range texts {
		texts[i] = views.TextFile{Path: strings.TrimSpace(paths[i]), Text: contents[i]}
	}
	return texts
}

func (sent Submission) removed() map[string]bool {
	removed := map[string]bool{}
	for _, path := range sent.Values["remove"] {
		removed[path] = true
	}
	return removed
}

// addFiles gives source the files kept from old, then those typed, then those
// uploaded. A later one replaces an earlier one of the same path.
func (sent Submission) addFiles(source *spec.Source, old spec.Source) error {
	source.Files, source.FilesBase64 = map[string]string{}, map[string]string{}
	_, stored := splitFiles(old)
	removed := sent.removed()
	for _, file := range stored {
		if removed[file.Path] {
			continue
		}
		if text, ok := old.Files[file.Path]; ok {
			source.Files[file.Path] = text
		} else {
			source.FilesBase64[file.Path] = old.FilesBase64[file.Path]
		}
	}
	seen := map[string]bool{}
	for _, file := range sent.texts() {
		switch {
		case file.Path == "" && strings.TrimSpace(file.Text) == "":
			continue
		case file.Path == "":
			return fault.BadField("source.files", "A file has content but no path. Give it one, or clear its content to remove it.")
		case seen[file.Path]:
			return fault.BadField("source.files", "Two files have the path %.200q.", file.Path)
		}
		seen[file.Path], source.Files[file.Path] = true, file.Text
		delete(source.FilesBase64, file.Path)
	}
	for path, content := range sent.Uploads {
		delete(source.Files, path)
		delete(source.FilesBase64, path)
		if len(content) <= maxTextFileBytes && isPlainText(content) && survivesTextarea(string(content)) {
			source.Files[path] = string(content)
		} else {
			source.FilesBase64[path] = encoded(content)
		}
	}
	return nil
}
