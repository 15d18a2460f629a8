package conformance

import (
	"archive/tar"
	"bytes"
	"errors"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// layerOf makes a layer of root's files, each given as "path/", "path=content",
// "path->symbolic link's target" or "path=>hard link's target".
func layerOf(t *testing.T, mode int64, entries ...string) *bytes.Buffer {
	var layer bytes.Buffer
	out := tar.NewWriter(&layer)
	for _, entry := range entries {
		header, content := &tar.Header{Name: entry, Mode: mode, Typeflag: tar.TypeDir}, ""
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeSymlink
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeLink
		} else if name, text, ok := strings.Cut(entry, "="); ok {
			header.Name, header.Size, header.Typeflag, content = name, int64(len(text)+1), tar.TypeReg, text+"\n"
		}
		check(t, out.WriteHeader(header))
		must(out.Write([]byte(content)))(t)
	}
	check(t, out.Close())
	return &layer
}

func (s Suite) ownImage(t *testing.T) {
	m := s.runtime(t)
	build := func(t *testing.T, user string) (sandbox.Template, error) {
		box := boot(t, m)
		defer box.Destroy()
		// The image's only program is the base image's shell.
		var shell bytes.Buffer
		copyShell := sandbox.Process{Dir: "/", Argv: []string{"sh", "-c", `tar -ch /bin/dash $(ldd /bin/dash | grep -o '/[^ ]*')`}}
		must(box.Exec(t.Context(), copyShell, nil, &shell, nil))(t)
		for _, layer := range []*bytes.Buffer{
			&shell,
			layerOf(t, 0o755, "etc/passwd=app:x:1234:99::/:", "files/kept=old", "files/gone=x", "files/emptied/lower=x", "real/", "var/link->/real", "../../files/climbed=x"),
			layerOf(t, 0o755, "files/kept=new", "files/.wh.gone=", "files/emptied/upper=x", "files/emptied/.wh..wh..opq=", "var/link/through=x", "files/twin=>files/kept"),
			layerOf(t, 0o700, "root/", "root/private=root's"),
		} {
			check(t, box.Unpack(t.Context(), layer))
		}
		layer, runsAs, err := box.SaveImage(t.Context(), user, "/work")
		process := sandbox.Process{Argv: []string{"dash", "-c", `while read -r line; do eval "$line" 2>&1; done`}, Dir: "/work", User: runsAs}
		return sandbox.Template{OwnRoot: true, Layers: []string{layer}, Limits: runtimetest.Limits, Runtime: sandbox.Binary, Process: process, Trust: "added"}, err
	}
	const ids = `while read -r key id _; do case $key in [UG]id:) printf '%s ' $id;; esac; done </proc/self/status; echo`
	for user, own := range inorder.Map(map[string]map[string]string{
		"app": {ids: "1234 99", "true >here || true": "Permission denied", "true </root/private || true": "Permission denied"},
		"":    {ids: "1000 1000", "true >here && echo ok": "ok", "read -r text </root/private; echo $text": "root's"},
	}) {
		t.Run("as "+user, func(t *testing.T) {
			box := must(m.Launch(t.Context(), tenant, must(build(t, user))(t), nodes.For{}))(t)
			defer box.Destroy()
			server := talk(box.Stdio())
			for _, checks := range []map[string]string{own, {
				"echo /files/* /files/*/* /real/*":                   "/files/climbed /files/emptied /files/kept /files/twin /files/emptied/upper /real/through",
				"read -r text </files/twin; echo $text $PWD":         "new /work",
				"test -e /usr/bin/node || echo no base":              "no base",
				"true >/etc/mine || true":                            "Permission denied",
				"true >~/mine && true >/tmp/mine && echo ok":         "ok",
				"{ read -r _; read -r a; } <$SSL_CERT_FILE; echo $a": "added",
			}} {
				for command, want := range inorder.Map(checks) {
					if got := server.ask(t, command); !strings.HasSuffix(got, want) {
						t.Errorf("%s printed %q, want %q", command, got, want)
					}
				}
			}
		})
	}
	_, err := build(t, "nobody-here")
	if ended, ok := errors.AsType[*sandbox.Ended](err); !ok || !strings.Contains(ended.Stderr, "nobody-here") {
		t.Errorf("an unknown user gave %v", err)
	}
}
