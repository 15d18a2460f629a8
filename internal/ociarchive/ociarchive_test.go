package ociarchive

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func TestTheSameFilesMakeTheSameImage(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	files, out := t.TempDir(), t.TempDir()
	folder, program := filepath.Join(files, "opt"), filepath.Join(files, "opt", "program")
	must(errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(program, []byte("code"), 0o700)))
	layer, archive := filepath.Join(out, "layer.tar.gz"), filepath.Join(out, "image.tar")
	build := func() []byte {
		must(Pack(layer, files))
		must(Write(archive, "example:1", v1.Config{}, layer))
		content, err := os.ReadFile(archive)
		must(err)
		return content
	}
	first := build()
	must(os.Chtimes(program, time.Time{}, time.Unix(1e9, 0)))
	if !bytes.Equal(build(), first) {
		t.Error("a file's date changed the image")
	}

	image, err := tarball.ImageFromPath(archive, nil)
	must(err)
	var got []string
	for root := tar.NewReader(mutate.Extract(image)); ; {
		header, err := root.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(err)
		content, err := io.ReadAll(root)
		must(err)
		got = append(got, fmt.Sprintf("%s %v %d %q", filepath.Clean(header.Name), header.FileInfo().Mode(), header.Uid, content))
	}
	if want := []string{`opt drwx------ 0 ""`, `opt/program -rwx------ 0 "code"`}; !slices.Equal(got, want) {
		t.Errorf("the image holds %q, want %q", got, want)
	}
}
