//go:build kubernetes

package kubernetes

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"
)

const (
	// postgresGreeting asks the server in the pod's variables for TLS, to which it answers N.
	postgresGreeting = `host=${BULKHEAD_DATABASE_URL#*@}; exec 3<>/dev/tcp/${host%%:*}/5432; printf '\0\0\0\10\4\322\26\57' >&3; head -c1 <&3`
	// s3Greeting prints the status line of an unsigned request.
	s3Greeting = `host=${AWS_ENDPOINT_URL#*//}; exec 3<>/dev/tcp/${host/://}; printf 'GET /bulkhead HTTP/1.0\r\n\r\n' >&3; head -1 <&3`
)

func checkStoreFaults(t *testing.T, c *Cluster) {
	before, err := c.Postgres.Connect(t.Context())
	c.must(err)
	_, err = before.Exec(t.Context(), "CREATE TABLE kept AS SELECT 'row' AS value")
	c.must(err)
	c.must(before.Close(t.Context()))
	c.must(c.S3.Put("kept", []byte("object")))
	reachable := func(want bool) {
		for _, greeting := range []string{postgresGreeting, s3Greeting} {
			if _, err := shell(c, "like-front", greeting); (err == nil) != want {
				t.Errorf("%s: want an answer: %v, got %v", greeting, want, err)
			}
		}
	}

	c.Postgres.Stop()
	c.S3.Stop()
	reachable(false)
	c.Postgres.Start()
	c.S3.Start()
	reachable(true)

	after, err := c.Postgres.Connect(t.Context())
	c.must(err)
	var value string
	if err := after.QueryRow(t.Context(), "SELECT value FROM kept").Scan(&value); err != nil || value != "row" {
		t.Errorf("the row is %q: %v", value, err)
	}
	c.must(after.Close(t.Context()))
	if content, err := c.S3.Get("kept"); err != nil || string(content) != "object" {
		t.Errorf("the object is %q: %v", content, err)
	}
}

// checkNodeFaults calls the pod like-worker on the second node through a NodePort on the first.
func checkNodeFaults(t *testing.T, c *Cluster) {
	c.Apply("---\n{apiVersion: v1, kind: Service, metadata: {name: hello}, spec: {type: NodePort, selector: {run: like-worker}, ports: [{port: 8080, nodePort: 30081}]}}")
	client := &http.Client{Transport: c.Nodes[0].Transport(30081), Timeout: 2 * time.Second}
	hello := func() error {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://bulkhead.test/", nil)
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "hello" {
			return fmt.Errorf("got %q: %w", body, err)
		}
		return nil
	}
	// files lists which of two files are left, one in the container and one on its volume.
	files := func() (out string) {
		c.Await("a shell in the pod", func() (err error) {
			out, err = shell(c, "like-worker", `shopt -s nullglob; echo /tmp/mark* $BULKHEAD_DATA_DIR/mark*`)
			return err
		})
		return out
	}
	c.Await("the NodePort", hello)
	c.Kubectl("exec", "like-worker", "--", "touch", "/tmp/mark", "/var/lib/bulkhead/mark")
	node := c.Nodes[1]

	node.Cut()
	if hello() == nil {
		t.Error("a node that is cut off answered")
	}
	node.AwaitReady(false)
	node.Heal()
	node.AwaitReady(true)
	c.Await("the pod after a cut", hello)
	if got := files(); got != "/tmp/mark /var/lib/bulkhead/mark" {
		t.Errorf("a cut should leave the container running, but it has %q", got)
	}

	node.Kill()
	if hello() == nil {
		t.Error("a killed node answered")
	}
	node.Start()
	c.Await("the pod after a kill", hello)
	if got := files(); got != "/var/lib/bulkhead/mark" {
		t.Errorf("a kill should leave only the volume, but the pod has %q", got)
	}
}
