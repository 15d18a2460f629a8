// Package runtimetest gives tests the real runtime. It needs root, and the
// programs that `make build` puts in bin/. Under -short it skips the test.
package runtimetest

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/firecracker"
	"bulkhead/runtime/gvisor"
	"bulkhead/runtime/host"
	"bulkhead/runtime/image"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/worker"
)

// Limits are enough for a small Node or Python server.
var Limits = sandbox.Limits{MemoryMB: 256, CPUs: 1, Processes: 64, DiskMB: 64}

// Root is the top folder of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("no go.mod above the working folder: %v", err)
	return ""
}

// BinDir is the folder that `make build` fills.
func BinDir(t testing.TB) string { return filepath.Join(Root(t), "bin") }

// Module returns a WASI module of runtime/wasm/testdata, which is "go" or "rust".
func Module(t testing.TB, language string) []byte {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs compiled modules")
	}
	module, err := os.ReadFile(filepath.Join(Root(t), ".cache", "modules", language+".wasm"))
	if err != nil {
		t.Fatalf("%v\nHas `make test-modules` been run?", err)
	}
	return module
}

var shared struct {
	once sync.Once
	dir  string
	err  error
}

// sharedImages builds the shared images once for all test binaries.
func sharedImages(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs sandboxes")
	}
	if os.Geteuid() != 0 {
		t.Fatal("sandboxes need root: use `make test`, or `go test -exec 'sudo -E'`")
	}
	root := Root(t)
	shared.once.Do(func() {
		// A jail needs its images on the filesystem of the tests' temporary folders.
		shared.dir = cmp.Or(os.Getenv("BULKHEAD_TEST_IMAGES"), filepath.Join(root, ".cache", "images"))
		shared.err = withLock(shared.dir+".lock", func() error {
			_, err := image.Open(context.Background(), shared.dir, filepath.Join(root, "bin"), nil, os.Stderr)
			return err
		})
	})
	if shared.err != nil {
		t.Fatalf("%v\nHas `make build` been run?", shared.err)
	}
	return shared.dir
}

func withLock(path string, f func() error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	lock, err := os.Create(path)
	if err != nil {
		return err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX); err == nil {
		err = f()
	}
	return errors.Join(err, lock.Close())
}

// SeedDataDir puts the shared images in a data folder, which saves building them.
func SeedDataDir(t testing.TB, dir string) {
	t.Helper()
	from, to := sharedImages(t), filepath.Join(dir, "images")
	entries, err := os.ReadDir(from)
	err = errors.Join(err, os.MkdirAll(to, 0o700))
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".erofs") {
			continue
		}
		source, target := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		failed := os.Link(source, target)
		if errors.Is(failed, unix.EXDEV) {
			failed = os.Symlink(source, target)
		}
		if !errors.Is(failed, os.ErrExist) {
			err = errors.Join(err, failed)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}

// NewInstance returns an instance in a new data folder, and its images.
func NewInstance(t testing.TB) (host.Instance, *image.Store) {
	t.Helper()
	instance, err := host.NewInstance(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	SeedDataDir(t, instance.DataDir)
	images, err := image.Open(t.Context(), filepath.Join(instance.DataDir, "images"), BinDir(t), nil, os.Stderr)
	if err != nil {
		t.Fatal(err)
	}
	return instance, images
}

// OpenDriver opens a driver on an instance's site.
type OpenDriver func(testing.TB, *driverkit.Site) (sandbox.Driver, error)

// GVisor opens the driver that runs everywhere.
func GVisor(t testing.TB, site *driverkit.Site) (sandbox.Driver, error) {
	return gvisor.Open(t.Context(), site, gvisor.Config{BinDir: BinDir(t)})
}

// Firecracker opens the driver with the programs in BULKHEAD_FIRECRACKER_DIR.
func Firecracker(t testing.TB, site *driverkit.Site) (sandbox.Driver, error) {
	return firecracker.Open(t.Context(), site, firecracker.Config{Dir: os.Getenv("BULKHEAD_FIRECRACKER_DIR"), BinDir: BinDir(t)})
}

// Emulated reports whether the tests run on the host that scripts/on-kvm-host emulates.
func Emulated() bool { return os.Getenv("BULKHEAD_EMULATED") != "" }

// StartTimeout is the runtime's default, or what an emulated host needs.
func StartTimeout() time.Duration {
	if Emulated() {
		return 10 * time.Minute
	}
	return worker.DefaultStartTimeout
}
