// Package kubernetes starts real Kubernetes on this machine for a test, with two
// nodes, cluster DNS, PostgreSQL and S3. `make test-cluster` installs what it needs.
//
// The control plane and the two stores share a network namespace, the hub, whose
// bridge joins the nodes. Nothing in it reaches the host's network or the internet,
// and the host's routes, firewall and kernel settings stay as they are. All that a
// cluster made is removed when its test ends, even if the test's process is killed.
//
// Pods' NetworkPolicies are stored but not enforced, and there is no ingress controller.
// A method that returns no error fails the test, so call it from the test's goroutine.
package kubernetes

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bulkhead/internal/s3test"
	"bulkhead/runtime/runtimetest"
)

// Cluster is a running cluster.
type Cluster struct {
	Nodes    []*Node
	Postgres *Postgres
	S3       *s3test.Server

	t testing.TB
	// name starts the names of the nodes' cgroups.
	name string
	// dir holds every setting, log and volume, and tools holds the programs.
	dir, tools string
	hub        *namespace
}

// Start returns a cluster whose nodes are ready for pods.
func Start(t testing.TB) *Cluster {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal("a cluster needs root: use `make test-cluster`")
	}
	c := &Cluster{t: t, name: "bulkhead-kubernetes-" + strings.ToLower(rand.Text()[:8]), tools: filepath.Join(runtimetest.Root(t), ".cache/tools/kubernetes/bin")}
	if _, err := os.Stat(c.tools); err != nil {
		t.Fatal("Kubernetes is not installed: use `make test-cluster`")
	}
	c.makeFolder()
	c.makeHub()
	t.Cleanup(c.showLogs)
	c.startControlPlane()
	for number := 1; number <= nodeCount; number++ {
		node := c.newNode(number)
		node.boot()
		c.Nodes = append(c.Nodes, node)
	}
	t.Cleanup(c.showObjects)
	c.Postgres = c.newPostgres()
	c.must(os.Mkdir(c.path("s3"), 0o700))
	c.S3 = s3test.StartOn(t, s3test.Place{Dir: c.path("s3"), Host: hubIP, Enter: []string{"nsenter", "--net=" + c.hub.path()}, Dial: c.Dial})
	for _, node := range c.Nodes {
		node.awaitBoot()
	}
	c.ImportImage(c.pauseImage())
	c.Apply(storageClass)
	c.Await("the default service account", func() error {
		_, err := c.TryKubectl("get", "serviceaccount", "default")
		return err
	})
	t.Logf("To look inside: nsenter --net=%s %s --kubeconfig=%s get pods", c.hub.path(), c.tool("kubectl"), c.path("kubeconfig"))
	return c
}

// Await calls check until it returns nil, and fails the test if that takes three minutes.
func (c *Cluster) Await(what string, check func() error) {
	c.t.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(300 * time.Millisecond)
	}
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *Cluster) tool(name string) string { return filepath.Join(c.tools, name) }

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

// write puts a file in the cluster's folder, and returns its path.
func (c *Cluster) write(name, content string) string {
	c.t.Helper()
	path := c.path(name)
	c.must(os.MkdirAll(filepath.Dir(path), 0o755))
	c.must(os.WriteFile(path, []byte(content), 0o600))
	return path
}
