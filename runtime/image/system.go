package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"bulkhead/runtime/guest/preload"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/host"
	"bulkhead/runtime/network"
	"bulkhead/runtime/sandbox"
)

// GuestParts are the files beside the bulkhead binary that go into the system image.
var GuestParts = []string{path.Base(wire.AgentPath), preload.Addon, uvPart}

const uvPart = "uv/uv"

// ensureSystem builds the image that a machine boots from. It is apart from the
// base image so that a new agent costs no rebuild of that, and fits any image.
func (s *Store) ensureSystem(ctx context.Context, binDir string) (string, error) {
	files, err := systemFiles(binDir)
	if err != nil {
		return "", err
	}
	dirs := []string{"/dev", "/proc", "/sys", "/tmp", wire.ScratchDir, wire.DataDriveDir, wire.MergedDir}
	for i := range sandbox.MaxLayers {
		dirs = append(dirs, path.Join(wire.LayersDir, strconv.Itoa(i)))
	}
	recipe := slices.Clone(dirs)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		recipe = append(recipe, name, string(files[name]))
		dirs = append(dirs, path.Dir(name))
	}
	// The program itself is too large to read at each start.
	uvVersion, err := os.ReadFile(filepath.Join(binDir, path.Dir(uvPart), "VERSION"))
	if err != nil {
		return "", err
	}
	return s.ensureShared(ctx, "system", host.Digest(append(recipe, string(uvVersion))...), func(root string) (err error) {
		if files[wire.TopLayerDir+sandbox.ToolsDir+"/uv"], err = os.ReadFile(filepath.Join(binDir, uvPart)); err != nil {
			return err
		}
		var errs []error
		for _, dir := range dirs {
			errs = append(errs, os.MkdirAll(filepath.Join(root, dir), 0o755))
		}
		for name, content := range files {
			errs = append(errs, os.WriteFile(filepath.Join(root, name), content, 0o755))
		}
		// The modes must not depend on the umask.
		return errors.Join(append(errs, filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Chmod(name, 0o755))
		}))...)
	})
}

func systemFiles(binDir string) (map[string][]byte, error) {
	const preloadDir = wire.TopLayerDir + wire.PreloadDir
	files := map[string][]byte{
		wire.TopLayerDir + "/etc/resolv.conf": fmt.Appendf(nil, "nameserver %s\n", network.Resolver),
		wire.TopLayerDir + "/etc/hosts":       fmt.Appendf(nil, "127.0.0.1 localhost %s\n::1 localhost\n", wire.Hostname),
	}
	const toolsDir = wire.TopLayerDir + sandbox.ToolsDir
	files[toolsDir+"/python"] = []byte("#!/bin/sh\nexec python3 \"$@\"\n")
	files[toolsDir+"/uvx"] = []byte("#!/bin/sh\nexec uv tool run \"$@\"\n")
	var err error
	// The base image's Python reads this one even where a command has replaced PYTHONPATH.
	if files[wire.TopLayerDir+"/etc/"+basePython+"/sitecustomize.py"], err = preload.Files.ReadFile("python/sitecustomize.py"); err != nil {
		return nil, err
	}
	if files[wire.AgentPath], err = os.ReadFile(filepath.Join(binDir, wire.AgentPath)); err != nil {
		return nil, err
	}
	if files[path.Join(preloadDir, preload.Addon)], err = os.ReadFile(filepath.Join(binDir, preload.Addon)); err != nil {
		return nil, err
	}
	return files, fs.WalkDir(preload.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path.Join(preloadDir, name)], err = preload.Files.ReadFile(name)
		}
		return err
	})
}
