package bundle

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"

	"bulkhead/catalog/bundle/bundletest"
	"bulkhead/internal/inorder"
)

const manifest = `{"name":"a","server":{"type":"node","mcp_config":{"command":"node.exe",
	"args":["${__dirname}${/}s.js","--token","${user_config.token}","--depth=${user_config.depth}","${user_config.dirs}"],
	"env":{"KEY":"${user_config.key}","MODE":"any"},"platform_overrides":{"linux":{"command":"node","env":{"MODE":"linux"}}}}},
	"user_config":{"token":{},"key":{"required":true},"depth":{"default":2},"dirs":{"default":["${HOME}/a","b"]}}}`

func pathsOf(b *Bundle) (paths []string, err error) {
	var out bytes.Buffer
	err = b.WriteTar(&out)
	for in := tar.NewReader(&out); ; {
		header, end := in.Next()
		if end != nil {
			return paths, err
		}
		paths = append(paths, header.Name)
	}
}

func TestArchivesAsPeopleMakeThem(t *testing.T) {
	plain := bundletest.Zip("manifest.json", manifest, "lib/s.js", "", "bin/s", "->../lib/s.js")
	for name, data := range inorder.Map(map[string][]byte{
		"plain":           plain,
		"signed":          fmt.Appendf(bytes.Clone(plain), "MCPB_SIG_V1%sMCPB_SIG_END", strings.Repeat("s", 70_000)),
		"a zipped folder": bundletest.Zip("a/", "", "a/manifest.json", "\uFEFF"+manifest, "a/lib/s.js", "", "a/bin/s", "->../lib/s.js", "__MACOSX/a/._x", ""),
		"from Windows":    bundletest.Zip("manifest.json", manifest, `lib\s.js`, "", `bin\s`, ""),
	}) {
		b, err := Open(data)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if paths, err := pathsOf(b); err != nil || fmt.Sprint(paths) != "[manifest.json lib/s.js bin/s]" {
			t.Errorf("%s: %v, %v", name, paths, err)
		}
	}
}

// declaring returns a bundle with a file of 100 bytes that claims to have size.
func declaring(size uint64) []byte {
	var archive bytes.Buffer
	out := zip.NewWriter(&archive)
	file, _ := out.Create("manifest.json")
	_, _ = io.WriteString(file, manifest)
	file, _ = out.CreateRaw(&zip.FileHeader{Name: "big", CompressedSize64: 100, UncompressedSize64: size})
	_, _ = file.Write(make([]byte, 100))
	_ = out.Close()
	return archive.Bytes()
}

func TestBadArchives(t *testing.T) {
	with := func(pairs ...string) []byte {
		return bundletest.Zip(append([]string{"manifest.json", manifest}, pairs...)...)
	}
	for _, c := range []struct {
		data []byte
		says string
	}{
		{with("../x", ""), "not inside"}, {with(`a\..\..\x`, ""), "not inside"}, {with("/etc/x", ""), "not inside"}, {with(`C:\x`, ""), "not inside"},
		{with("l", "->/etc"), "leads out"}, {with("a/l", "->../.."), "leads out"}, {with("l/x", "", "l", "->."), "through a link"},
		{declaring(maxExpandedBytes), "expands"}, {declaring(10), "damaged"},
		{with()[:60], "not a whole zip"}, {bundletest.Zip("x", ""), "no manifest.json"}, {bundletest.Zip("manifest.json", "{\n\n,"), "line 3"},
	} {
		b, err := Open(c.data)
		if err == nil {
			_, err = pathsOf(b)
		}
		if err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %q", err, c.says)
		}
	}
}

func TestLaunch(t *testing.T) {
	m, err := ParseManifest([]byte(manifest))
	if err != nil {
		t.Fatal(err)
	}
	for want, config := range inorder.Map(map[string]map[string]string{
		"{node [/srv/server/s.js --depth=2 /home/server/a b] map[MODE:linux]} <nil>":      nil,
		"{node [/srv/server/s.js --token t --depth=3 /data] map[KEY:k MODE:linux]} <nil>": {"token": "t", "depth": "3", "dirs": "/data", "key": "k"},
		`{ [] map[]} has no option "other" for source.config`:                             {"other": "x"},
	}) {
		if got := fmt.Sprintln(m.Launch(config)); got != want+"\n" {
			t.Errorf("got %swant %s", got, want)
		}
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(bundletest.Zip("a/manifest.json", manifest, "a/l", "->x", "a/x/y", "z"))
	f.Fuzz(func(t *testing.T, data []byte) {
		b, err := Open(data)
		if err != nil {
			return
		}
		_, _ = b.Manifest.Launch(nil)
		for _, file := range b.files {
			if !fs.ValidPath(file.path) {
				t.Errorf("%q was let through", file.path)
			}
		}
	})
}
