// Package ociarchive writes container images as the archives that `docker load`
// and `ctr images import` take. It needs no container engine.
package ociarchive

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"
)

// Write writes an image for Linux on x86-64 to path. Each layer is a gzipped tar file, the lowest first.
func Write(path, tag string, config v1.Config, layers ...string) error {
	ref, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return err
	}
	for _, file := range layers {
		layer, err := tarball.LayerFromFile(file)
		if err != nil {
			return err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return err
		}
	}
	return tarball.WriteToFile(path, ref, image)
}

// Pack writes the files and folders in dir to path as a layer. They all belong
// to root and have one date, so that the same files make the same layer.
func Pack(path, dir string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	zipped := gzip.NewWriter(file)
	archive, files := tar.NewWriter(zipped), os.DirFS(dir)
	err = fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		return add(archive, files, name)
	})
	return errors.Join(err, archive.Close(), zipped.Close(), file.Close())
}

func add(archive *tar.Writer, files fs.FS, name string) error {
	file, err := files.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), Size: info.Size(), ModTime: time.Unix(0, 0)}
	if info.IsDir() {
		header.Name, header.Size = name+"/", 0
		return archive.WriteHeader(header)
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}
