package spec

import (
	"encoding/base64"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/install"
)

// A definition may have 64 MiB of files, so they are held once, as they were sent, and decoded as they are read.

// Contents returns a files source's files in the order of their paths, checked.
func (s Source) Contents() ([]install.File, error) {
	if count := len(s.Files) + len(s.FilesBase64); count == 0 || count > maxFiles {
		return nil, fault.BadField("source.files", "A files source holds between 1 and %d files, not %d.", maxFiles, count)
	}
	return checkFiles("source", s.Files, s.FilesBase64)
}

// checkFiles does the same for the files and files_base64 under field.
func checkFiles(field string, texts, encodedFiles map[string]string) (sorted []install.File, _ error) {
	if count := len(texts) + len(encodedFiles); count > maxFiles {
		return nil, fault.BadField(field+".files", "There may be at most %d files, not %d. More fit in an archive.", maxFiles, count)
	}
	files := map[string]install.File{}
	for name, text := range texts {
		if !utf8.ValidString(text) {
			return nil, fault.BadField(field+".files", "%.200q is not UTF-8 text. Put it in files_base64.", name)
		}
		files[name] = install.File{Name: name, Size: len(text), Open: func() io.Reader { return struct{ io.Reader }{strings.NewReader(text)} }} // Its WriteTo would copy it whole.
	}
	for name, encoded := range encodedFiles {
		if _, twice := files[name]; twice {
			return nil, fault.BadField(field+".files_base64", "%.200q is in both files and files_base64.", name)
		}
		size, ok := decodedSize(encoded)
		if !ok {
			return nil, fault.BadField(field+".files_base64", "%.200q is not standard base64.", name)
		}
		files[name] = install.File{Name: name, Size: size, Open: func() io.Reader { return decoding(encoded) }}
	}
	total, names := 0, slices.Sorted(maps.Keys(files))
	for _, name := range names {
		tooLong := len(name) > maxPathBytes || slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return len(part) > 255 })
		if name == "." || !fs.ValidPath(name) || !plaintext.IsText(name) || tooLong {
			return nil, fault.BadField(field+".files", `%.200q must be a relative path with no "." or "..", in at most %d bytes and 255 for each part.`, name, maxPathBytes)
		}
		if at, _ := slices.BinarySearch(names, name+"/"); at < len(names) && strings.HasPrefix(names[at], name+"/") {
			return nil, fault.BadField(field+".files", "%q is both a file and a folder.", name)
		}
		sorted, total = append(sorted, files[name]), total+files[name].Size
	}
	if total > maxFilesBytes {
		err := fault.New(fault.TooLarge, "too_large", "The files add up to %d bytes. The limit is %d MiB.", total, maxFilesBytes>>20)
		err.Field = field + ".files"
		return nil, err
	}
	return sorted, nil
}

// decoding returns a reader that fills each buffer, where the decoder alone gives under 1 KiB at a time.
func decoding(encoded string) io.Reader {
	return filling{base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded))}
}

type filling struct{ from io.Reader }

func (f filling) Read(p []byte) (filled int, err error) {
	for n := 0; filled < len(p) && err == nil; filled += n {
		n, err = f.from.Read(p[filled:])
	}
	return filled, err
}

func decodedSize(encoded string) (size int, ok bool) {
	n, err := io.Copy(io.Discard, decoding(encoded))
	// The decoder overlooks padding that happens to end one of its reads.
	_, afterPadding, _ := strings.Cut(encoded, "=")
	return int(n), err == nil && strings.Trim(afterPadding, "=\r\n") == ""
}

// contentFields are those of a source or a mount that hold files.
var contentFields = []string{"files", "files_base64", "bundle_base64", "module_base64", "archive_base64"}

// sharingContents has a file that needs no unescaping share the memory of the JSON that it is read from,
// which must then never change. Nothing else does so, since it would keep all of that from being freed.
var sharingContents = json.WithUnmarshalers(json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, into *string) error {
	if decoder.PeekKind() != '"' || !isContent(decoder) {
		return json.SkipFunc
	}
	quoted, err := decoder.ReadValue() // It is a slice of what Unmarshal was given.
	if err != nil {
		return err
	}
	text := quoted[1 : len(quoted)-1]
	if slices.Contains(text, '\\') {
		text, err = jsontext.AppendUnquote(make([]byte, 0, len(text)), quoted)
	}
	*into = unsafe.String(unsafe.SliceData(text), len(text))
	return err
}))

// isContent reports whether the next value, of a source or a list of mounts, is a file's content.
func isContent(decoder *jsontext.Decoder) bool {
	if kind, read := decoder.StackIndex(decoder.StackDepth()); kind != '{' || read%2 == 0 {
		return false // It is no member's value.
	}
	path := slices.Collect(decoder.StackPointer().Tokens())
	if top, _ := decoder.StackIndex(1); top == '[' {
		path = path[1:]
	}
	return slices.Contains(contentFields, path[0])
}
