package discover

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

const (
	// Claude Code's JSON also holds its history. The TOML decoder takes quadratic time over a table's keys.
	maxJSONBytes = 64 << 20
	maxTOMLBytes = 256 << 10
	// maxBrackets bounds how deep the parsers can recurse.
	maxBrackets = 200_000
)

// format is JSON with comments, or TOML.
type format struct {
	maxBytes int
	decode   func(text []byte) (map[string]any, error)
	// edit returns the text with a change made to the entry that keys lead to.
	edit func(text []byte, keys []string, c change) ([]byte, error)
}

var (
	jsonFormat = format{maxJSONBytes, decodeJSON, editJSON}
	tomlFormat = format{maxTOMLBytes, decodeTOML, editTOML}
)

// file is a client's settings.
type file struct {
	format
	// stored is the file's bytes, and text the same in UTF-8 with no byte order mark.
	stored, text []byte
	encoding     encoding.Encoding
	root         map[string]any
}

func readFile(path string) (*file, error) {
	kind := jsonFormat
	if filepath.Ext(path) == ".toml" {
		kind = tomlFormat
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a file")
	}
	opened, err := os.Open(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, failed.Err
	}
	defer func() { _ = opened.Close() }() // It is only read.
	data, err := io.ReadAll(io.LimitReader(opened, int64(kind.maxBytes)+1))
	if err != nil {
		return nil, err
	}
	return parse(kind, data)
}

func parse(kind format, data []byte) (_ *file, err error) {
	f := &file{format: kind, stored: data, encoding: encoding.Nop}
	switch {
	case len(data) > kind.maxBytes:
		return nil, fmt.Errorf("it is larger than %d KiB", kind.maxBytes>>10)
	case bytes.HasPrefix(data, []byte("\ufeff")):
		f.encoding = unicode.UTF8BOM
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		f.encoding = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		f.encoding = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	f.text, _ = f.encoding.NewDecoder().Bytes(data) // It replaces what is broken, which is then not the same again.
	if again, err := f.encoding.NewEncoder().Bytes(f.text); err != nil || len(f.text) > 0 && !bytes.Equal(again, data) || !utf8.Valid(f.text) {
		return nil, errors.New("it is not text in UTF-8, or in UTF-16 with a byte order mark")
	}
	if bytes.Count(f.text, []byte("["))+bytes.Count(f.text, []byte("{")) > maxBrackets {
		return nil, fmt.Errorf("it has more than %d brackets", maxBrackets)
	}
	f.root, err = kind.decode(f.text)
	return f, err
}

// object returns the one that keys lead to, or nil.
func (f *file) object(keys []string) map[string]any {
	object := f.root
	for _, key := range keys {
		object, _ = object[key].(map[string]any)
	}
	return object
}

// errSyntax names only the line, since a parser's own message may quote a credential.
func errSyntax(line int) error { return fmt.Errorf("it has a mistake on line %d", line) }

func lineBreakOf(text []byte) string {
	if bytes.Contains(text, []byte("\r\n")) {
		return "\r\n"
	}
	return "\n"
}
