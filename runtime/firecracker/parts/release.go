// Package parts installs what the Firecracker driver runs: the official release,
// and Debian's cloud kernel with the modules that a guest needs.
package parts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Programs are the two files of a release that the driver runs.
var Programs = []string{"firecracker", "jailer"}

// Release is an archive of Firecracker.
type Release struct{ Version, URL, SHA256 string }

// Official is the release that Bulkhead is made for.
// The driver also accepts v1.16.1, but that can spin a core on vsock after a restore.
var Official = Release{
	Version: "v1.16.2",
	URL:     "https://github.com/firecracker-microvm/firecracker/releases/download/v1.16.2/firecracker-v1.16.2-x86_64.tgz",
	SHA256:  "32e3cdcd4081f91fe2b024a266f57dcb3b4e5fec5033e0cb22467ad7f7820bda",
}

const maxArchive = 128 << 20

// Missing returns an error that names the first of Programs that dir lacks.
func Missing(dir string) error {
	for _, name := range Programs {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("there is no %s in %s", name, dir)
		}
	}
	return nil
}

// Install puts Programs in dir. It writes nothing unless the archive has its SHA256.
func (r Release) Install(ctx context.Context, dir string) error {
	archive, err := r.download(ctx)
	if err != nil {
		return err
	}
	if sum := fmt.Sprintf("%x", sha256.Sum256(archive)); sum != r.SHA256 {
		return fmt.Errorf("%s has the SHA-256 %s, not %s", r.URL, sum, r.SHA256)
	}
	wanted := map[string]string{}
	for _, name := range Programs {
		wanted[name+"-"+r.Version+"-x86_64"] = name
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for files := tar.NewReader(unzipped); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return Missing(dir)
		}
		if err != nil {
			return err
		}
		if name, ok := wanted[path.Base(header.Name)]; ok {
			program, err := io.ReadAll(files)
			if err == nil {
				err = renameio.WriteFile(filepath.Join(dir, name), program, 0o755)
			}
			if err != nil {
				return err
			}
		}
	}
}

func (r Release) download(ctx context.Context) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", r.URL, response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxArchive))
}
