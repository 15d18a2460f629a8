package parts

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"bulkhead/internal/debian"
	"bulkhead/runtime/image"
)

// KernelDir is the folder beside the bulkhead binary that holds the guest kernel:
// a file Vmlinux, and a folder Modules whose names sort in the order to load them.
const (
	KernelDir = "guest-kernel"
	Vmlinux   = "vmlinux"
	Modules   = "modules"
)

// KernelLife is how long an installed kernel is kept before Debian's newest is fetched.
const KernelLife = 7 * 24 * time.Hour

var neededModules = []string{"virtio_mmio", "virtio_blk", "virtio_net", "virtio_balloon", "vmw_vsock_virtio_transport", "erofs", "overlay", "ext4"}

// KernelAge returns how long ago the kernel in dir was installed.
func KernelAge(dir string) (time.Duration, error) {
	info, err := os.Stat(filepath.Join(dir, Vmlinux))
	if err != nil {
		return 0, fmt.Errorf("there is no guest kernel in %s", dir)
	}
	return time.Since(info.ModTime()), nil
}

// InstallKernel replaces dir with Debian's current cloud kernel, and returns its version.
func InstallKernel(ctx context.Context, dir string, progress io.Writer) (version string, err error) {
	work := dir + ".part"
	root, fresh := filepath.Join(work, "root"), filepath.Join(work, "kernel")
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(filepath.Join(fresh, Modules), 0o755)); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	if err := image.Bootstrap(ctx, progress, root, "--variant=extract", "--include=linux-image-cloud-amd64", debian.Suite); err != nil {
		return "", err
	}
	versions, err := os.ReadDir(filepath.Join(root, "usr/lib/modules"))
	if err != nil || len(versions) != 1 {
		return "", errors.Join(fmt.Errorf("the package holds %d kernels", len(versions)), err)
	}
	version = versions[0].Name()
	if err := copyModules(filepath.Join(root, "usr/lib/modules", version), filepath.Join(fresh, Modules)); err != nil {
		return "", err
	}
	bzImage, err := os.ReadFile(filepath.Join(root, "boot", "vmlinuz-"+version))
	if err != nil {
		return "", err
	}
	vmlinux, err := unpackKernel(bzImage)
	if err != nil {
		return "", fmt.Errorf("unpack the kernel: %w", err)
	}
	if err := errors.Join(os.WriteFile(filepath.Join(fresh, Vmlinux), vmlinux, 0o644), os.RemoveAll(dir)); err != nil {
		return "", err
	}
	return version, os.Rename(fresh, dir)
}

// unpackKernel returns the ELF file inside a bzImage, which is what Firecracker boots.
// The offsets are those of the x86 boot protocol.
func unpackKernel(bzImage []byte) ([]byte, error) {
	const setupSectors, magic, payloadOffset, payloadLength = 0x1f1, 0x202, 0x248, 0x24c
	if len(bzImage) < payloadLength+4 || string(bzImage[magic:magic+4]) != "HdrS" {
		return nil, errors.New("it is not a bzImage")
	}
	start := (int(bzImage[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(bzImage[payloadOffset:]))
	end := start + int(binary.LittleEndian.Uint32(bzImage[payloadLength:])) - 4 // The unpacked size follows.
	if end < start || end > len(bzImage) {
		return nil, errors.New("its payload lies outside it")
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(1<<30))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	return decoder.DecodeAll(bzImage[start:end], nil)
}

// copyModules unpacks neededModules into target, each after those that it depends on.
func copyModules(source, target string) error {
	paths, seen := map[string]string{}, map[string]bool{}
	name := func(path string) string {
		return strings.ReplaceAll(strings.TrimSuffix(filepath.Base(path), ".ko"), "-", "_")
	}
	loadable, errLoadable := os.ReadFile(filepath.Join(source, "modules.order"))
	builtIn, errBuiltIn := os.ReadFile(filepath.Join(source, "modules.builtin"))
	if err := errors.Join(errLoadable, errBuiltIn); err != nil {
		return err
	}
	for path := range strings.FieldsSeq(string(loadable)) {
		paths[name(path)] = filepath.Join(source, path+".xz")
	}
	for path := range strings.FieldsSeq(string(builtIn)) {
		seen[name(path)] = true
	}
	copied := 0
	var add func(modules []string) error
	add = func(modules []string) error {
		for _, module := range modules {
			if module = name(module); seen[module] {
				continue
			}
			seen[module] = true
			code, depends, err := readModule(paths[module])
			if err != nil {
				return fmt.Errorf("read the module %s: %w", module, err)
			}
			if err := add(depends); err != nil {
				return err
			}
			copied++
			if err := os.WriteFile(filepath.Join(target, fmt.Sprintf("%02d-%s.ko", copied, module)), code, 0o644); err != nil {
				return err
			}
		}
		return nil
	}
	return add(neededModules)
}

func readModule(path string) (code []byte, depends []string, err error) {
	packed, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	unpacked, err := xz.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, nil, err
	}
	if code, err = io.ReadAll(unpacked); err != nil {
		return nil, nil, err
	}
	object, err := elf.NewFile(bytes.NewReader(code))
	if err != nil || object.Section(".modinfo") == nil {
		return nil, nil, errors.Join(errors.New("it is not a kernel module"), err)
	}
	info, err := object.Section(".modinfo").Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			depends = strings.Split(list, ",")
		}
	}
	return code, depends, err
}
