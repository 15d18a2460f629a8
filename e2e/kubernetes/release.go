package kubernetes

import (
	"crypto/rand"
	"encoding/json"
	"path/filepath"
	"strings"

	"bulkhead/runtime/runtimetest"
)

// Chart is the folder of Bulkhead's Helm chart.
func (c *Cluster) Chart() string { return filepath.Join(runtimetest.Root(c.t), "deploy/helm/bulkhead") }

// Prepare does what an operator does before installing the chart in a namespace that exists. It loads the
// image of `make image`, and makes the Secret. It returns helm's flags for those and for the cluster's bucket.
func (c *Cluster) Prepare(namespace string) []string {
	c.t.Helper()
	repository, tag, _ := strings.Cut(c.ImportImage(filepath.Join(runtimetest.Root(c.t), "dist/bulkhead-image.tar")), ":")
	secret, err := json.Marshal(map[string]any{
		"apiVersion": "v1", "kind": "Secret", "metadata": map[string]string{"namespace": namespace, "name": "bulkhead"},
		"stringData": map[string]string{
			"database-url": c.Postgres.URL, "cluster-key": rand.Text() + rand.Text(), "store-key": rand.Text() + rand.Text(),
			"AWS_ACCESS_KEY_ID": c.S3.AccessKey, "AWS_SECRET_ACCESS_KEY": c.S3.SecretKey,
		},
	})
	c.must(err)
	c.Apply(string(secret))
	return []string{
		"--namespace=" + namespace,
		"--set-string=image.repository=" + repository + ",image.tag=" + tag + ",image.pullPolicy=Never",
		"--set-string=store.url=s3://" + c.S3.Bucket + "/" + namespace + ",store.region=" + c.S3.Region + ",store.endpoint=" + c.S3.Endpoint,
	}
}
