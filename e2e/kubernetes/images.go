package kubernetes

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"bulkhead/internal/ociarchive"
	"bulkhead/runtime/runtimetest"
)

const pauseTag = "pause:test"

// ImportImage loads an archive of one image into each node that runs, and returns the image's NAME:TAG.
func (c *Cluster) ImportImage(archive string) string {
	c.t.Helper()
	images, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(archive) })
	c.must(err)
	if len(images) != 1 || len(images[0].RepoTags) != 1 {
		c.t.Fatalf("%s should hold one image with one tag: %+v", archive, images)
	}
	for _, node := range c.Nodes {
		if node.init != nil {
			socket := fmt.Sprintf("/proc/%d/root/run/containerd/containerd.sock", node.init.cmd.Process.Pid)
			_, err := c.run("", "ctr", "--address="+socket, "--namespace=k8s.io", "images", "import", archive)
			c.must(err)
		}
	}
	return images[0].RepoTags[0]
}

// pauseImage builds the image that each pod starts with, which a node would otherwise download.
func (c *Cluster) pauseImage() string {
	c.t.Helper()
	files, layer, archive := c.path("pause"), c.path("pause.tar.gz"), c.path("pause.tar")
	program := filepath.Join(files, "pause")
	build := exec.CommandContext(c.t.Context(), "go", "build", "-buildvcs=false", "-o", program, "./e2e/kubernetes/testdata/pause")
	build.Dir, build.Env = runtimetest.Root(c.t), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		c.t.Fatalf("build the pause program: %v\n%s", err, out)
	}
	c.must(os.Chmod(program, 0o755))
	c.must(ociarchive.Pack(layer, files))
	c.must(ociarchive.Write(archive, pauseTag, v1.Config{Entrypoint: []string{"/pause"}}, layer))
	return archive
}
