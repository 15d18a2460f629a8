package parts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"bulkhead/internal/inorder"
)

func TestInstallChecksTheArchive(t *testing.T) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	for _, name := range []string{"firecracker-v9-x86_64", "firecracker-v9-x86_64.debug", "jailer-v9-x86_64", "LICENSE"} {
		_ = files.WriteHeader(&tar.Header{Name: "release-v9-x86_64/" + name, Size: int64(len(name)), Mode: 0o755})
		_, _ = files.Write([]byte(name))
	}
	_, _ = files.Close(), zipped.Close()
	routes := http.NewServeMux()
	routes.HandleFunc("/release.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) })
	server := httptest.NewServer(routes)
	defer server.Close()
	url, sum, dir := server.URL+"/release.tgz", fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), filepath.Join(t.TempDir(), "release")

	for want, release := range inorder.Map(map[string]Release{
		"has the SHA-256 " + sum: {"v9", url, Official.SHA256},
		"404 Not Found":          {"v9", server.URL + "/gone", sum},
	}) {
		if err := release.Install(t.Context(), dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := os.Stat(dir); err == nil {
			t.Fatal("a failed download left files")
		}
	}
	if err := (Release{"v9", url, sum}).Install(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	for _, name := range Programs {
		if content, _ := os.ReadFile(filepath.Join(dir, name)); string(content) != name+"-v9-x86_64" {
			t.Errorf("%s holds %q", name, content)
		}
	}
}

func FuzzUnpackKernel(f *testing.F) {
	encoder, _ := zstd.NewWriter(nil)
	payload := append(encoder.EncodeAll([]byte("\x7fELF"), nil), 4, 0, 0, 0)
	bzImage := make([]byte, 1024+7)
	bzImage[0x1f1] = 1
	copy(bzImage[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(bzImage[0x248:], 7)
	binary.LittleEndian.PutUint32(bzImage[0x24c:], uint32(len(payload)))
	bzImage = append(bzImage, payload...)
	if kernel, err := unpackKernel(bzImage); string(kernel) != "\x7fELF" {
		f.Fatalf("got %q, %v", kernel, err)
	}
	f.Add(bzImage)
	f.Add(bzImage[:len(bzImage)-8])
	f.Fuzz(func(t *testing.T, bzImage []byte) {
		if _, err := unpackKernel(bzImage); err == nil && !bytes.Contains(bzImage, []byte("HdrS")) {
			t.Fatal("it took something else for a bzImage")
		}
	})
}
