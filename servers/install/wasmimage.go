package install

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// maxModuleImageBytes bounds what is unpacked of each layer of an image, to find its module.
const maxModuleImageBytes = 4 * MaxModuleBytes

// moduleTypes are those of a layer that is a module: in the CNCF's artifact layout, and in two earlier ones.
var moduleTypes = []types.MediaType{"application/wasm", "application/vnd.wasm.content.layer.v1+wasm", "application/vnd.module.wasm.content.layer.v1+wasm"}

// pullModule takes an artifact's module, or the entrypoint of an image for the architecture wasm.
// It adds that image's arguments and variables to result.
func (in *Installer) pullModule(ctx context.Context, job Job, request ImageRequest, result *Result) (module []byte, lock Lock, _ error) {
	puller, err := in.newPuller(ctx, job, request)
	if err != nil {
		return nil, lock, err
	}
	defer puller.close()
	image, err := puller.forWasm()
	if err != nil {
		return nil, lock, err
	}
	lock, config, layers, err := puller.describe(image)
	if err != nil {
		return nil, lock, err
	}
	for _, layer := range layers {
		if kind, _ := layer.MediaType(); slices.Contains(moduleTypes, kind) { // It is from the manifest, which was read.
			module, err = puller.read(layer.Compressed, func(content io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(content, MaxModuleBytes+1)) })
			return module, lock, err
		}
	}
	launch := launchOf(config.Config, nil)
	if len(launch.Argv) == 0 && len(launch.DefaultArgs) > 0 {
		launch.Argv, launch.DefaultArgs = launch.DefaultArgs[:1], launch.DefaultArgs[1:]
	}
	if config.Architecture != "wasm" || len(launch.Argv) == 0 {
		return nil, lock, errNoModule
	}
	result.Argv, result.DefaultArgs, result.Env = launch.Argv, launch.DefaultArgs, launch.Env
	name := path.Clean(launch.Argv[0])
	if !path.IsAbs(name) {
		name = path.Join(launch.Dir, name)
	}
	for _, layer := range slices.Backward(layers) {
		if module, err = puller.read(layer.Uncompressed, func(content io.Reader) ([]byte, error) { return fileOf(content, name) }); module != nil || err != nil {
			return module, lock, err
		}
	}
	return nil, lock, Failf("The image's entrypoint, %.200q, is not a file in it.", name)
}

var errNoModule = Failf("The image holds no module. It must have a layer of type application/wasm, or be for the architecture wasm and have the module as its entrypoint.")

// forWasm returns the image, or the one of an index that is for the architecture wasm on WASI preview 1.
func (p *puller) forWasm() (v1.Image, error) {
	found, err := remote.Get(p.ref, p.options...)
	if err != nil {
		return nil, p.explain(err)
	}
	var image v1.Image
	if !found.MediaType.IsIndex() {
		image, err = found.Image()
	} else if image, err = wasmImageOf(found); image == nil && err == nil {
		return nil, errNoModule
	}
	if err != nil {
		return nil, p.explain(err)
	}
	return image, nil
}

func wasmImageOf(found *remote.Descriptor) (v1.Image, error) {
	index, err := found.ImageIndex()
	if err != nil {
		return nil, err
	}
	listed, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	for _, entry := range listed.Manifests {
		if on := entry.Platform; on != nil && on.Architecture == "wasm" && (on.OS == "wasi" || on.OS == "wasip1") {
			return index.Image(entry.Digest)
		}
	}
	return nil, nil
}

// read has take read a layer, and then reads the rest, since the digest is checked at the last byte.
func (p *puller) read(open func() (io.ReadCloser, error), take func(io.Reader) ([]byte, error)) ([]byte, error) {
	content, err := open()
	if err != nil {
		return nil, p.explain(err)
	}
	defer func() { _ = content.Close() }() // A failure shows in the reading.
	bounded := &io.LimitedReader{R: content, N: maxModuleImageBytes + 1}
	taken, err := take(bounded)
	if err == nil {
		_, err = io.Copy(io.Discard, bounded)
	}
	if bounded.N == 0 {
		return nil, Failf("A layer of a module's image may hold at most %d MiB.", maxModuleImageBytes>>20)
	}
	if err != nil {
		return nil, p.explain(err)
	}
	return taken, nil
}

// fileOf returns nil if a tar has no regular file at an absolute path.
func fileOf(archive io.Reader, name string) ([]byte, error) {
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		if header.Typeflag == tar.TypeReg && path.Clean("/"+header.Name) == name {
			return io.ReadAll(io.LimitReader(files, MaxModuleBytes+1))
		}
	}
}
