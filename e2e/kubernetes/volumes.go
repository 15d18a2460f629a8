package kubernetes

import (
	"fmt"
	"os"
	"path/filepath"
)

const storageClass = `apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: kubernetes.io/no-provisioner
`

const persistentVolume = `apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s-%[2]s}
spec:
  claimRef: {namespace: %[1]q, name: %[2]q}
  storageClassName: local
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Ti}
  local: {path: %[3]q}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[4]s]}]
`

// Volume is a local persistent volume, which outlives a kill of its node.
type Volume struct {
	// Dir is its folder on the host, which the test may read and write at any time.
	Dir string

	c *Cluster
}

// NewVolume makes the volume for a claim, which ties the claim's pod to this node.
// A claim without one stays pending. The chart's claims are named data-RELEASE-worker-N.
func (n *Node) NewVolume(namespace, claim string) Volume {
	c := n.c
	c.t.Helper()
	dir := c.path(filepath.Join(n.Name, "volumes", namespace, claim))
	c.must(os.MkdirAll(dir, 0o755))
	c.Apply(fmt.Sprintf(persistentVolume, namespace, claim, dir, n.Name))
	return Volume{Dir: dir, c: c}
}

// Put copies a file or a folder to a path in the volume. It follows symbolic links, which would lead nowhere in a pod.
func (v Volume) Put(source, path string) {
	v.c.t.Helper()
	target := filepath.Join(v.Dir, path)
	v.c.must(os.MkdirAll(filepath.Dir(target), 0o755))
	_, err := v.c.run("", "cp", "--recursive", "--dereference", "--preserve=mode", "--reflink=auto", "--no-target-directory", source, target)
	v.c.must(err)
}
