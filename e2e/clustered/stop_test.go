package clustered

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"bulkhead/e2e/harness"
)

func TestAStoppingFrontAnswersOnAConnectionThatWasKept(t *testing.T) {
	c := harness.StartStores(t).StartCluster(t)
	front := c.Fronts[0]
	conn, err := new(net.Dialer).DialContext(harness.Context(t), "tcp", strings.TrimPrefix(front.URL, "http://"))
	harness.Must(t, err)
	defer func() { _ = conn.Close() }()
	replies := bufio.NewReader(conn)
	askCloses := func() bool {
		t.Helper()
		_, err := io.WriteString(conn, "GET /api/v1/keys HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
		harness.Must(t, err)
		reply, err := http.ReadResponse(replies, nil)
		harness.Must(t, err)
		harness.Must(t, reply.Body.Close())
		if reply.StatusCode != http.StatusUnauthorized {
			t.Errorf("a request with no key got %s", reply.Status)
		}
		return reply.Close
	}
	if askCloses() {
		t.Fatal("a front that is not stopping keeps no connection")
	}
	stopped := make(chan error, 1)
	go func() { stopped <- front.Terminate() }()
	time.Sleep(3 * time.Second) // The hand-over takes half of that.
	if !askCloses() {
		t.Error("a stopping front offers to keep the connection")
	}
	harness.Must(t, <-stopped)
}
