package upstream

import (
	"net/http"
	"strings"
)

// Endpoint is how to speak HTTP to a version. The zero value is stdio. It is stored
// with a sleeping session, and holds placeholders, never a secret.
type Endpoint struct {
	URL string `json:"url,omitempty"`
	SSE bool   `json:"sse,omitempty"`
	// Port is in the sandbox, or 0 for a remote server.
	Port    uint16   `json:"port,omitempty"`
	Headers []string `json:"headers,omitempty"`
}

// Remote reports whether the server runs elsewhere.
func (e Endpoint) Remote() bool { return e.URL != "" && e.Port == 0 }

// withHeaders adds a remote server's headers to each request.
type withHeaders struct {
	next  http.RoundTripper
	lines []string
}

func (w withHeaders) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	for _, line := range w.lines {
		name, value, _ := strings.Cut(line, ": ")
		request.Header.Set(name, value)
	}
	return w.next.RoundTrip(request)
}

// CloseIdleConnections is what http.Client looks for.
func (w withHeaders) CloseIdleConnections() {
	(&http.Client{Transport: w.next}).CloseIdleConnections()
}
