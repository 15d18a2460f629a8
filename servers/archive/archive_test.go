package archive

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
)

var small = Limits{Files: 8, Bytes: 1 << 20}

// Entries are "folder/", "file=content", "link->target" or "hard=>target". Writes to a buffer can't fail.
func tarOf(entries ...string) []byte {
	var data bytes.Buffer
	out := tar.NewWriter(&data)
	for _, entry := range entries {
		header, content := &tar.Header{Name: entry, Mode: 0o4777, Typeflag: tar.TypeDir}, ""
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeSymlink
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeLink
		} else if name, text, ok := strings.Cut(entry, "="); ok {
			header.Name, header.Size, header.Typeflag, content = name, int64(len(text)), tar.TypeReg, text
		} else if entry == "pipe" {
			header.Typeflag = tar.TypeFifo
		}
		_ = out.WriteHeader(header)
		_, _ = io.WriteString(out, content)
	}
	_ = out.Close()
	return data.Bytes()
}

func zipOf(entries ...string) []byte {
	var data bytes.Buffer
	out := zip.NewWriter(&data)
	for _, entry := range entries {
		name, content, _ := strings.Cut(entry, "=")
		header := &zip.FileHeader{Name: name, Method: zip.Deflate}
		if link, target, ok := strings.Cut(entry, "->"); ok {
			header.Name, content = link, target
			header.SetMode(fs.ModeSymlink)
		}
		file, _ := out.CreateHeader(header)
		_, _ = io.WriteString(file, content)
	}
	_ = out.Close()
	return data.Bytes()
}

func gzipped(plain []byte) []byte {
	var data bytes.Buffer
	out := gzip.NewWriter(&data)
	_, _ = out.Write(plain)
	_ = out.Close()
	return data.Bytes()
}

// listing is the inverse of tarOf, and fails on anything that could leave the folder.
func listing(t *testing.T, data *bytes.Buffer) string {
	var entries []string
	links := map[string]bool{}
	for in := tar.NewReader(data); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return strings.Join(entries, " ")
		}
		if err != nil || header.Mode&^0o755 != 0 {
			t.Fatalf("%+v: %v", header, err)
		}
		if !filepath.IsLocal(header.Name) || header.Typeflag == tar.TypeSymlink && (path.IsAbs(header.Linkname) || !filepath.IsLocal(path.Join(path.Dir(header.Name), header.Linkname))) {
			t.Fatalf("%q, to %q, leaves the folder", header.Name, header.Linkname)
		}
		for dir := path.Dir(header.Name); dir != "."; dir = path.Dir(dir) {
			if links[dir] {
				t.Fatalf("%q goes through a link", header.Name)
			}
		}
		links[header.Name] = header.Typeflag == tar.TypeSymlink
		content, _ := io.ReadAll(in)
		marks := map[byte]string{tar.TypeDir: "/", tar.TypeReg: "=", tar.TypeSymlink: "->", tar.TypeLink: "=>"}
		entries = append(entries, header.Name+marks[header.Typeflag]+header.Linkname+string(content))
	}
}

func TestArchivesAsPeopleMakeThem(t *testing.T) {
	whole := tarOf("./", "./a/", "./a/b=text", "./a/up->./../c", "c=>./a/b")
	for want, archives := range inorder.Map(map[string][][]byte{
		"a/ a/b=text a/up->../c c=>a/b": {whole, gzipped(whole)},
		"a/ a/b=text c->a/b":            {zipOf("a/", `a\b=text`, "__MACOSX/a=x", "c->a/b")},
		"":                              {tarOf(), zipOf()},
	}) {
		for _, data := range archives {
			var out bytes.Buffer
			if err := ToTar(&out, bytes.NewReader(data), small); err != nil {
				t.Errorf("%s: %v", want, err)
			} else if got := listing(t, &out); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	}
}

var refusals = []struct {
	data []byte
	says string
}{
	{nil, "empty"}, {[]byte("plain text"), "not a zip"}, {tarOf("a=1", "b=2")[:1024], "cut short"}, {zipOf("a=1")[:40], "damaged"},
	{tarOf("../a=1"), "not inside"}, {tarOf("/a=1"), "not inside"}, {zipOf(`..\a=1`), "not inside"}, {zipOf(`C:\a=1`), "not inside"},
	{tarOf("a->/etc"), "leads out"}, {tarOf("a/b->../.."), "leads out"}, {zipOf("a->../b"), "leads out"},
	{tarOf("a->.", "a/b->.."), "through a link"}, {tarOf("a/b->..", "a->."), "twice"},
	{tarOf("a=>/etc/passwd"), "hard link"}, {tarOf("a/b->..", "c=>a/b"), "hard link"}, {tarOf("pipe"), "not a file"},
	{tarOf("a/b/c/d/e/f/g/h/i=1"), "more than 8 files"}, {zipOf(strings.Fields("a b c d e f g h i")...), "more than 8 files"},
	{gzipped(tarOf("a=" + strings.Repeat("0", 2<<20))), "more than 1 MiB"}, {zipOf("a=" + strings.Repeat("0", 2<<20)), "more than 1 MiB"},
	{gzipped(append(tarOf(), make([]byte, 4<<20)...)), "damaged"},
}

func TestRefusals(t *testing.T) {
	for i, c := range refusals {
		err := ToTar(io.Discard, bytes.NewReader(c.data), small)
		if _, own := errors.AsType[Error](err); !own || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%d: got %v, want %q", i, err, c.says)
		}
	}
}

func TestAFolderIsReadOnlyWithinItsRoot(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(os.MkdirAll(dir+"/root/in", 0o700), os.WriteFile(dir+"/root/in/a", []byte("1"), 0o666), os.WriteFile(dir+"/closed", nil, 0o600), os.Symlink("..", dir+"/root/up"))
	root, unopened := os.OpenRoot(dir + "/root")
	if err != nil || unopened != nil {
		t.Fatal(err, unopened)
	}
	for name, want := range inorder.Map(map[string]string{"in": "0/ 0/a=1", "in/a": "0=1", ".": "0/ 0/in/ 0/in/a=1 0/up->.."}) {
		var out bytes.Buffer
		if err := FromFolder(&out, root, name, "0", small); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := listing(t, &out); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	for name, limits := range inorder.Map(map[string]Limits{"up": small, "up/closed": small, ".": {Files: 2, Bytes: 1}}) {
		if FromFolder(io.Discard, root, name, "0", limits) == nil {
			t.Errorf("%s was copied within %+v", name, limits)
		}
	}
}

func FuzzToTar(f *testing.F) {
	f.Add(tarOf("a/", "a/b=1", "c->a/b", "d=>a/b"))
	f.Add(zipOf("a/", "a/b=1", "c->a/b"))
	for _, c := range refusals {
		f.Add(c.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var out bytes.Buffer
		err := ToTar(&out, bytes.NewReader(data), small)
		if _, own := errors.AsType[Error](err); err == nil {
			listing(t, &out)
		} else if !own {
			t.Errorf("%v is not explained", err)
		}
	})
}
